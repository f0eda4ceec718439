/* The state of one launch, and how the parts of the simulator call each other.
 *
 *   launch.c      checks a launch and sets up the machine
 *   schedule.c    admits blocks, gives warps their turns, and notices when nothing can move
 *   warp.c        runs one warp's turn, a group of converged lanes at a time
 *   barrier.c     block barriers      collective.c  shuffles, votes and warp barriers
 *   cluster.c     cluster barriers, and whether another block is there to be reached
 *   aligned.c     gathers a whole warp or warpgroup at an instruction
 *   mma.c         a warp's matrices   wgmma.c       a warpgroup's, which descriptor.c locates
 *   hazard.c      the registers of wgmmas in flight
 *   budget.c      setmaxnreg          tmem*.c       tensor memory and tcgen05: see tmem.h
 *   copy.c        asynchronous copies bulk.c        bulk copies, which box.c cuts into granules
 *   mbarrier.c    mbarriers           transfer.c    asynchronous writes, which complete on them
 *   access.c      loads, stores and atomics: bounds, alignment and unwritten bytes
 *   order.c       happens-before      race.c        compares each access with the earlier ones
 *   report.c      keeps the findings, and words them
 *
 * Memory is sequentially consistent here. Races come from the order that the PTX memory model
 * promises, not from the order that was tried. */
#ifndef FW_SIM_MACHINE_H
#define FW_SIM_MACHINE_H

#include "sim/memory/memory.h"
#include "sim/races/clock.h"

enum { MAX_WARPS = 32, WARPGROUP_WARPS = 4, BARRIER_COUNT = 16, MAX_CLUSTER_BLOCKS = 16 };

/* The time of an asynchronous access until it completes. Nothing is ordered after it. */
#define IN_FLIGHT UINT32_MAX

typedef struct Block Block;
typedef struct BulkStore BulkStore;
typedef struct Cluster Cluster;
typedef struct Copy Copy;
typedef struct Mbarrier Mbarrier;
typedef struct Piece Piece;
typedef struct Record Record;
typedef struct RegisterUse RegisterUse;
typedef struct Signal Signal;
typedef struct StrongState StrongState;
typedef struct TensorMemory TensorMemory;
typedef struct Visits Visits;

/* One thread at one instruction. */
typedef struct {
    const Instruction *in; /* NULL for no site */
    uint32_t block;        /* its serial number: blocks are counted as they start */
    uint32_t thread;
} Site;

/* Something that no thread does, such as the landing of an mbarrier's transfers in one phase. */
typedef struct {
    uint32_t number; /* 0 for no event */
    uint32_t time;
} Event;

/* With this in its number, an event stands for the first of `time` landings to happen, from the
 * one that the rest of the number indexes. A bulk load's phase is not known when it starts. */
#define LANDINGS 0x80000000U

/* Asynchronous operations that complete in order. Each queue is an event, whose times count its
 * groups. A thread has one of each, but for QUEUE_WGMMA, which is lane 0's for the whole warp. */
typedef enum { QUEUE_COPY, QUEUE_BULK_STORE, QUEUE_WGMMA, QUEUE_COUNT } Queue;

/* What one thread knows to have happened. The arrays are indexed by Scope - 1. */
typedef struct {
    Clock *known;
    Clock *fenced[SCOPE_DEVICE];   /* at its last fence: what a later strong write releases */
    Clock *observed[SCOPE_DEVICE]; /* by its strong reads: what a later fence acquires */
} ThreadOrder;

typedef struct {
    Block *block;
    unsigned index;
    Registers registers;
    uint8_t *local;
    uint32_t pc[WARP_SIZE];
    Lanes all, live;
    Lanes at_barrier, at_collective, at_aligned; /* these wait, each at its own pc */
    Lanes deferred;              /* have had their turn, and let the other lanes run */
    bool passed_barrier;         /* which ends its turn, so that the warps go on in their order */
    bool polled, changed_memory; /* since its last backward branch */
    uint32_t laps;               /* backward branches since it last gave way */
    uint32_t pause;              /* turns that it has yet to sit out */
    const Instruction *last_access[WARP_SIZE]; /* to global or shared memory */
    uint32_t cluster_arrivals, cluster_waits;  /* how many of each it has completed */
    bool awaits_cluster;
    VEC(Copy) copies;                /* in flight, the oldest first */
    uint32_t copy_groups[WARP_SIZE]; /* how many each lane has committed */
    uint32_t signalled_copies;       /* how many have been handed to mbarriers */
    VEC(BulkStore) stores;           /* whose sources are unread, the oldest first */
    uint32_t store_groups[WARP_SIZE];
    uint32_t wgmma_fences, wgmma_groups, finished_wgmma_groups;
    RegisterUse *register_uses; /* for each row; NULL unless the kernel has a wgmma */
    uint32_t register_budget;   /* for each thread; 0 until a setmaxnreg */
    uint32_t first_queue;       /* the event number of its queues; 0 until one is used */
    ThreadOrder order[WARP_SIZE];
} Warp;

typedef struct {
    uint32_t arrived, expected; /* in warps; 0 expects every live one */
    uint32_t waiting;           /* bit n: warp n */
    uint32_t votes, voters;
    Clock *released; /* by the warps that arrived without waiting */
    Site first;
} Barrier;

/* The accesses to one granule that a later access could race with. */
typedef struct {
    Record *writes, *reads; /* weak ones, the newest first */
    StrongState *strong;
    int32_t additions; /* since the lists were compacted, less the records that were kept then */
    ByteMask read;     /* covers `reads`, so that a write beside them need not look through them */
} Cell;

struct Block {
    uint32_t serial;
    uint32_t time;       /* advances whenever one of its threads releases */
    uint32_t all_met_at; /* the time of the last barrier that every thread was in */
    Cluster *cluster;
    unsigned live_warps;
    uint32_t spare_registers; /* that its warpgroups have given up, for each thread of one */
    Warp *warps;
    Barrier barriers[BARRIER_COUNT];
    uint8_t *shared;
    ByteMask *shared_written;
    Cell *shared_cells;
    Mbarrier **mbarriers; /* for each 8 bytes of its shared memory; NULL until the first */
    TensorMemory *tmem;   /* NULL unless the kernel has a tcgen05 instruction */
    Visits *visits; /* to its shared memory, by each warp of the cluster; NULL until the first */
};

/* Its blocks start and end together, and their serial numbers follow their ranks. Without
 * .reqnctapercluster each block is a cluster. */
struct Cluster {
    Block *blocks;
    bool has_released;        /* to other clusters */
    uint32_t phase;           /* how often its barrier has opened */
    Clock *released, *opened; /* by the arrivals of this phase, and of the last */
};

typedef enum {
    BLOCK_RUNNING,
    BLOCK_ENDED,
    BLOCK_ENDED_SILENTLY /* without a release, so no other cluster is ordered after it */
} BlockState;

typedef struct {
    const Instruction *in;
    Warp *warp;
    unsigned lane;
    uint64_t address; /* generic */
    unsigned bytes;   /* within one granule */
    Lanes twins;      /* the other lanes that store the same value there in this step */
    Block *owner;     /* of shared memory. Once it is found, the address has no rank tag */
    Event event;      /* that completes an access in flight, unless its own thread does */
} MemoryAccess;

/* A granule of a bulk copy. */
typedef struct {
    uint64_t global;
    uint32_t shared; /* from the start of the copy's shared memory, before any swizzle */
    uint32_t bytes;  /* that lie within the tensor: the first ones */
    uint8_t *host;   /* where the global bytes are kept, once they have been reached */
} Span;

/* Which of a finding's instructions must be the same in another for that to repeat it. */
typedef enum { BLAME_BOTH, BLAME_FIRST, BLAME_SECOND } Blame;

typedef struct {
    fw_sim_kind kind;
    Site sites[2];
    uint64_t address;
    unsigned bytes;      /* 0 if no memory is involved */
    const char *problem; /* a phrase, for the kinds that have none of their own */
    uint32_t owner;      /* the serial number of the block whose shared memory it is */
    Blame blame;
} Finding;

typedef struct {
    Context cx;
    const fw_sim_module *module;
    const PtxKernel *kernel;
    fw_sim_memory *memory;
    fw_sim_launch launch;
    fw_sim_options options; /* with the defaults filled in */
    uint32_t block_count, thread_count, warp_count;
    uint32_t cluster[3], cluster_size;
    uint64_t dynamic_shared_address, shared_end;

    VEC(Region) regions;          /* the memory's, and then those of the module and the kernel */
    const Region **recent_region; /* for each instruction */

    VEC(uint8_t) block_states; /* a BlockState for each serial number */
    uint64_t steps;
    uint64_t progress;  /* counts the stores that changed memory, and blocks started or ended */
    Site poller;        /* the latest strong read */
    bool polled_global; /* in this round */
    bool stopped;
    uint64_t pauses; /* how often one has been drawn */

    ClockPool clocks;
    uint32_t events;     /* how many have been given numbers */
    VEC(Event) landings; /* of each bulk load in each block; no event while it is in flight */
    VEC(Span) spans;     /* of the bulk copy that is starting */
    Piece *unused_pieces;
    ShadowMap cells; /* of Cell, for global memory */
    Record *unused_records;
    Signal *unused_signals;
    Table paths; /* whether one instruction can follow another */

    VEC(Finding) findings;
    Table finding_keys;
    bool truncated;
} Machine;

static inline const Instruction *instruction_at(const Machine *m, const Warp *warp, unsigned lane) {
    return &m->kernel->code.items[warp->pc[lane]];
}

static inline Site site_of(const Warp *warp, unsigned lane, const Instruction *in) {
    return (Site){in, warp->block->serial, warp->index * WARP_SIZE + lane};
}

static inline uint64_t source_value(const Warp *warp, const Instruction *in, unsigned index,
                                    unsigned lane) {
    return slot_row(warp->registers, in->sources[index])[lane];
}

/* Generic. */
static inline uint64_t address_of(const Warp *warp, const Instruction *in, unsigned lane) {
    uint64_t base = slot_row(warp->registers, in->base)[lane];
    return generic_base(in->modifier[MOD_SPACE]) + ((base + in->offset) & in->base_mask);
}

static inline Lanes runnable_lanes(const Warp *warp) {
    return warp->live & ~(warp->at_barrier | warp->at_collective | warp->at_aligned);
}

static inline uint32_t cluster_warps(const Machine *m) { return m->cluster_size * m->warp_count; }

static inline Warp *warp_at(const Machine *m, const Cluster *cluster, uint32_t index) {
    return &cluster->blocks[index / m->warp_count].warps[index % m->warp_count];
}

/* The warp has changed memory, so it is not merely spinning. */
static inline void note_change(Machine *m, Warp *warp) {
    warp->changed_memory = true;
    m->progress++;
}

/* These two say how an access counts in a race. For mbarriers, see mbarrier.c. */

static inline bool is_strong(const Instruction *in) {
    return in->modifier[MOD_SEMANTICS] != 0 && in->opcode != PTX_MBARRIER;
}

static inline bool writes_memory(const Instruction *in) {
    return in->opcode == PTX_MBARRIER ? in->variant <= MBARRIER_INVAL : in->opcode != PTX_LOAD;
}

/* schedule.c */

void sim_run_grid(Machine *m);
/* In a shuffled order, may make a warp of a kernel with tensor memory sit out some turns. */
void sim_draw_pause(Machine *m, Warp *warp);
void sim_block_coordinates(const Machine *m, uint32_t serial, uint32_t coordinates[3]);
void sim_thread_coordinates(const Machine *m, uint32_t thread, uint32_t coordinates[3]);

/* warp.c */

/* Runs until every lane has ended, waits or has given way, or until a block barrier opens. Returns
 * whether any gave way. */
bool sim_run_warp(Machine *m, Warp *warp);

/* barrier.c and collective.c. Call these when lanes have begun to wait or have ended. */

void sim_settle_barriers(Machine *m, Warp *warp);
void sim_settle_collectives(Machine *m, Warp *warp);
/* Reports those of the ended `lanes` that went past the instruction where `waiter` waits. */
void sim_check_bypass(Machine *m, Site waiter, const Warp *warp, Lanes lanes);

/* aligned.c */

/* Call when lanes have begun to wait at an aligned instruction, or have ended. */
void sim_settle_aligned(Machine *m, Warp *warp);
/* If a warp of the cluster is held at one, makes the finding of a deadlock say so. */
void sim_blame_aligned(const Machine *m, const Cluster *cluster, Finding *deadlock);

/* mma.c, wgmma.c and budget.c. `group` is the first warp of a warpgroup. */

void sim_run_mma(Warp *warp, const Instruction *in);
void sim_move_matrix(Warp *warp, const Instruction *in);
void sim_access_matrices(Machine *m, Warp *warp, const Instruction *in);
void sim_start_wgmma(Machine *m, Warp *group, const Instruction *in);
void sim_group_wgmmas(Machine *m, Warp *warp, const Instruction *in);
/* Returns false if the warpgroup must wait for another to give up registers. */
bool sim_set_registers(Machine *m, Warp *group, const Instruction *in);

/* hazard.c */

void sim_reset_register_uses(Machine *m, Warp *warp);
/* Call before any instruction but a wgmma runs, where the warp has register_uses. */
void sim_watch_registers(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
void sim_claim_registers(Machine *m, Warp *warp, const Instruction *wgmma);

/* cluster.c */

/* Call when all of a warp's live lanes wait at the cluster's barrier, or when it has ended. */
void sim_settle_cluster(Machine *m, Warp *warp);
/* For an access to the shared memory of another block. */
void sim_visit_block(Machine *m, const MemoryAccess *access);
/* Notes that the visit was an arrival, in the mbarrier's present phase. */
void sim_visit_mbarrier(const Machine *m, const MemoryAccess *access, const Mbarrier *barrier);
/* Reports the visits that the ended block did not wait for. */
void sim_check_visits(Machine *m, const Block *block);

/* copy.c */

void sim_start_copies(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
void sim_group_copies(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
void sim_await_all_copies(Machine *m, Warp *warp, Lanes lanes);
/* Completes the lane's copies as events, which it adds to *released. */
void sim_signal_copies(Machine *m, Warp *warp, unsigned lane, Clock **released);

/* bulk.c and box.c */

void sim_start_bulk_copies(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
void sim_group_bulk_stores(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
/* Reports the stores of ending lanes that have yet to read their sources. */
void sim_abandon_bulk_stores(Machine *m, Warp *warp, Lanes lanes);
/* Fills m->spans for a lane's bulk copy, and gives its swizzle. Returns false after a finding. */
bool sim_cut_copy(Machine *m, Warp *warp, const Instruction *in, unsigned lane,
                  unsigned *swizzle_bytes);

/* mbarrier.c and transfer.c */

void sim_run_mbarrier(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
void sim_start_stores(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
/* For an ordinary access to the shared memory of a block that has had mbarriers. */
void sim_check_mbarrier_bytes(Machine *m, const MemoryAccess *access);
void sim_end_mbarriers(Machine *m, Block *block);

/* access.c */

void sim_access_memory(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
/* Checks an access and records it. Returns where its bytes are kept, or NULL if it is faulty. */
uint8_t *sim_reach(Machine *m, MemoryAccess *access);
/* For a side of a copy or a transfer, which sim_reach has left in flight. */
void sim_complete_access(Machine *m, const MemoryAccess *access);

/* order.c */

/* Orders what lanes[i] of warps[i] have done, and `released`, before all that they do next. */
void order_meet(Machine *m, Warp *warps, const Lanes *lanes, unsigned count, Clock *released);
/* Adds what the lanes have done, and what they know of, to *released. */
void order_release(Machine *m, Warp *warp, Lanes lanes, Clock **released);
/* Adds `released` to what the lanes know. */
void order_acquire(Machine *m, Warp *warp, Lanes lanes, Clock *released);
void order_fence(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);
void order_fence_inits(Machine *m, Warp *warp, Lanes lanes);
/* `signals` holds the release sequences of the access's granule. */
void order_strong_read(Machine *m, const MemoryAccess *access, Signal **signals);
void order_write(Machine *m, const MemoryAccess *access, Signal **signals);
void order_drop_signals(Machine *m, Signal **signals);
void order_end_block(Machine *m, Block *block);
/* Those of `lanes`, of some warp at some time, that do not happen before `access`. */
Lanes order_concurrent(const MemoryAccess *access, uint32_t block, unsigned warp, Lanes lanes,
                       uint32_t time);
/* Whether some thread of `block` is ordered after what the thread at `site` did at `time`. */
bool order_block_knows(const Machine *m, const Block *block, Site site, uint32_t time);
/* That all of a cluster's blocks have started is an event too. */
void order_add_start(Machine *m, const Cluster *cluster, Clock **clock);
bool order_knows_start(const Warp *warp, unsigned lane);
/* Whether order_fence_inits orders the init at `site` and `time` before `access`. */
bool order_knows_init(const MemoryAccess *access, Site site, uint32_t time);
/* Those of `lanes` whose accesses at `time` no proxy fence of theirs orders before `access`. */
Lanes order_unfenced(const MemoryAccess *access, uint32_t block, unsigned warp, Lanes lanes,
                     uint32_t time);
void order_fence_proxy(Machine *m, Warp *warp, Lanes lanes);

/* Of an event a thread may know that it has finished, or that its writes are visible too. */
typedef enum { EVENT_VISIBLE, EVENT_FINISHED } Knowledge;

/* The first of `count` unused numbers. */
uint32_t order_new_events(Machine *m, uint32_t count);
Event order_queue_event(Machine *m, Warp *warp, Queue queue, unsigned lane, uint32_t time);
void order_add_event(Machine *m, Event event, Knowledge knowledge, Clock **clock);
/* The lanes come to know that the event has finished. */
void order_learn_finished(Machine *m, Warp *warp, Lanes lanes, Event event);
bool order_knows_event(const Machine *m, const MemoryAccess *access, Event event,
                       Knowledge knowledge);
bool order_has_finished(const Clock *clock, Event event);
/* The part of a clock that says which events have finished. It is borrowed. */
Clock *order_finished_events(Clock *clock);

/* race.c */

void race_check(Machine *m, const MemoryAccess *access, Cell *cell);
/* Gives an access that was in flight the present time, or its event. */
void race_complete(Machine *m, const MemoryAccess *access, Cell *cell);
void race_clear(Machine *m, Cell *cell);

/* report.c */

/* Keeps the finding, unless it repeats one. Some kinds stop the machine. */
void sim_note_finding(Machine *m, Finding finding);
/* The same for a finding that names no memory. */
void sim_note_problem(Machine *m, fw_sim_kind kind, Site site, const char *problem);
/* The same for one access, whose owner is known. The name of its bytes completes `problem`. */
void sim_note_access(Machine *m, fw_sim_kind kind, const MemoryAccess *access, const char *problem);
fw_status sim_make_report(const Machine *m, fw_sim_report **report, fw_error *error);

#endif
