#include "tools/judge/gpu.h"

#include "runtime/cuda/device.h"

typedef struct {
    Gpu gpu;
    void (*body)(Gpu *gpu, void *user);
    void *user;
} Session;

static void run_session(void *argument) {
    Session *session = argument;
    session->body(&session->gpu, session->user);
}

fw_status gpu_session(Context *cx, fw_error *error, void (*body)(Gpu *gpu, void *user),
                      void *user) {
    Session session = {{.cx = cx, .queue.device = {FW_DEVICE_CUDA, 0}}, body, user};
    Queue *queue = &session.gpu.queue;
    Target target = {0};
    TRY(cuda_backend.open(queue, &target, error));
    fw_status status = context_protect(cx, error, run_session, &session);
    FOR_EACH (memory, session.gpu.allocations)
        if (*memory) cuda_backend.release(queue, *memory);
    cuda_backend.close(queue);
    return status;
}

static void *upload_arena(Gpu *gpu, const Arena *arena) {
    Context *cx = gpu->cx;
    VEC_PUSH(cx, gpu->allocations, NULL); /* first, so that nothing can unwind and leak it */
    void **memory = &gpu->allocations.items[gpu->allocations.count - 1];
    fail_unless_ok(cx, cuda_backend.allocate(&gpu->queue, arena->bytes, memory, cx->error));
    char *base = *memory;
    FOR_EACH (range, arena->live)
        fail_unless_ok(cx, cuda_upload(&gpu->queue, base + range->begin, arena->base + range->begin,
                                       range->end - range->begin, cx->error));
    return base + ARENA_MARGIN;
}

static void download_arena(Gpu *gpu, const Arena *arena, const char *data) {
    const char *base = data - ARENA_MARGIN;
    FOR_EACH (range, arena->live)
        fail_unless_ok(gpu->cx,
                       cuda_download(&gpu->queue, arena->base + range->begin, base + range->begin,
                                     range->end - range->begin, gpu->cx->error));
}

Upload gpu_upload(Gpu *gpu, const Trial *trial) {
    const Example *example = trial->example;
    Upload upload = {.storages = NEW_ARRAY(gpu->cx, void *, example->storages.count),
                     .results = NEW_ARRAY(gpu->cx, void *, trial->graph->outputs.count)};
    for (uint32_t i = 0; i < example->storages.count; i++) {
        const Arena *arena = &trial->storages[i];
        upload.storages[i] =
            example->storages.items[i].on_host ? arena_data(arena) : upload_arena(gpu, arena);
    }
    for (uint32_t i = 0; i < trial->graph->outputs.count; i++)
        upload.results[i] = upload_arena(gpu, &trial->results[i]);
    upload.call = example_call(gpu->cx, trial->graph, example, upload.storages, upload.results,
                               gpu->queue.device);
    return upload;
}

void gpu_download(Gpu *gpu, const Upload *upload, const Trial *trial) {
    for (uint32_t i = 0; i < trial->example->storages.count; i++)
        if (!trial->example->storages.items[i].on_host)
            download_arena(gpu, &trial->storages[i], upload->storages[i]);
    for (uint32_t i = 0; i < trial->graph->outputs.count; i++)
        download_arena(gpu, &trial->results[i], upload->results[i]);
}
