#include "kernels/attention.h"

#include "ir/build.h"
#include "kernels/blackwell.h"
#include "kernels/launch.h"

#include <math.h>

enum { BATCH, HEAD, POSITION, COLUMN }; /* axes */
enum { LENGTHS = ATTENTION_V + 1 };     /* the operand */

enum {
    MOST_ROWS = 1 << 30, /* of queries in all, and of keys; the kernels count them in ints */
    DECODE_QUERIES = 16,
    /* A split has at least so many keys for each row, and so its sums take 0.8% of their bytes. */
    SPLIT_KEYS_PER_ROW = 128,
    SPLIT_KEYS = 256,
    SECTION_BYTES = 16 << 20 /* of keys and values, which stay in L2 together */
};

static Expr extent(const Use *use, int operand, int axis) {
    return use->node->operands[operand]->shape.extents[axis];
}

static Expr constant(const Use *use, int64_t value) { return expr_constant(use_pool(use), value); }

/* 0 unless the kernels have it. */
static int head_size(Use *use) {
    for (int size = 64; size <= 256; size *= 2)
        if (size_within(use, extent(use, ATTENTION_Q, COLUMN), size, size))
            return size_within(use, extent(use, ATTENTION_V, COLUMN), size, size) ? size : 0;
    return 0;
}

static double scale(Use *use) {
    const Attributes *given = &use->node->attributes;
    return given->has_scale ? given->scale : 1 / sqrt(head_size(use));
}

static Expr group(const Use *use) {
    return attention_group(use_pool(use), extent(use, ATTENTION_Q, HEAD),
                           extent(use, ATTENTION_K, HEAD));
}

/* Of the result, along its first axes. */
static Expr rows(const Use *use, int axes) {
    return shape_count(use_pool(use), &use->node->shape, all_axes(axes));
}

static Expr rows_per_key_head(const Use *use) {
    return expr_mul(use_pool(use), group(use), extent(use, ATTENTION_Q, POSITION));
}

/* The kernels find a row's top before they scale it, so the scale must be positive. */
bool attention_fits(Use *use) {
    return dtype_is(use->node->dtype, CLASS_HALF) && !attention_mask(use->node) &&
           head_size(use) > 0 && scale(use) > 1e-20 && scale(use) < 1e20 &&
           size_within(use, rows(use, COLUMN), 1, MOST_ROWS) &&
           size_within(use, extent(use, ATTENTION_K, POSITION), 1, MOST_ROWS);
}

/* The start of a kernel's call, up to its Problem. `more` continues its template's arguments. */
static Text begin_call(Use *use, const char *function, const char *more) {
    static const char *const causal[CAUSAL_COUNT] = {"NONE", "TOP_LEFT", "BOTTOM_RIGHT"};
    const Strided *lengths = &use->operands[LENGTHS];
    Text call = {.cx = use_context(use)};
    if (use->tmem) tmem_print_struct(&call, use->tmem);
    text_printf(&call, "fw::%s<fw::%s, %d%s>(\n        fw::Problem<fw::%s, %s>{", function,
                use->node->dtype == DTYPE_F16 ? "F16" : "BF16", head_size(use), more,
                causal[use->node->attributes.causal],
                lengths->present ? dtype_name(lengths->dtype) : "void");
    const char *const labels[] = {"heads", "group", "queries", "keys"};
    const Expr sizes[] = {extent(use, ATTENTION_Q, HEAD), group(use),
                          extent(use, ATTENTION_Q, POSITION), extent(use, ATTENTION_K, POSITION)};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        text_printf(&call, "%s, ", pass_size(use, sizes[i], DTYPE_I32, labels[i]));
    text_add(&call, "float(");
    text_double(&call, scale(use) * M_LOG2E, false);
    text_printf(&call, "),\n            {%s}", pass_strided(use, &use->results[0], COLUMN, "out"));
    text_printf(&call, ", {%s}", pass_strided(use, &use->results[1], COLUMN, "lse"));
    text_printf(&call, ", %s},\n        ", pass_strided(use, lengths, 1, "lengths"));
    return call;
}

static const char *const operand_labels[] = {"q", "k", "v"};

/* The kernels that use TMA */

/* Under a causal mask a section needs many tiles, so that its short ones even out its long ones. */
static Expr heads_per_section(Use *use) {
    Exprs *pool = use_pool(use);
    if (use->node->attributes.causal == CAUSAL_NONE) return group(use);
    Expr keys = expr_max(pool, extent(use, ATTENTION_K, POSITION), constant(use, 1));
    Expr fit =
        expr_div(pool, constant(use, SECTION_BYTES), expr_scale(pool, keys, 4L * head_size(use)));
    return expr_min(pool, expr_mul(pool, group(use), expr_max(pool, fit, constant(use, 1))),
                    rows(use, POSITION));
}

static Expr tiles_per_head(const Use *use, int queries) {
    return expr_ceil_div(use_pool(use), extent(use, ATTENTION_Q, POSITION), queries);
}

static Expr tile_count(const Use *use, int queries) {
    return expr_mul(use_pool(use), rows(use, POSITION), tiles_per_head(use, queries));
}

static void pass_tiling(Use *use, Text *call, int queries) {
    text_printf(call, "{%s, ", pass_size(use, tile_count(use, queries), DTYPE_I32, "tiles"));
    text_printf(call, "%s, ", pass_size(use, tiles_per_head(use, queries), DTYPE_I32, "per_head"));
    text_printf(call, "%s}", pass_size(use, heads_per_section(use), DTYPE_I32, "section"));
}

/* These end the call. */
static const char *with_maps(Use *use, Text *call, int queries, int keys) {
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        text_printf(call, ", %s",
                    pass_slabs(use, &use->operands[i], i == ATTENTION_Q ? queries : keys,
                               head_size(use) / 64, operand_labels[i]));
    text_add(call, ");");
    return text_string(call);
}

/* The registers hold a third consumer where heads are small, and fewer scores where they are large.
 */
void attention_launch_hopper(Use *use) {
    enum { BARRIER_BYTES = 256 };
    int d = head_size(use), consumers = d == 64 ? 3 : 2, queries = 64 * consumers;
    int block = d == 256 ? 80 : 128, stages = d == 256 ? 2 : 3;
    KirKernel *kernel = add_launch(use, tile_count(use, queries), 128 * (consumers + 1),
                                   2 * d * (queries + 2 * stages * block) + BARRIER_BYTES);
    kernel->resident = 1;
    kernel->elastic = true;
    Text call =
        begin_call(use, "attention_hopper",
                   context_format(use_context(use), ", %d, %d, %d", consumers, block, stages));
    pass_tiling(use, &call, queries);
    text_printf(&call, ", %s", pass_counter(use));
    kernel->call = with_maps(use, &call, queries, block);
}

enum { TMEM_TILES = 2 };

bool attention_fits_tmem(Use *use) {
    return use->target->tmem_trusted && attention_fits(use) && head_size(use) <= 128;
}

void attention_declare(Use *use, Tmem *tmem) {
    declare_two_products(use_context(use), tmem, use->node->dtype, TMEM_TILES, head_size(use),
                         head_size(use), true);
}

void attention_launch_tmem(Use *use) {
    int queries = TMEM_TILES * TMEM_LANES;
    KirKernel *kernel = add_tmem_launch(use, tile_count(use, queries), queries + 128);
    Text call = begin_call(use, "attention_tmem", "");
    text_add(&call, "Plan(), ");
    pass_tiling(use, &call, queries);
    kernel->call = with_maps(use, &call, TMEM_LANES, TWO_PRODUCTS_BLOCK);
}

/* attention_mma.cu */

bool attention_is_decode(Use *use) {
    return attention_fits(use) &&
           size_within(use, extent(use, ATTENTION_Q, POSITION), 1, DECODE_QUERIES);
}

static Expr split_keys(const Use *use) {
    Exprs *pool = use_pool(use);
    return expr_max(pool, expr_scale(pool, rows_per_key_head(use), SPLIT_KEYS_PER_ROW),
                    constant(use, SPLIT_KEYS));
}

static Expr most_splits(const Use *use) {
    return expr_div(use_pool(use), extent(use, ATTENTION_K, POSITION), split_keys(use));
}

Expr attention_decode_workspace(Use *use) {
    Exprs *pool = use_pool(use);
    if (use->node->attributes.causal == CAUSAL_TOP_LEFT || size_within(use, most_splits(use), 0, 1))
        return NULL;
    return expr_scale(pool, expr_mul(pool, rows(use, COLUMN), most_splits(use)),
                      head_size(use) + 2);
}

static void pass_splitting(Use *use, Text *call) {
    if (!use->workspace.present) {
        text_add(call, "{1, 1, nullptr}");
        return;
    }
    text_printf(call, "{%s, ", pass_size(use, most_splits(use), DTYPE_I32, "splits"));
    text_printf(call, "%s, ", pass_size(use, split_keys(use), DTYPE_I32, "split_keys"));
    text_printf(call, "%s}", pass_address(use, &use->workspace, "partials"));
}

static void launch_merge(Use *use) {
    KirKernel *kernel = add_launch(use, rows(use, COLUMN), head_size(use) / 2, 0);
    Text call = begin_call(use, "attention_merge", "");
    pass_splitting(use, &call);
    text_add(&call, ");");
    kernel->call = text_string(&call);
}

/* Each shape takes at most 96 KiB of shared memory, which every GPU has. */
void attention_launch_mma(Use *use) {
    Exprs *pool = use_pool(use);
    int d = head_size(use), row_warps = 4, key_warps = 1, block = d == 256 ? 32 : 64, stages = 2;
    if (size_within(use, rows_per_key_head(use), 1, 32)) {
        row_warps = 1;
        key_warps = d == 256 ? 2 : 4;
        block = d == 64 ? 32 : 16;
        stages = 3;
    }
    Expr blocks = expr_mul(
        pool, expr_mul(pool, extent(use, ATTENTION_K, BATCH), extent(use, ATTENTION_K, HEAD)),
        expr_ceil_div(pool, rows_per_key_head(use), (int64_t)16 * row_warps));
    if (use->workspace.present) blocks = expr_mul(pool, blocks, most_splits(use));
    KirKernel *kernel =
        add_launch(use, blocks, 32 * row_warps * key_warps, 4 * d * stages * key_warps * block);
    Text call = begin_call(
        use, "attention_mma",
        context_format(use_context(use), ", %d, %d, %d, %d", row_warps, key_warps, block, stages));
    pass_splitting(use, &call);
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        text_printf(&call, ", {%s}",
                    pass_strided(use, &use->operands[i], COLUMN, operand_labels[i]));
    text_add(&call, ");");
    kernel->call = text_string(&call);
    if (use->workspace.present) launch_merge(use);
}
