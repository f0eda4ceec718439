#include "runtime/exec/code.h"

#include <inttypes.h>
#include <stdlib.h>

struct Compiled {
    Context cx;
    const Backend *backend;
    void *code;
    Table positions; /* by a kernel's text */
    size_t users;    /* entries */
    Compiled *next;
};

typedef struct {
    Context scratch;
    const Executable *executable;
    Entry *entries;
    Text *texts;      /* by kernel */
    KirModule module; /* of the new kernels */
    Compiled *fresh;  /* for those. The store's list follows it */
} Acquisition;

static bool is_on_gpu(const Backend *backend) { return backend->device_type == FW_DEVICE_CUDA; }

/* The simulator takes a call's launches in one batch, so it shares only whole modules. */
static void print_kernels(void *argument) {
    Acquisition *job = argument;
    Context *cx = &job->scratch;
    const KirModule *module = &job->executable->module;
    Text *texts = job->texts = NEW_ARRAY(cx, Text, module->kernels.count);
    Text whole = {.cx = cx};
    if (job->fresh->backend == &sim_backend) kir_print(&whole, module);
    uint64_t hash = whole.length ? hash_bytes(whole.bytes, whole.length, 0) : 0;
    for (uint32_t i = 0; i < module->kernels.count; i++) {
        texts[i].cx = cx;
        text_add(&texts[i], job->executable->target.arch);
        if (whole.length) text_printf(&texts[i], " %u of %" PRIx64, i, hash);
        kir_print_code(&texts[i], module->kernels.items[i]);
    }
}

static void find_owners(void *argument) {
    Acquisition *job = argument;
    Compiled *fresh = job->fresh;
    for (uint32_t i = 0; i < job->executable->module.kernels.count; i++) {
        const Text *text = &job->texts[i];
        Entry *entry = &job->entries[i];
        Compiled *owner = fresh;
        while (owner &&
               (owner->backend != fresh->backend ||
                !table_find(&owner->positions, text->bytes, text->length, &entry->position)))
            owner = owner->next;
        entry->owner = owner ? owner : fresh;
        if (owner) continue;
        entry->position = job->module.kernels.count;
        table_set(&fresh->cx, &fresh->positions, text->bytes, text->length, entry->position);
        VEC_PUSH(&fresh->cx, job->module.kernels, job->executable->module.kernels.items[i]);
    }
}

static fw_status compile_new_kernels(Acquisition *job, fw_error *error) {
    TRY(context_protect(&job->scratch, error, print_kernels, job));
    TRY(context_protect(&job->fresh->cx, error, find_owners, job));
    if (job->module.kernels.count == 0) return FW_OK;
    void *code;
    TRY(job->fresh->backend->compile(&job->module, &job->executable->target, &code, error));
    job->fresh->code = code;
    return FW_OK;
}

static void destroy(Compiled *compiled) {
    if (compiled->code) compiled->backend->destroy(compiled->code);
    context_release(&compiled->cx);
    free(compiled);
}

fw_status code_acquire(CodeStore *store, const Backend *backend, const Executable *executable,
                       Entry *entries, fw_error *error) {
    Compiled *fresh = malloc(sizeof *fresh);
    if (!fresh) return OUT_OF_MEMORY(error);
    *fresh =
        (Compiled){.backend = backend, .next = is_on_gpu(backend) ? store->on_gpu : store->on_host};
    Acquisition job = {.executable = executable, .entries = entries, .fresh = fresh};
    fw_status status = compile_new_kernels(&job, error);
    context_release(&job.scratch);
    for (uint32_t i = 0; status == FW_OK && i < executable->module.kernels.count; i++) {
        entries[i].code = entries[i].owner->code;
        entries[i].owner->users++;
    }
    if (!fresh->code) {
        destroy(fresh);
        return status;
    }
    if (is_on_gpu(backend))
        store->on_gpu = fresh;
    else
        store->on_host = fresh;
    atomic_fetch_add(&store->kernel_count, job.module.kernels.count);
    return FW_OK;
}

void code_release(CodeStore *store, const Entry *entries, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) entries[i].owner->users--;
    for (Compiled **link = &store->on_host, *compiled; (compiled = *link);) {
        if (compiled->users > 0) {
            link = &compiled->next;
            continue;
        }
        *link = compiled->next;
        destroy(compiled);
    }
}

void code_store_destroy(CodeStore *store) {
    for (Compiled *compiled = store->on_gpu, *next; compiled; compiled = next) {
        next = compiled->next;
        destroy(compiled);
    }
}
