/* Why an update is a hazard: one element, and two iterations that collide on it. */
#ifndef FW_PASSES_ALIAS_WITNESS_H
#define FW_PASSES_ALIAS_WITNESS_H

#include "passes/loops/plan.h"

/* One side of a collision. */
typedef struct {
    Site site;
    int64_t iteration[MAX_RANK]; /* in the nest's domain */
    int64_t element[MAX_RANK];   /* of the access's buffer */
} Touch;

typedef struct {
    Touch read, write;
    bool proved; /* otherwise only the sites mean anything */
    bool far; /* the two are too far apart to share a GPU thread's vector; such are tried first */
} Witness;

/* For the call that the plan was made for. The verdict has at least one racing read. */
Witness find_witness(const Plan *plan, const Verdict *verdict);

/* Why the update is safe, or what its repair does; NULL if it is rejected. */
const char *explain_verdict(Context *cx, const Verdict *verdict);
/* Appends messages that point at the update and at a read, and say what would fix a rejection. */
void explain_hazard(Text *text, const Plan *plan, const Verdict *verdict, const Witness *witness);
/* Fails with FW_ERR_HAZARD if an update is rejected, unless the plan is meant to be unguarded. */
void plan_require_accepted(const Plan *plan);

#endif
