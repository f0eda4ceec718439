/* A program: a graph, and the plans that its calls have needed so far. */
#ifndef FW_RUNTIME_PLANS_H
#define FW_RUNTIME_PLANS_H

#include "runtime/binding.h"
#include "runtime/launch.h"
#include "runtime/program.h"
#include "runtime/recent.h"

#include <pthread.h>
#include <stdatomic.h>

/* It never changes once it is in a program's list, so calls read it with no lock. */
typedef struct Prepared {
    Context cx;
    const Backend *backend;
    const Plan *plan;
    const Launcher *launcher;
    Entry *entries;     /* by kernel of the plan's module */
    KirModule compiled; /* those of its kernels that were new to the program */
    Table positions;    /* among those, by text */
    void *code;         /* for those; NULL if there are none */
    struct Prepared *next;
} Prepared;

struct fw_program {
    Context cx;
    const SizeRules *rules;
    Options options;
    bool multiplies;      /* matrices, and so may need a library */
    pthread_mutex_t lock; /* for adding a plan */
    _Atomic(Prepared *) prepared;
    _Atomic(Recent *) recent; /* a call takes it while it runs */
};

/* Finds the plan for a layout, or makes and compiles it. */
const Prepared *program_prepare(Context *cx, fw_program *program, const Backend *backend,
                                const Target *target, const Layout *layout);

/* Describes the fault that a status word holds, and gives FW_ERR_INDEX. */
fw_status program_fault(const fw_program *program, uint32_t fault, fw_error *error);

#endif
