/* tcgen05.ld and tcgen05.st: a warp moves its registers from or to its quarter of the lanes. */
#include "sim/tensor_cores/tmem.h"

typedef struct {
    uint32_t lane, column;
} Place;

/* Where a thread's register lies from the address, if it fills a cell. The second half of a
 * 16x32bx2 has an address of its own. */
static inline Place place_of(TmemShape shape, uint32_t thread, uint32_t index) {
    switch (shape) {
    case SHAPE_32X32: break;
    case SHAPE_16X64: return (Place){thread / 4 + thread % 2 * 8, thread / 2 % 2 + 2 * index};
    case SHAPE_16X128: return (Place){thread / 4 + index % 2 * 8, thread % 4 + index / 2 * 4};
    case SHAPE_16X256:
        return (Place){thread / 4 + index / 2 % 2 * 8, thread % 4 * 2 + index % 2 + index / 4 * 8};
    case SHAPE_16X32X2: return (Place){thread % 16, index};
    }
    return (Place){thread, index};
}

static unsigned lane_count(const Instruction *in) {
    return in->variant == SHAPE_32X32 ? WARP_SIZE : BAND_LANES;
}

static unsigned cells_per_register(const Instruction *in) {
    return in->modifier[MOD_PACK] || in->modifier[MOD_UNPACK] ? 2 : 1;
}

static bool reaches_lanes(Machine *m, const Warp *warp, const Instruction *in, uint32_t first) {
    uint32_t own = warp->index % WARPGROUP_WARPS * WARP_SIZE, count = lane_count(in);
    if (first == own || first + count == own + WARP_SIZE) return true;
    sim_note_problem(
        m, FW_SIM_TMEM_WRONG_LANES, site_of(warp, 0, in),
        context_format(&m->cx, "warp %u names lanes %u to %u, but may reach only %slanes %u to %u",
                       warp->index, first, first + count - 1,
                       count == BAND_LANES ? "either half of " : "", own, own + WARP_SIZE - 1));
    return false;
}

static void load(Warp *warp, const Instruction *in, Place start, Lanes threads) {
    const TensorMemory *tmem = warp->block->tmem;
    unsigned width = cells_per_register(in);
    for (unsigned i = 0; i < moved_count(in); i++) {
        uint64_t *row = warp->registers.rows[in->moved[i]];
        for (EACH_LANE(thread, threads)) {
            Place at = place_of(in->variant, thread, i);
            uint32_t lane = start.lane + at.lane, column = start.column + at.column * width;
            uint32_t cell = tmem->cells[column][lane];
            row[thread] = width == 1 ? cell : (cell & 0xFFFF) | tmem->cells[column + 1][lane] << 16;
        }
    }
}

static void store(Warp *warp, const Instruction *in, Place start, Lanes threads) {
    TensorMemory *tmem = warp->block->tmem;
    unsigned width = cells_per_register(in);
    for (unsigned i = 0; i < moved_count(in); i++) {
        const uint64_t *row = slot_row(warp->registers, in->moved[i]);
        for (EACH_LANE(thread, threads)) {
            Place at = place_of(in->variant, thread, i);
            uint32_t lane = start.lane + at.lane, column = start.column + at.column * width;
            uint32_t value = (uint32_t)row[thread];
            tmem->cells[column][lane] = width == 1 ? value : narrow_cell(value);
            if (width == 2) tmem->cells[column + 1][lane] = narrow_cell(value >> 16);
        }
    }
}

/* Returns false if the access is out of bounds. A load never needs the upper halves: it may be of
 * an f16 accumulator, and drop them. */
static bool move_part(Machine *m, Warp *warp, TmemUse use, Place start, Lanes threads) {
    const Instruction *in = use.site.in;
    bool loads = use.kind == USE_LOAD;
    unsigned width = cells_per_register(in);
    unsigned cells = (unsigned)__builtin_popcount(threads) * moved_count(in) * width;
    TmemAccess access = {use,
                         warp,
                         ALL_LANES,
                         .area = {.column = start.column, .column_count = cells / lane_count(in)},
                         .reads = loads,
                         .narrow = loads || width == 2};
    for (unsigned lane = 0; lane < lane_count(in); lane += BAND_LANES)
        access.area.lanes[(start.lane + lane) / BAND_LANES] = UINT16_MAX;
    if (!tmem_reach(m, &access)) return false;
    (loads ? load : store)(warp, in, start, threads);
    return true;
}

static bool move(Machine *m, Warp *warp, const Instruction *in) {
    enum { LOWER_THREADS = 0xFFFF };
    uint32_t address = tmem_address(warp, in, 0);
    Place start = {tmem_lane(address), tmem_column(address)};
    if (!reaches_lanes(m, warp, in, start.lane)) return false;
    bool loads = in->opcode == PTX_TMEM_LOAD;
    TmemUse use = {.site = site_of(warp, 0, in),
                   .kind = loads ? USE_LOAD : USE_STORE,
                   .event = tmem_issue(m, warp, loads ? LOAD_QUEUE : STORE_QUEUE)};
    if (in->variant != SHAPE_16X32X2) return move_part(m, warp, use, start, ALL_LANES);
    Place second = {start.lane, tmem_column(address + (uint32_t)source_value(warp, in, 0, 0))};
    return move_part(m, warp, use, start, LOWER_THREADS) &&
           move_part(m, warp, use, second, ALL_LANES ^ LOWER_THREADS);
}

void tmem_move(Machine *m, Warp *warp, const Instruction *in) {
    if (!tmem_is_uniform(m, warp, in, in->base)) return;
    sim_draw_pause(m, warp);
    if (move(m, warp, in) || in->opcode != PTX_TMEM_LOAD) return;
    for (unsigned i = 0; i < moved_count(in); i++)
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            warp->registers.rows[in->moved[i]][lane] = 0;
}
