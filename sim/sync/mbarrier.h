/* An mbarrier, and the transfers that complete on it. Its state is kept beside shared memory, and
 * its own 8 bytes are never changed. */
#ifndef FW_SIM_SYNC_MBARRIER_H
#define FW_SIM_SYNC_MBARRIER_H

#include "sim/machine.h"

enum { MBARRIER_BYTES = 8, MAX_MBARRIER_COUNT = (1 << 20) - 1 };

/* Bytes that a bulk copy has yet to move. Zeros follow them, up to `size`. */
struct Piece {
    Piece *next;
    const uint8_t *from;
    uint8_t *to;
    uint32_t bytes, size;
};

/* An st.async, or a bulk load into one block. */
typedef struct {
    MemoryAccess destination; /* all of it */
    uint8_t *to;              /* NULL if the destination was faulty */
    uint8_t bytes[GRANULE_BYTES];
    Clock *released; /* by the thread of an st.async, when it started */
    Piece *pieces;   /* of a bulk load, in place of `bytes` */
} Transfer;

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
    Event commit; /* the last MMA of a tcgen05.commit that is counted in this phase, if any */
};

/* mbarrier.c */

static inline MemoryAccess mbarrier_access(Warp *warp, const Instruction *in, unsigned lane) {
    return (MemoryAccess){in, warp, lane, address_of(warp, in, lane), .bytes = MBARRIER_BYTES};
}

/* Checks the access. Returns the live mbarrier there, or NULL after a finding. */
Mbarrier *sim_reach_mbarrier(Machine *m, MemoryAccess *access);
/* Stops the launch. `problem` is a phrase that the name of the accessed bytes completes. */
void sim_misuse_mbarrier(Machine *m, const MemoryAccess *access, const char *problem);

/* transfer.c */

void sim_add_piece(Machine *m, Piece **pieces, Piece piece);
/* Moves their bytes, and frees them. */
void sim_move_pieces(Machine *m, Piece *pieces);
/* Puts the transfer in flight on the mbarrier that `signal` names. */
void sim_send_transfer(Machine *m, MemoryAccess signal, Transfer transfer);
/* Completes transfers that bring exactly the bytes owed, or else none. */
void sim_land_transfers(Machine *m, Mbarrier *barrier);
/* Reports those that are still in flight when the barrier's block ends. */
void sim_abandon_transfers(Machine *m, Mbarrier *barrier);

#endif
