#include "runtime/os/exit.h"

#include "support/error.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <time.h>

static atomic_bool is_exiting;
static atomic_int compilations;

/* A compiler, or the handler of a signal that interrupts it, may be what calls exit(). */
static _Thread_local int own_compilations, cancellation;

static void await_compilations(void) {
    atomic_store(&is_exiting, true);
    while (atomic_load(&compilations) > own_compilations)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

fw_status exit_delay(ExitGuard *guard, fw_error *error) {
    if (atomic_load(&guard->uses) == 0) atexit(await_compilations);
    own_compilations++;
    atomic_fetch_add(&compilations, 1);
    if (!atomic_load(&is_exiting)) {
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
        return FW_OK;
    }
    atomic_fetch_sub(&compilations, 1);
    own_compilations--;
    return FAILURE(error, FW_ERR_UNAVAILABLE, "no kernel can be compiled: the process is exiting");
}

/* The newest exit handler runs first, and a compiler makes some globals only when it first needs
 * them. So ours is registered again, ever more rarely, since none can be taken back. */
void exit_allow(ExitGuard *guard) {
    uint64_t earlier = atomic_fetch_add(&guard->uses, 1);
    if ((earlier & (earlier + 1)) == 0) atexit(await_compilations);
    atomic_fetch_sub(&compilations, 1);
    own_compilations--;
    pthread_setcancelstate(cancellation, NULL);
}

static void forget_other_threads(void) { atomic_store(&compilations, own_compilations); }

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_other_threads);
}
