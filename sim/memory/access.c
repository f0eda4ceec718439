/* Loads, stores and atomics. Every access is checked for alignment, bounds and unwritten bytes
 * before it touches host memory, and then goes to the race detector. */
#include "sim/arithmetic/numbers.h"
#include "sim/machine.h"

/* A region that holds the whole access and has none of the `unwanted` flags, or NULL. */
static const Region *find_region(const Machine *m, const MemoryAccess *access, uint32_t unwanted) {
    for (uint32_t i = 0; i < m->regions.count; i++) {
        const Region *region = &m->regions.items[i];
        if (!(region->flags & unwanted) && region_holds(region, access->address, access->bytes))
            return region;
    }
    return NULL;
}

/* Takes the rank out of a shared address. One that the instruction cannot reach keeps it, and so
 * lies in no region. */
static void find_owner(const Machine *m, MemoryAccess *access) {
    Block *own = access->owner = access->warp->block;
    uint32_t rank = rank_tag(access->address) - 1;
    if (space_of(access->address) != SPACE_SHARED || rank >= m->cluster_size) return;
    Block *owner = &own->cluster->blocks[rank];
    if (owner != own && access->in->modifier[MOD_SPACE] && !access->in->reaches_cluster) return;
    access->owner = owner;
    access->address = with_rank_tag(access->address, 0);
}

/* NULL, after a finding, if the access may not go ahead. */
static const Region *permit(Machine *m, const MemoryAccess *access) {
    const Instruction *in = access->in;
    uint32_t unwanted = in->opcode == PTX_LOAD ? 0 : FW_SIM_READ_ONLY;
    Space named = in->modifier[MOD_SPACE];
    if (access->address & ((in->copy_bytes ? in->copy_bytes : access->bytes) - 1)) {
        sim_note_access(m, FW_SIM_MISALIGNED, access, NULL);
        return NULL;
    }
    if (named && named != space_of(access->address)) {
        sim_note_access(m, FW_SIM_OUT_OF_BOUNDS, access, NULL);
        return NULL;
    }
    const Region **recent = &m->recent_region[in - m->kernel->code.items];
    if (*recent && region_holds(*recent, access->address, access->bytes)) return *recent;
    *recent = find_region(m, access, unwanted);
    if (!*recent)
        sim_note_access(m,
                        find_region(m, access, 0) ? FW_SIM_READ_ONLY_WRITE : FW_SIM_OUT_OF_BOUNDS,
                        access, NULL);
    return *recent;
}

static void track_writes(Machine *m, const MemoryAccess *access, ByteMask *written) {
    ByteMask bytes = byte_mask(access->address, access->bytes), missing = bytes & ~*written;
    bool reads = access->in->opcode == PTX_LOAD || access->in->opcode == PTX_ATOMIC;
    if (reads && missing && !find_region(m, access, FW_SIM_UNWRITTEN)) {
        MemoryAccess first = *access;
        first.address = first_byte(access->address, missing);
        sim_note_access(m, FW_SIM_UNWRITTEN_READ, &first, NULL);
    }
    if (writes_memory(access->in)) *written |= bytes;
}

static uint64_t shared_offset(const MemoryAccess *access) {
    return access->address - window_of(SPACE_SHARED);
}

static Cell *cell_of(Machine *m, const MemoryAccess *access) {
    return space_of(access->address) == SPACE_SHARED
               ? &access->owner->shared_cells[shared_offset(access) / GRANULE_BYTES]
               : shadow_at(&m->cx, &m->cells, access->address, sizeof(Cell));
}

static ByteMask *written_bytes(Machine *m, const MemoryAccess *access) {
    return space_of(access->address) == SPACE_SHARED
               ? &access->owner->shared_written[shared_offset(access) / GRANULE_BYTES]
               : shadow_at(&m->memory->cx, &m->memory->written, access->address, sizeof(ByteMask));
}

static bool may_race(const Machine *m, const Region *region) {
    return region->meets_writable && !m->options.no_race_detection;
}

/* For an access to global or shared memory, a granule at a time. */
static void track(Machine *m, MemoryAccess access, const Region *region) {
    uint64_t end = access.address + access.bytes;
    access.warp->last_access[access.lane] = access.in;
    if (access.owner != access.warp->block) sim_visit_block(m, &access);
    if (access.owner->mbarriers && access.in->opcode != PTX_MBARRIER &&
        space_of(access.address) == SPACE_SHARED)
        sim_check_mbarrier_bytes(m, &access);
    /* The elements of a strong vector are separate accesses. */
    if (is_strong(access.in)) access.bytes = ptx_bits(access.in->type) / 8;
    if (access.bytes > GRANULE_BYTES) access.bytes = GRANULE_BYTES;
    for (; access.address < end; access.address += access.bytes) {
        if (region->meets_unwritten) track_writes(m, &access, written_bytes(m, &access));
        if (may_race(m, region)) race_check(m, &access, cell_of(m, &access));
    }
}

uint8_t *sim_reach(Machine *m, MemoryAccess *access) {
    find_owner(m, access);
    const Region *region = permit(m, access);
    if (!region) return NULL;
    Space space = space_of(access->address);
    uint64_t offset = access->address - region->low;
    if (space == SPACE_LOCAL)
        return access->warp->local + access->lane * m->kernel->local_bytes + offset;
    if (space == SPACE_GLOBAL || space == SPACE_SHARED) track(m, *access, region);
    return space == SPACE_SHARED ? access->owner->shared + shared_offset(access)
                                 : region->host + offset;
}

void sim_complete_access(Machine *m, const MemoryAccess *access) {
    if (may_race(m, permit(m, access))) race_complete(m, access, cell_of(m, access));
}

/* The copies have constant sizes, so that each is one move. */
static uint64_t read_bits(const uint8_t *host, unsigned bytes) {
    uint64_t value = 0;
    switch (bytes) {
    case 1: memcpy(&value, host, 1); break;
    case 2: memcpy(&value, host, 2); break;
    case 4: memcpy(&value, host, 4); break;
    default: memcpy(&value, host, 8); break;
    }
    return value;
}

static void write_bits(Machine *m, Warp *warp, uint8_t *host, unsigned bytes, uint64_t value) {
    if (read_bits(host, bytes) == (value & low_mask(bytes * 8))) return;
    memcpy(host, &value, bytes);
    note_change(m, warp);
}

/* What the atomic makes of one element of its vector. */
static uint64_t atomic_result(const MemoryAccess *access, unsigned element, uint64_t old) {
    const Instruction *in = access->in;
    uint64_t operand = source_value(access->warp, in, element, access->lane);
    if (in->variant == ATOMIC_COMPARE_AND_SWAP)
        return old == extend(in->type, operand) ? source_value(access->warp, in, 1, access->lane)
                                                : old;
    /* Only the adder for global memory flushes subnormals. */
    return sim_combine(in, old, operand, space_of(access->address) == SPACE_GLOBAL);
}

static void run_atomic(Machine *m, const MemoryAccess *access, uint8_t *host) {
    const Instruction *in = access->in;
    unsigned bytes = ptx_bits(in->type) / 8;
    uint64_t old[MAX_OPERANDS] = {0};
    for (unsigned i = 0; host && i < vector_length(in); i++, host += bytes) {
        old[i] = read_bits(host, bytes);
        write_bits(m, access->warp, host, bytes, atomic_result(access, i, old[i]));
    }
    for (unsigned i = 0; i < in->result_count; i++)
        access->warp->registers.rows[in->results[i]][access->lane] = old[i];
}

/* Whether the lanes may have twins. Most stores rule that out, by addresses that rise. */
static bool may_have_twins(const Instruction *in, const uint64_t *base, Lanes lanes) {
    if (in->opcode != PTX_STORE || is_strong(in) || in->modifier[MOD_SPACE] == SPACE_LOCAL)
        return false;
    uint64_t previous = base[first_lane(lanes)] & in->base_mask;
    for (EACH_LANE(lane, lanes & (lanes - 1))) {
        if ((base[lane] & in->base_mask) <= previous) return true;
        previous = base[lane] & in->base_mask;
    }
    return false;
}

/* Those of `lanes` that agree with `lane` in the `bits` of a row. */
static Lanes agreeing(const uint64_t *row, uint64_t bits, unsigned lane, Lanes lanes) {
    for (EACH_LANE(other, lanes))
        if ((row[other] ^ row[lane]) & bits) lanes &= ~(1U << other);
    return lanes;
}

static Lanes twins_of(const Warp *warp, const Instruction *in, unsigned lane, Lanes lanes) {
    Lanes twins = agreeing(slot_row(warp->registers, in->base), in->base_mask, lane, lanes);
    for (unsigned i = 0; i < in->source_count; i++)
        twins = agreeing(slot_row(warp->registers, in->sources[i]), low_mask(ptx_bits(in->type)),
                         lane, twins);
    return twins & ~(1U << lane);
}

void sim_access_memory(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    size_t bytes = ptx_bits(in->type) / 8;
    unsigned count = vector_length(in);
    bool twinned = may_have_twins(in, slot_row(warp->registers, in->base), lanes);
    for (EACH_LANE(lane, lanes)) {
        uint64_t address = address_of(warp, in, lane);
        MemoryAccess access = {in,
                               warp,
                               lane,
                               address,
                               (unsigned)bytes * count,
                               twinned ? twins_of(warp, in, lane, lanes) : 0,
                               .owner = NULL};
        uint8_t *host = sim_reach(m, &access);
        if (in->opcode == PTX_ATOMIC) run_atomic(m, &access, host);
        for (unsigned i = 0; i < count && in->opcode == PTX_LOAD; i++)
            warp->registers.rows[in->results[i]][lane] =
                host ? extend(in->type, read_bits(host + i * bytes, (unsigned)bytes)) : 0;
        for (unsigned i = 0; i < count && in->opcode == PTX_STORE && host; i++)
            write_bits(m, warp, host + i * bytes, (unsigned)bytes, source_value(warp, in, i, lane));
        if (is_strong(in) && in->result_count > 0) {
            warp->polled = true;
            m->poller = site_of(warp, lane, in);
            m->polled_global |= space_of(address) == SPACE_GLOBAL;
        }
    }
}
