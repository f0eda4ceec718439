/* What a caller may choose about a plan. */
#ifndef FW_IR_OPTIONS_H
#define FW_IR_OPTIONS_H

#include "support/context.h"

typedef enum {
    REPAIR_NONE,
    REPAIR_BARRIER,
    REPAIR_PAIR,
    REPAIR_SEMAPHORE,
    REPAIR_HALO,
    REPAIR_GRID_SYNC,
    REPAIR_SPLIT
} Repair;
enum { REPAIR_COUNT = REPAIR_SPLIT + 1 };
const char *repair_name(Repair repair);

/* What comes between a reduction and the other blocks that read it. */
typedef enum { REMEDY_CHEAPEST, REMEDY_SPLIT, REMEDY_COOPERATIVE } Remedy;

struct Plan;

typedef struct {
    fw_on_hazard on_hazard;
    Remedy remedy;
    Repair forced;  /* REPAIR_NONE takes the cheapest */
    bool unguarded; /* leaves hazards as they are, to show that they are real */
    bool unjudged;  /* nothing will ask for the verdicts, so every race is just repaired */
    bool no_hoist;
    bool asserts;     /* on a GPU, an index out of range is a device-side assertion */
    bool all_sizes;   /* verdicts must hold beyond the sizes in hand */
    uint32_t cut_at;  /* unless it is 0, nests are cut at this many parameters, for the tests */
    uint64_t shuffle; /* unless it is 0, a seed for random choices in place of the cost model's */
    const char *last_pass; /* unless it is NULL, the pipeline stops after this one */
    void (*tamper)(struct Plan *plan, const char *pass); /* runs after each pass, for the tests */
} PlanOptions;

#endif
