#include "runtime/exec/plans.h"

#include "runtime/compile/compile.h"
#include "runtime/os/settings.h"

#include <stdlib.h>
#include <string.h>

enum { DEFAULT_MOST_PLANS = 128 };

typedef struct {
    Context *cx;
    fw_program *program;
    const Backend *backend;
    const Target *target;
    const Layout *layout;
    Prepared *prepared; /* that serves it */
} Request;

/* Searching */

static bool serves(const Prepared *known, const Request *request) {
    return known->backend == request->backend &&
           memcmp(&known->executable->target, request->target, sizeof(Target)) == 0 &&
           signature_matches(request->cx, &known->executable->signature, request->layout);
}

static void begin_use(fw_program *program, Prepared *prepared) {
    atomic_fetch_add(&prepared->users, 1);
    atomic_store_explicit(&prepared->last_use, atomic_fetch_add(&program->clock, 1),
                          memory_order_relaxed);
}

static void search_list(void *argument) {
    Request *request = argument;
    Prepared *known = request->program->prepared;
    while (known && !serves(known, request)) known = known->next;
    if (known) begin_use(request->program, known);
    request->prepared = known;
}

static fw_status search(Request *request) {
    pthread_rwlock_rdlock(&request->program->links);
    fw_status status = context_protect(request->cx, request->cx->error, search_list, request);
    pthread_rwlock_unlock(&request->program->links);
    return status;
}

/* Adding and evicting */

static void destroy(fw_program *program, Prepared *prepared) {
    code_release(&program->code, prepared->entries, prepared->executable->module.kernels.count);
    context_release(&prepared->cx);
    free(prepared);
}

/* Gives NULL unless the cache is too full and has an idle plan. */
static Prepared *unlink_stalest(fw_program *program) {
    Prepared **stalest = NULL;
    int64_t count = 0;
    pthread_rwlock_wrlock(&program->links);
    for (Prepared **link = &program->prepared; *link; link = &(*link)->next, count++)
        if ((*link)->users == 0 && (!stalest || (*link)->last_use < (*stalest)->last_use))
            stalest = link;
    Prepared *evicted = stalest && count > program->most_plans ? *stalest : NULL;
    if (evicted) *stalest = evicted->next;
    pthread_rwlock_unlock(&program->links);
    return evicted;
}

static void prepare(void *argument) {
    const Request *request = argument;
    fw_program *program = request->program;
    Prepared *prepared = request->prepared;
    Context *cx = &prepared->cx;
    const Executable *executable = executable_compile(cx, program->rules->graph, request->target,
                                                      request->layout, &program->options.plan);
    prepared->backend = request->backend;
    prepared->executable = executable;
    prepared->entries = NEW_ARRAY(cx, Entry, executable->module.kernels.count);
    fail_unless_ok(cx, code_acquire(&program->code, request->backend, executable, prepared->entries,
                                    cx->error));
}

static fw_status add(Request *request, fw_error *error) {
    fw_program *program = request->program;
    Prepared *prepared = request->prepared = calloc(1, sizeof *prepared);
    if (!prepared) return OUT_OF_MEMORY(error);
    fw_status status = context_protect(&prepared->cx, error, prepare, request);
    if (status != FW_OK) {
        context_release(&prepared->cx);
        free(prepared);
        return status;
    }
    begin_use(program, prepared);
    program->plans_made++;
    pthread_rwlock_wrlock(&program->links);
    prepared->next = program->prepared;
    program->prepared = prepared;
    pthread_rwlock_unlock(&program->links);
    for (Prepared *evicted; (evicted = unlink_stalest(program));) destroy(program, evicted);
    return FW_OK;
}

Prepared *plans_acquire(Context *cx, fw_program *program, const Backend *backend,
                        const Target *target, const Layout *layout) {
    Request request = {cx, program, backend, target, layout, NULL};
    fail_unless_ok(cx, search(&request));
    if (request.prepared) return request.prepared;
    pthread_mutex_lock(&program->adding);
    fw_status status = search(&request); /* another thread may have made it meanwhile */
    if (status == FW_OK && !request.prepared) status = add(&request, cx->error);
    pthread_mutex_unlock(&program->adding);
    fail_unless_ok(cx, status);
    return request.prepared;
}

/* The whole cache */

fw_status plans_start(fw_program *program, fw_error *error) {
    program->adding = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    /* Otherwise searches that overlap could keep a new plan out for ever. */
    program->links = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
    program->most_plans = DEFAULT_MOST_PLANS;
    return read_setting("FUSEWIRE_PLANS", 1, INT32_MAX, &program->most_plans, error);
}

void plans_destroy(fw_program *program) {
    for (Prepared *prepared = program->prepared, *next; prepared; prepared = next) {
        next = prepared->next;
        destroy(program, prepared);
    }
    code_store_destroy(&program->code);
    pthread_rwlock_destroy(&program->links);
    pthread_mutex_destroy(&program->adding);
}
