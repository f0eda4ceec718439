/* The gate: whether attention may use its tensor-memory kernel. A target arrives with its device's
 * own answer, which is yes unless it is a real GPU on which `fusewire doctor` has not passed. */
#ifndef FW_RUNTIME_EXEC_GATE_H
#define FW_RUNTIME_EXEC_GATE_H

#include "ir/graph.h"
#include "ir/target.h"
#include "runtime/api/options.h"

/* Lets `on` or `off` overrule the device. */
static inline void gate_apply(const Options *options, Target *target) {
    if (target->gpu && options->tmem != GATE_AUTO) target->tmem_trusted = options->tmem == GATE_ON;
}

/* The first GPU that has tensor memory, or -1. */
int gate_find_gpu(void);

/* For listings and reproducers, which open no device. Where a run would use a GPU that has tensor
 * memory, this writes that GPU's architecture and answer over the defaults in `options`. It wakes
 * the driver only for a graph with a compound op. `call` is NULL, or has been checked. */
void gate_follow_gpu(Options *options, const Graph *graph, const fw_call *call);

#endif
