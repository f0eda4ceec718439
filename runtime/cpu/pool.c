#include "runtime/cpu/pool.h"

#include "runtime/os/settings.h"
#include "runtime/os/thread.h"
#include "support/floats.h"

#include <stdatomic.h>

typedef struct {
    BlockRunner runner;
    const uint64_t *params;
    uint64_t blocks;
    int threads;
    _Atomic uint64_t next;
} Job;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t work_offered, work_done;
    Job *job;    /* NULL while the pool is free */
    int seats;   /* how many more workers may join the job */
    int working; /* how many are starting, or have joined and not left */
    bool stopping;
    int started;
    pthread_t workers[POOL_MAX_THREADS - 1];
} Pool;

#define EMPTY_POOL                             \
    {.lock = PTHREAD_MUTEX_INITIALIZER,        \
     .work_offered = PTHREAD_COND_INITIALIZER, \
     .work_done = PTHREAD_COND_INITIALIZER}

static Pool pool = EMPTY_POOL;

static fw_status read_threads(int64_t count, int *threads, fw_error *error) {
    TRY(read_setting("FUSEWIRE_THREADS", 1, POOL_MAX_THREADS, &count, error));
    *threads = count > POOL_MAX_THREADS ? POOL_MAX_THREADS : (int)count;
    return FW_OK;
}

fw_status pool_thread_count(int *threads, fw_error *error) {
    return read_threads(usable_processors(), threads, error);
}

fw_status pool_thread_limit(int *threads, fw_error *error) {
    return read_threads(POOL_MAX_THREADS, threads, error);
}

/* Batches shrink as the job drains: long runs of memory at first, and an even finish. */
static void claim_and_run(Job *job) {
    uint64_t first = atomic_load(&job->next);
    while (first < job->blocks) {
        uint64_t end = first + 1 + (job->blocks - first) / (4 * (uint64_t)job->threads);
        if (!atomic_compare_exchange_weak(&job->next, &first, end)) continue;
        job->runner(job->params, first, end);
        first = atomic_load(&job->next);
    }
}

static void report_done(void) {
    if (--pool.working == 0) pthread_cond_signal(&pool.work_done);
}

static void *serve(void *unused) {
    (void)unused;
    pthread_mutex_lock(&pool.lock);
    report_done(); /* with starting */
    while (!pool.stopping) {
        if (pool.seats == 0) {
            pthread_cond_wait(&pool.work_offered, &pool.lock);
            continue;
        }
        Job *job = pool.job;
        pool.seats--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        claim_and_run(job);
        pthread_mutex_lock(&pool.lock);
        pool.seats = 0;
        report_done();
    }
    pthread_mutex_unlock(&pool.lock);
    return NULL;
}

/* The caller waits for a new worker as for one that has joined. A thread may hold an allocator's
 * lock while it starts, and the child of a fork at that moment would never see it released. */
static void start_workers(int count) {
    while (pool.started < count && thread_start(&pool.workers[pool.started], serve, NULL)) {
        pool.started++;
        pool.working++;
    }
}

static bool offer(Job *job) {
    pthread_mutex_lock(&pool.lock);
    bool is_free = !pool.job && !pool.stopping;
    if (is_free) {
        pool.job = job;
        pool.seats = job->threads - 1;
        start_workers(pool.seats);
    }
    pthread_mutex_unlock(&pool.lock);
    for (int i = 1; is_free && i < job->threads; i++) pthread_cond_signal(&pool.work_offered);
    return is_free;
}

static void withdraw(void) {
    pthread_mutex_lock(&pool.lock);
    pool.seats = 0;
    while (pool.working > 0) pthread_cond_wait(&pool.work_done, &pool.lock);
    pool.job = NULL;
    pthread_mutex_unlock(&pool.lock);
}

void pool_run(BlockRunner runner, const uint64_t *params, uint64_t blocks, int threads) {
    fenv_t callers;
    bool switched = use_default_floats(&callers);
    Job job = {runner, params, blocks, blocks < (uint64_t)threads ? (int)blocks : threads, 0};
    if (job.threads > 1 && offer(&job)) {
        claim_and_run(&job);
        withdraw();
    } else {
        runner(params, 0, blocks);
    }
    if (switched) fesetenv(&callers);
}

static void forget_workers(void) { pool = (Pool)EMPTY_POOL; }

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_workers);
}

/* The workers must not outlive this code, which dlclose may unmap. */
__attribute__((destructor)) static void stop_workers(void) {
    pthread_mutex_lock(&pool.lock);
    pool.stopping = true;
    pthread_cond_broadcast(&pool.work_offered);
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; i < pool.started; i++) pthread_join(pool.workers[i], NULL);
}
