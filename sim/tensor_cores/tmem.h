/* Tensor memory, and the tcgen05 instructions that use it.
 *
 *   tmem.c       allocates columns, and checks each access for bounds and unwritten cells
 *   tmem_move.c  loads and stores    tmem_mma.c  products
 *   tmem_order.c waits, fences and commits, and whether they order two accesses
 *
 * An operation moves its values when it is issued. But it is an event that only a wait or a commit
 * makes known, so a kernel that could tell the difference has a finding. */
#ifndef FW_SIM_TENSOR_CORES_TMEM_H
#define FW_SIM_TENSOR_CORES_TMEM_H

#include "sim/machine.h"

/* Accesses are tracked for each column of a band: 16 lanes, the fewest that one can name. */
enum {
    TMEM_LANES = 128,
    TMEM_COLUMNS = 512,
    ALLOCATION_UNIT = 32,
    BAND_LANES = 16,
    BAND_COUNT = TMEM_LANES / BAND_LANES
};

typedef uint16_t BandMask; /* a bit for each of its lanes */

/* The same columns of some lanes. */
typedef struct {
    BandMask lanes[BAND_COUNT];
    uint32_t column, column_count;
} Area;

typedef enum { USE_LOAD, USE_FACTOR, USE_STORE, USE_ACCUMULATOR, USE_FREE } UseKind;

/* What one operation does to one area. */
typedef struct TmemUse TmemUse;
struct TmemUse {
    TmemUse *next;
    Site site;
    UseKind kind;
    Event event;       /* its completion */
    uint64_t pipeline; /* for USE_ACCUMULATOR: its address and shape */
};

typedef struct {
    TmemUse use;
    Warp *warp;
    Lanes threads; /* that issue it */
    Area area;
    bool reads;  /* the cells' old values */
    bool narrow; /* it needs, or defines, only their low halves */
} TmemAccess;

typedef struct {
    BandMask written, whole; /* the lanes whose low halves are defined, and both halves */
    TmemUse write;           /* the latest; it has no event if there is none */
    TmemUse *reads;          /* since then, the latest of each queue */
} TmemBand;

/* Each thread has a queue of MMAs, numbered by its lane. Its warp has two more. */
enum { LOAD_QUEUE = WARP_SIZE, STORE_QUEUE, TMEM_QUEUES };

typedef struct {
    uint32_t first_event; /* 0 until one is used */
    uint32_t issued[TMEM_QUEUES];
    Clock *fenced[WARP_SIZE]; /* the events that each thread knew of at its last after-fence */
} TmemWarp;

typedef struct {
    Site site;
    uint32_t column_count; /* 0 where none starts */
} Allocation;

struct TensorMemory {
    uint32_t cells[TMEM_COLUMNS][TMEM_LANES];
    TmemBand bands[TMEM_COLUMNS][BAND_COUNT];
    Allocation allocations[TMEM_COLUMNS / ALLOCATION_UNIT]; /* by their first columns */
    Allocation latest;
    Site relinquished;
    TmemWarp warps[MAX_WARPS];
    TmemUse *unused;
};

static inline uint32_t tmem_address(const Warp *warp, const Instruction *in, unsigned lane) {
    return (uint32_t)(slot_row(warp->registers, in->base)[lane] + in->offset);
}

static inline uint32_t tmem_lane(uint32_t address) { return address >> 16; }
static inline uint32_t tmem_column(uint32_t address) { return address & 0xFFFF; }

/* A cell whose low half alone is defined. PTX does not say that the rest is kept, or cleared. */
static inline uint32_t narrow_cell(uint32_t half) { return 0x7BAD0000U | (half & 0xFFFF); }

/* tmem.c */

void tmem_start_block(Machine *m, Block *block);
void tmem_end_block(Machine *m, Block *block);
void tmem_allocate(Machine *m, Warp *warp, const Instruction *in);
void tmem_free(Machine *m, Warp *warp, const Instruction *in);
/* Reports lanes of the warp that differ in the low 32 bits of the slot. */
bool tmem_is_uniform(Machine *m, const Warp *warp, const Instruction *in, Slot slot);
/* Checks an access and records it. Returns false if it is out of bounds. */
bool tmem_reach(Machine *m, const TmemAccess *access);
/* Widens `area` to hold these lanes of one column. */
void area_include(Area *area, unsigned band, BandMask lanes, uint32_t column);
/* Like "lanes 0 to 31, columns 288 to 295 (32 to 39 of their allocation)". */
const char *area_name(Machine *m, const TensorMemory *tmem, const Area *area);

/* tmem_move.c and tmem_mma.c */

void tmem_move(Machine *m, Warp *warp, const Instruction *in);
void tmem_start_mmas(Machine *m, Warp *warp, const Instruction *in, Lanes lanes);

/* tmem_order.c */

/* The completion of a new operation in one of the warp's queues. */
Event tmem_issue(Machine *m, Warp *warp, unsigned queue);
void tmem_wait(Machine *m, Warp *warp, const Instruction *in);
void tmem_fence(Machine *m, Warp *warp, TmemFenceKind kind, Lanes lanes);
/* Adds the completion of the thread's MMAs to *released. Returns the last, or no event. */
Event tmem_commit(Machine *m, Warp *warp, unsigned lane, Clock **released);
/* Compares an access within bounds with the earlier ones, and records it. */
void tmem_check_order(Machine *m, const TmemAccess *access);
void tmem_forget(TensorMemory *tmem, TmemBand *band);

#endif
