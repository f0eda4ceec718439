/* A program: a graph, and a cache of the plans that its calls have needed. When a new plan
 * overfills that, those that were used longest ago make way, unless they are in use. */
#ifndef FW_RUNTIME_EXEC_PLANS_H
#define FW_RUNTIME_EXEC_PLANS_H

#include "runtime/api/options.h"
#include "runtime/call/binding.h"
#include "runtime/exec/code.h"
#include "runtime/exec/launch.h"

#include <pthread.h>

/* A plan's executable, with its code compiled. Its users read it with no lock. */
typedef struct Prepared {
    Context cx;
    const Backend *backend;
    const Executable *executable;
    Entry *entries; /* by kernel of the executable's module */
    atomic_uint users;
    _Atomic uint64_t last_use; /* by the program's clock */
    struct Prepared *next;
} Prepared;

struct fw_program {
    const SizeRules *rules;
    Options options;
    bool multiplies;                 /* matrices, and so may need a library */
    _Atomic(struct Recent *) recent; /* a call takes it while it runs */
    _Atomic(struct Lease *) leases;  /* one for each GPU context that it has run in */
    /* Itself, unless fw_program_share made it. Only an origin has the rest. */
    fw_program *origin;
    atomic_size_t references; /* its own, and those of its leases and of programs that share it */
    Context cx;
    /* One thread at a time plans, compiles and evicts. It keeps those that search the list waiting
     * only while it changes a link. */
    pthread_mutex_t adding;
    pthread_rwlock_t links;
    Prepared *prepared; /* the newest first */
    int64_t most_plans;
    atomic_size_t plans_made;
    _Atomic uint64_t clock;
    CodeStore code;
};

/* These count references to an origin. The last one frees it, and calls no driver. */
fw_program *program_retain(fw_program *origin);
void program_release(fw_program *origin);

/* For a zeroed program. plans_destroy follows, whatever this returns. */
fw_status plans_start(fw_program *program, fw_error *error);
void plans_destroy(fw_program *program);

/* Finds the plan for a layout, or makes and compiles it. The caller becomes one of its users. */
Prepared *plans_acquire(Context *cx, fw_program *program, const Backend *backend,
                        const Target *target, const Layout *layout);
/* Adds a user to a plan that has one. */
static inline void prepared_retain(Prepared *prepared) { atomic_fetch_add(&prepared->users, 1); }
static inline void prepared_release(Prepared *prepared) { atomic_fetch_sub(&prepared->users, 1); }

/* Describes the fault, and gives FW_ERR_INDEX. */
fw_status program_fault(const fw_program *program, const IndexFault *fault, fw_error *error);
/* Keeps its message for fw_collect_faults. */
void program_keep_fault(const fw_program *program, const IndexFault *fault);

#endif
