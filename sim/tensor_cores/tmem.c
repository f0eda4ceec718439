/* Allocations of tensor memory, and the checks of bounds and unwritten cells: see tmem.h. Each
 * block has the whole of an SM's to itself. */
#include "sim/tensor_cores/tmem.h"

#include <string.h>

void tmem_start_block(Machine *m, Block *block) {
    if (!block->tmem) block->tmem = NEW(&m->cx, TensorMemory);
    TensorMemory *tmem = block->tmem;
    tmem->latest = (Allocation){.column_count = TMEM_COLUMNS};
    tmem->relinquished = (Site){0};
    memset(tmem->allocations, 0, sizeof tmem->allocations);
    memset(tmem->warps, 0, sizeof tmem->warps);
}

void tmem_end_block(Machine *m, Block *block) {
    TensorMemory *tmem = block->tmem;
    for (unsigned column = 0; column < TMEM_COLUMNS; column += ALLOCATION_UNIT) {
        Allocation held = tmem->allocations[column / ALLOCATION_UNIT];
        if (held.column_count == 0) continue;
        sim_note_problem(m, FW_SIM_TMEM_LEAK, held.site,
                         context_format(&m->cx, "the block ends without freeing columns %u to %u",
                                        column, column + held.column_count - 1));
    }
    for (unsigned i = 0; i < m->warp_count; i++)
        for (unsigned lane = 0; lane < WARP_SIZE; lane++)
            vclock_assign(&m->clocks, &tmem->warps[i].fenced[lane], NULL);
}

/* The first column of the allocation that holds all these, or -1. */
static int holder_of(const TensorMemory *tmem, uint32_t column, uint32_t count) {
    for (unsigned first = 0; first <= column && first < TMEM_COLUMNS; first += ALLOCATION_UNIT)
        if (column + count <= first + tmem->allocations[first / ALLOCATION_UNIT].column_count)
            return (int)first;
    return -1;
}

static const char *name_holdings(Machine *m, const TensorMemory *tmem) {
    Text text = {.cx = &m->cx};
    const char *opening = "the block holds columns";
    for (unsigned first = 0; first < TMEM_COLUMNS; first += ALLOCATION_UNIT) {
        uint32_t count = tmem->allocations[first / ALLOCATION_UNIT].column_count;
        if (count == 0) continue;
        text_printf(&text, "%s %u to %u", opening, first, first + count - 1);
        opening = " and";
    }
    return text.length > 0 ? text_string(&text) : "the block holds no columns";
}

void area_include(Area *area, unsigned band, BandMask lanes, uint32_t column) {
    if (area->column_count == 0) area->column = column;
    area->column_count = column - area->column + 1;
    area->lanes[band] |= lanes;
}

const char *area_name(Machine *m, const TensorMemory *tmem, const Area *area) {
    unsigned first = TMEM_LANES, last = 0, count = 0;
    for (unsigned lane = 0; lane < TMEM_LANES; lane++) {
        if (!(area->lanes[lane / BAND_LANES] >> lane % BAND_LANES & 1)) continue;
        if (count++ == 0) first = lane;
        last = lane;
    }
    Text text = {.cx = &m->cx};
    if (count < last - first + 1) text_printf(&text, "%u of ", count);
    uint32_t end = area->column + area->column_count - 1;
    text_printf(&text, "lanes %u to %u, columns %u to %u", first, last, area->column, end);
    int holder = holder_of(tmem, area->column, 1);
    if (holder > 0)
        text_printf(&text, " (%u to %u of their allocation)", area->column - (unsigned)holder,
                    end - (unsigned)holder);
    return text_string(&text);
}

bool tmem_is_uniform(Machine *m, const Warp *warp, const Instruction *in, Slot slot) {
    const uint64_t *row = slot_row(warp->registers, slot);
    for (unsigned lane = 1; lane < WARP_SIZE; lane++) {
        if ((uint32_t)row[lane] == (uint32_t)row[0]) continue;
        sim_note_finding(m, (Finding){FW_SIM_DIVERGENT_WARP,
                                      {site_of(warp, 0, in), site_of(warp, lane, in)},
                                      .problem = "lanes of a warp disagree on an address in tensor "
                                                 "memory, or on a count of columns"});
        return false;
    }
    return true;
}

/* Chooses a free place by the seed, and column 0 last. Returns -1 if there is none. Requests never
 * grow, so places that are aligned to their sizes leave no gap too small to use. */
static int find_room(const Machine *m, const Block *block, uint32_t count) {
    unsigned places[TMEM_COLUMNS / ALLOCATION_UNIT], found = 0;
    for (unsigned column = count; column < TMEM_COLUMNS; column += count)
        if (holder_of(block->tmem, column, 1) < 0) places[found++] = column;
    if (found == 0) return holder_of(block->tmem, 0, 1) < 0 ? 0 : -1;
    return (int)places[hash_word(hash_word(m->options.seed) + block->serial) % found];
}

/* If the request is illegal, a phrase that says why, and in *cause any instruction to blame. */
static const char *judge_request(Machine *m, const Block *block, uint32_t count, Site *cause) {
    const TensorMemory *tmem = block->tmem;
    if (count < ALLOCATION_UNIT || count > TMEM_COLUMNS || count & (count - 1))
        return "must be for 32, 64, 128, 256 or 512";
    if (tmem->relinquished.in) {
        *cause = tmem->relinquished;
        return "follows relinquish_alloc_permit";
    }
    if (count > tmem->latest.column_count) {
        *cause = tmem->latest.site;
        return context_format(&m->cx, "exceeds the previous one, for %u",
                              tmem->latest.column_count);
    }
    if (find_room(m, block, count) >= 0) return NULL;
    return context_format(&m->cx, "needs more than the SM has left: %s", name_holdings(m, tmem));
}

static void fill_with_rubbish(const Machine *m, TensorMemory *tmem, uint32_t first,
                              uint32_t count) {
    for (uint32_t column = first; column < first + count; column++) {
        uint32_t bits = (uint32_t)hash_word(hash_word(m->options.seed) + column) | 1;
        for (uint32_t lane = 0; lane < TMEM_LANES; lane++)
            tmem->cells[column][lane] = bits * (2 * lane + 1);
        for (unsigned band = 0; band < BAND_COUNT; band++) {
            tmem_forget(tmem, &tmem->bands[column][band]);
            tmem->bands[column][band] = (TmemBand){0};
        }
    }
}

/* The whole warp makes the store, so each of its lanes may read the slot with no barrier. */
static void store_address(Machine *m, Warp *warp, const Instruction *in, uint32_t address) {
    MemoryAccess access = {in + SLOT_SIDE, warp, 0, address_of(warp, in, 0),
                           .bytes = sizeof address};
    order_meet(m, warp, &warp->all, 1, NULL);
    uint8_t *host = sim_reach(m, &access);
    if (host) memcpy(host, &address, sizeof address);
    order_meet(m, warp, &warp->all, 1, NULL);
    m->progress++;
}

void tmem_allocate(Machine *m, Warp *warp, const Instruction *in) {
    if (!tmem_is_uniform(m, warp, in, in->sources[0])) return;
    TensorMemory *tmem = warp->block->tmem;
    uint32_t count = (uint32_t)source_value(warp, in, 0, 0);
    Site site = site_of(warp, 0, in), cause = {0};
    const char *problem = judge_request(m, warp->block, count, &cause);
    if (problem) {
        Finding finding = {
            FW_SIM_INVALID_ALLOCATION,
            {cause},
            .problem = context_format(&m->cx, "a request for %u columns %s", count, problem)};
        finding.sites[cause.in != NULL] = site;
        sim_note_finding(m, finding);
        return;
    }
    uint32_t first = (uint32_t)find_room(m, warp->block, count);
    tmem->latest = tmem->allocations[first / ALLOCATION_UNIT] = (Allocation){site, count};
    fill_with_rubbish(m, tmem, first, count);
    store_address(m, warp, in, first);
}

void tmem_free(Machine *m, Warp *warp, const Instruction *in) {
    if (!tmem_is_uniform(m, warp, in, in->sources[0]) ||
        !tmem_is_uniform(m, warp, in, in->sources[1]))
        return;
    TensorMemory *tmem = warp->block->tmem;
    uint32_t address = (uint32_t)source_value(warp, in, 0, 0);
    uint32_t count = (uint32_t)source_value(warp, in, 1, 0);
    TmemAccess access = {{.site = site_of(warp, 0, in), .kind = USE_FREE},
                         warp,
                         ALL_LANES,
                         .area = {.column = address, .column_count = count}};
    if (address >= TMEM_COLUMNS || address % ALLOCATION_UNIT != 0 || count == 0 ||
        tmem->allocations[address / ALLOCATION_UNIT].column_count != count) {
        sim_note_problem(
            m, FW_SIM_INVALID_ALLOCATION, access.use.site,
            context_format(&m->cx, "the %u columns from lane %u, column %u are no allocation: %s",
                           count, tmem_lane(address), tmem_column(address),
                           name_holdings(m, tmem)));
        return;
    }
    memset(access.area.lanes, 0xFF, sizeof access.area.lanes);
    tmem_check_order(m, &access);
    tmem->allocations[address / ALLOCATION_UNIT].column_count = 0;
}

static void track_writes(Machine *m, const TmemAccess *access) {
    TensorMemory *tmem = access->warp->block->tmem;
    const Area *area = &access->area;
    Area missing = {0};
    bool only_upper = true;
    for (uint32_t column = area->column; column < area->column + area->column_count; column++) {
        for (unsigned i = 0; i < BAND_COUNT; i++) {
            TmemBand *band = &tmem->bands[column][i];
            BandMask lanes = area->lanes[i];
            BandMask lacking = lanes & (BandMask) ~(access->narrow ? band->written : band->whole);
            if (access->reads && lacking) {
                area_include(&missing, i, lacking, column);
                only_upper &= !(lacking & ~band->written);
            }
            if (access->use.kind < USE_STORE) continue;
            band->written |= lanes;
            band->whole = access->narrow ? band->whole & (BandMask)~lanes : band->whole | lanes;
        }
    }
    if (missing.column_count == 0) return;
    static const char *const readers[] = {[USE_LOAD] = "a load reads",
                                          [USE_FACTOR] = "an MMA reads as A",
                                          [USE_ACCUMULATOR] = "an MMA adds to"};
    sim_note_problem(m, FW_SIM_TMEM_UNWRITTEN_READ, access->use.site,
                     context_format(&m->cx, "nothing has written %s%s, which %s",
                                    only_upper ? "the upper halves of " : "",
                                    area_name(m, tmem, &missing), readers[access->use.kind]));
}

bool tmem_reach(Machine *m, const TmemAccess *access) {
    const TensorMemory *tmem = access->warp->block->tmem;
    const Area *area = &access->area;
    if (holder_of(tmem, area->column, area->column_count) < 0) {
        sim_note_problem(m, FW_SIM_TMEM_OUT_OF_BOUNDS, access->use.site,
                         context_format(&m->cx, "no allocation has all of %s: %s",
                                        area_name(m, tmem, area), name_holdings(m, tmem)));
        return false;
    }
    track_writes(m, access);
    tmem_check_order(m, access);
    return true;
}
