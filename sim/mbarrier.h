/* An mbarrier, as mbarrier.c and transfer.c share it. Its state is kept beside shared memory, and
 * its own 8 bytes are never changed. */
#ifndef FW_SIM_MBARRIER_H
#define FW_SIM_MBARRIER_H

#include "sim/machine.h"

enum { MBARRIER_BYTES = 8, MAX_MBARRIER_COUNT = (1 << 20) - 1 };

typedef struct Transfer Transfer;

/* The arrays are indexed by Scope - 1: that which a wait needs to acquire from them. */
struct Mbarrier {
    bool live;
    bool unobserved;            /* no wait has seen the last phase complete */
    uint32_t phase;             /* how many have completed */
    uint32_t expected, pending; /* arrivals: in each phase, and still to come in this one */
    int64_t owed;               /* bytes that this phase expects, less those that have come */
    uint32_t event;             /* of transfers from its own block; the next is for the others' */
    Clock *released[SCOPE_CLUSTER], *completed[SCOPE_CLUSTER]; /* so far, and by the last phase */
    VEC(Transfer) transfers;                                   /* in flight, the oldest first */
    uint32_t bytes_in_flight;
};

/* mbarrier.c */

/* Checks the access of a lane's mbarrier instruction, and fills in *access. Returns the live
 * mbarrier there, or NULL after a finding. */
Mbarrier *sim_reach_mbarrier(Machine *m, Warp *warp, const Instruction *in, unsigned lane,
                             MemoryAccess *access);
/* Stops the launch. `problem` is a phrase that the name of the accessed bytes completes. */
void sim_misuse_mbarrier(Machine *m, const MemoryAccess *access, const char *problem);

/* transfer.c */

/* Completes transfers that bring exactly the bytes owed, or else none. */
void sim_land_transfers(Machine *m, Mbarrier *barrier);
/* Reports those that are still in flight when the barrier's block ends. */
void sim_abandon_transfers(Machine *m, Mbarrier *barrier);

#endif
