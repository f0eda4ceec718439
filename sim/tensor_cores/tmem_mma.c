/* tcgen05.mma of 16-bit floats, which one thread issues. Its reads of shared memory and its
 * accesses to tensor memory are all one event. */
#include "sim/arithmetic/numbers.h"
#include "sim/tensor_cores/descriptor.h"
#include "sim/tensor_cores/matrix.h"
#include "sim/tensor_cores/tmem.h"

enum { MAX_COLUMNS = 256, A_COLUMNS = TILE_DEPTH / 2 };

typedef struct {
    Machine *m;
    Warp *warp;
    const Instruction *in;
    unsigned lane;
    Event event;
    unsigned rows, columns;
    PtxType factor_type, sum_type;
    bool negates, a_is_transposed, b_is_transposed;
} Mma;

/* A has M rows and B has N, as descriptor.h counts them. */
typedef struct {
    float at[TILE_DEPTH][MAX_COLUMNS];
} Factor;

static uint64_t operand(const Mma *mma, unsigned index) {
    return source_value(mma->warp, mma->in, index, mma->lane);
}

static Site site_of_mma(const Mma *mma) { return site_of(mma->warp, mma->lane, mma->in); }
static bool has_a_in_tmem(const Mma *mma) { return mma->in->variant; }

static bool keeps_d(const Mma *mma) {
    return (operand(mma, MMA_KEEPS_D) & 1) != mma->in->predicate_negated;
}

/* Returns NULL, or a phrase that says what is wrong. */
static const char *decode(Mma *mma, uint32_t bits) {
    const uint32_t reserved = 1U << 6 | 1U << 23 | 1U << 29, unused = 0xFU | 3U << 30;
    uint32_t d_type = bits >> 4 & 3, a_type = bits >> 7 & 7, b_type = bits >> 10 & 7;
    mma->sum_type = d_type ? PTX_F32 : PTX_F16;
    mma->factor_type = a_type ? PTX_BF16 : PTX_F16;
    mma->negates = (bits >> 13 ^ bits >> 14) & 1;
    mma->a_is_transposed = bits >> 15 & 1;
    mma->b_is_transposed = bits >> 16 & 1;
    mma->columns = (bits >> 17 & 63) * 8;
    mma->rows = (bits >> 24 & 31) * 16;
    if (bits & reserved) return "sets a reserved bit: 6, 23 or 29";
    if (bits & unused) return "asks for sparsity, saturation or a shift";
    if (d_type > 1 || a_type > d_type || a_type != b_type)
        return "must multiply f16 into f16 or f32, or bf16 into f32";
    if (mma->rows != 64 && mma->rows != 128)
        return context_format(&mma->m->cx, "has M = %u, and not 64 or 128", mma->rows);
    unsigned step = has_a_in_tmem(mma) && mma->rows == 128 ? 16 : 8;
    if (mma->columns == 0 || mma->columns > MAX_COLUMNS || mma->columns % step != 0)
        return context_format(&mma->m->cx, "has N = %u, and not a multiple of %u from %u to 256",
                              mma->columns, step, step);
    if (has_a_in_tmem(mma) && mma->a_is_transposed)
        return "makes A M-major, but in tensor memory it is K-major";
    return NULL;
}

static bool read_descriptor(Mma *mma) {
    uint32_t bits = (uint32_t)operand(mma, MMA_DESCRIPTOR);
    const char *problem = decode(mma, bits);
    if (problem)
        sim_note_problem(
            mma->m, FW_SIM_INVALID_DESCRIPTOR, site_of_mma(mma),
            context_format(&mma->m->cx, "the instruction descriptor, 0x%08x, %s", bits, problem));
    return !problem;
}

/* The 8 by 8 elements from (row, k) on. */
static void read_core(const Mma *mma, const SharedMatrix *matrix, unsigned row, unsigned k,
                      Factor *factor) {
    Fragment core = {0};
    for (unsigned i = 0; i < 8; i++) {
        uint64_t address = window_of(SPACE_SHARED) + descriptor_granule(matrix, row, k, i);
        MemoryAccess access = {mma->in + MATRIX_SIDE, mma->warp,          mma->lane, address,
                               GRANULE_BYTES,         .event = mma->event};
        const uint8_t *host = sim_reach(mma->m, &access);
        if (host) memcpy(core.at[i], host, GRANULE_BYTES);
    }
    if (!matrix->mn_major) core = fragment_transposed(&core);
    for (unsigned i = 0; i < 8; i++)
        matrix_widen(mma->factor_type, core.at[i], 8, &factor->at[k + i][row]);
}

/* `index` is MMA_A or MMA_B. */
static bool read_shared(const Mma *mma, unsigned index, Factor *factor) {
    bool is_a = index == MMA_A;
    unsigned rows = is_a ? mma->rows : mma->columns;
    SharedMatrix matrix;
    const char *problem = descriptor_decode_tcgen05(
        operand(mma, index), is_a ? mma->a_is_transposed : mma->b_is_transposed, rows, &matrix);
    if (problem) {
        sim_note_problem(mma->m, FW_SIM_INVALID_DESCRIPTOR, site_of_mma(mma),
                         context_format(&mma->m->cx, "the descriptor of %c, 0x%016llx, %s",
                                        is_a ? 'A' : 'B', (unsigned long long)operand(mma, index),
                                        problem));
        return false;
    }
    for (unsigned row = 0; row < rows; row += 8)
        for (unsigned k = 0; k < TILE_DEPTH; k += 8) read_core(mma, &matrix, row, k, factor);
    return true;
}

/* The lane of a row of A or D. With M = 64, each quarter of the lanes has 16 rows. */
static unsigned lane_of_row(const Mma *mma, uint32_t address, unsigned row) {
    return mma->rows == TMEM_LANES
               ? row
               : tmem_lane(address) + row / BAND_LANES * WARP_SIZE + row % BAND_LANES;
}

static bool has_valid_lanes(const Mma *mma, uint32_t d, uint32_t a) {
    Context *cx = &mma->m->cx;
    const char *problem = NULL;
    if (tmem_lane(d) != 0 && (mma->rows == TMEM_LANES || tmem_lane(d) != BAND_LANES))
        problem =
            context_format(cx, "D starts at lane %u, but with M = %u it must start at lane %s",
                           tmem_lane(d), mma->rows, mma->rows == TMEM_LANES ? "0" : "0 or 16");
    else if (has_a_in_tmem(mma) && tmem_lane(a) != tmem_lane(d))
        problem =
            context_format(cx, "A starts at lane %u, but D at lane %u", tmem_lane(a), tmem_lane(d));
    if (problem) sim_note_problem(mma->m, FW_SIM_TMEM_WRONG_LANES, site_of_mma(mma), problem);
    return !problem;
}

/* Leaves out the lanes that the mask disables. Their rows of A change nothing either. */
static TmemAccess access_of(const Mma *mma, UseKind kind, uint32_t address, unsigned columns) {
    TmemAccess access = {{.site = site_of_mma(mma), .kind = kind, .event = mma->event},
                         mma->warp,
                         1U << mma->lane,
                         .area = {.column = tmem_column(address), .column_count = columns},
                         .reads = true};
    for (unsigned row = 0; row < mma->rows; row += BAND_LANES) {
        unsigned lane = lane_of_row(mma, address, row);
        uint64_t disabled = operand(mma, MMA_MASK + lane / WARP_SIZE) >> lane % WARP_SIZE;
        access.area.lanes[lane / BAND_LANES] = (BandMask)~disabled;
    }
    return access;
}

/* A cell holds two neighbours along K, the first in its low half. */
static bool read_tmem(const Mma *mma, uint32_t address, Factor *a) {
    TmemAccess access = access_of(mma, USE_FACTOR, address, A_COLUMNS);
    if (!tmem_reach(mma->m, &access)) return false;
    for (unsigned k = 0; k < TILE_DEPTH; k++) {
        const uint32_t *cells = mma->warp->block->tmem->cells[tmem_column(address) + k / 2];
        uint16_t halves[TMEM_LANES];
        for (unsigned row = 0; row < mma->rows; row++)
            halves[row] = (uint16_t)(cells[lane_of_row(mma, address, row)] >> k % 2 * 16);
        matrix_widen(mma->factor_type, halves, mma->rows, a->at[k]);
    }
    return true;
}

/* One column of a band's rows. It sums in f32, in order, and has a fixed length to be vectorized.
 */
static inline void multiply_band(const Factor *a, unsigned row, const Factor *b, unsigned column,
                                 float sums[restrict BAND_LANES]) {
    for (int i = 0; i < BAND_LANES; i++) sums[i] = 0;
    for (int k = 0; k < TILE_DEPTH; k++)
#pragma GCC unroll 16
        for (size_t i = 0; i < BAND_LANES; i++) sums[i] += a->at[k][row + i] * b->at[k][column];
}

static void multiply(const Mma *mma, const Factor *a, const Factor *b, uint32_t address,
                     const Area *area) {
    bool keeps = keeps_d(mma), narrow = mma->sum_type == PTX_F16;
    float sign = mma->negates ? -1 : 1, scale = ldexpf(1, -(int)operand(mma, MMA_SCALE_D));
    for (unsigned row = 0; row < mma->rows; row += BAND_LANES) {
        unsigned lane = lane_of_row(mma, address, row);
        for (unsigned column = 0; column < mma->columns; column++) {
            uint32_t *cells = &mma->warp->block->tmem->cells[area->column + column][lane];
            float sums[BAND_LANES];
            multiply_band(a, row, b, column, sums);
            for (EACH_LANE(i, area->lanes[lane / BAND_LANES])) {
                float old = narrow ? f16_to_float((uint16_t)cells[i]) : float_of(cells[i]);
                float sum = sign * sums[i] + (keeps ? old * scale : 0);
                cells[i] = narrow ? narrow_cell(f16_from_double(sum)) : float_bits(sum);
            }
        }
    }
}

static void start(Mma *mma) {
    uint32_t d_address = tmem_address(mma->warp, mma->in, mma->lane);
    uint32_t a_address = tmem_address(mma->warp, mma->in + MATRIX_SIDE, mma->lane);
    Factor a, b;
    if (!read_descriptor(mma) || !has_valid_lanes(mma, d_address, a_address) ||
        !read_shared(mma, MMA_B, &b) ||
        !(has_a_in_tmem(mma) ? read_tmem(mma, a_address, &a) : read_shared(mma, MMA_A, &a)))
        return;
    TmemAccess d = access_of(mma, USE_ACCUMULATOR, d_address, mma->columns);
    d.use.pipeline = (uint64_t)d_address << 32 | mma->rows << 16 | mma->columns;
    d.reads = keeps_d(mma);
    d.narrow = mma->sum_type == PTX_F16;
    if (tmem_reach(mma->m, &d)) multiply(mma, &a, &b, d_address, &d.area);
}

void tmem_start_mmas(Machine *m, Warp *warp, const Instruction *in, Lanes lanes) {
    for (EACH_LANE(lane, lanes))
        start(&(Mma){m, warp, in, lane, .event = tmem_issue(m, warp, lane)});
}
