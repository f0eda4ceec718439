#include "runtime/cuda/code/units.h"

#include "runtime/os/thread.h"

#include <stdatomic.h>
#include <stdlib.h>

typedef struct {
    KirModule module;
    Blob result;
    fw_status status;
    fw_error error;
} Unit;

typedef struct {
    const char *arch;
    Product product;
    uint32_t count;
    atomic_uint next;
    Unit units[MOST_UNITS];
    KirKernel *kernels[];
} Work;

static void *take_units(void *argument) {
    Work *work = argument;
    for (uint32_t i; (i = atomic_fetch_add(&work->next, 1)) < work->count;) {
        Unit *unit = &work->units[i];
        unit->status = compile_module(&unit->module, work->arch, work->product, &unit->result, NULL,
                                      &unit->error);
    }
    return NULL;
}

/* The caller works too, so a thread that cannot start costs only time. */
static void share_units(Work *work) {
    int processors = usable_processors();
    pthread_t threads[MOST_UNITS];
    int started = 0;
    while (started + 1 < processors && started + 1 < (int)work->count &&
           thread_start(&threads[started], take_units, work))
        started++;
    take_units(work);
    while (started > 0) pthread_join(threads[--started], NULL);
}

fw_status compile_units(const KirModule *module, const char *arch, Product product,
                        Blob results[MOST_UNITS], fw_error *error) {
    Work *work = calloc(1, sizeof *work + module->kernels.count * sizeof(void *));
    if (!work) return OUT_OF_MEMORY(error);
    work->arch = arch;
    work->product = product;
    work->count = unit_count(module->kernels.count);
    for (uint32_t unit = 0, dealt = 0; unit < work->count; unit++) {
        KirModule *own = &work->units[unit].module;
        own->kernels.items = work->kernels + dealt;
        for (uint32_t i = 0; i < module->kernels.count; i++)
            if (unit_of(i) == unit)
                own->kernels.items[own->kernels.count++] = module->kernels.items[i];
        dealt += own->kernels.count;
    }
    share_units(work);
    fw_status status = FW_OK;
    for (uint32_t i = 0; i < work->count && status == FW_OK; i++) {
        status = work->units[i].status;
        if (status != FW_OK) *error = work->units[i].error;
    }
    for (uint32_t i = 0; i < work->count; i++) {
        if (status == FW_OK)
            results[i] = work->units[i].result;
        else
            free(work->units[i].result.bytes);
    }
    free(work);
    return status;
}
