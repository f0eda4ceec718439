#include "runtime/cpu/cblas_threads.h"

#include "runtime/os/symbols.h"
#include "support/context.h"

enum { USES_OPENMP = 2 };

/* As in cblas.c, a whole word suits integers of either width. */
static int (*get_threads)(void);
static void (*set_threads)(intptr_t threads);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t turn_ended = PTHREAD_COND_INITIALIZER;
static int products, waiting; /* that are running, and that are not yet */
static int wanted, before;
static uint64_t turn;

void cblas_threads_bind(void *library) {
    static const char *const names[][2] = {
        {"openblas_get_num_threads", "openblas_set_num_threads"},
        {"scipy_openblas_get_num_threads", "scipy_openblas_set_num_threads"},
        {"MKL_Get_Max_Threads", "MKL_Set_Num_Threads"},
        {"bli_thread_get_num_threads", "bli_thread_set_num_threads"}};
    /* Such an OpenBLAS follows OpenMP's count, which is the host program's to set. */
    int (*threading)(void);
    if (!bind_symbols(library, &(Symbol){"openblas_get_parallel", &threading}, 1) &&
        threading() == USES_OPENMP)
        return;
    for (size_t i = 0; !set_threads && i < COUNT_OF(names); i++)
        bind_symbols(library, (Symbol[]){{names[i][0], &get_threads}, {names[i][1], &set_threads}},
                     2);
}

/* A newcomer joins no turn while others wait, so that each turn ends. */
static void await_turn(int threads) {
    if (waiting == 0 && (products == 0 || wanted == threads)) return;
    waiting++;
    for (uint64_t first = turn; products > 0 && (wanted != threads || turn == first);)
        pthread_cond_wait(&turn_ended, &lock);
    waiting--;
}

void cblas_threads_begin(int threads) {
    if (!set_threads) return;
    pthread_mutex_lock(&lock);
    await_turn(threads);
    if (products++ == 0) {
        wanted = threads;
        before = threads ? get_threads() : 0;
        if (wanted != before) set_threads(wanted);
    }
    pthread_mutex_unlock(&lock);
}

void cblas_threads_end(void) {
    if (!set_threads) return;
    pthread_mutex_lock(&lock);
    if (--products == 0) {
        if (wanted != before) set_threads(before);
        turn++;
        pthread_cond_broadcast(&turn_ended);
    }
    pthread_mutex_unlock(&lock);
}
