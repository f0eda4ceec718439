#include "kernels/blackwell.h"

#include "kernels/launch.h"

enum { MOST_SIZE = 1 << 30, WORKSHOP_BYTES = 256, SERVING_THREADS = 64 };

static const TileLayout along_depth = {.major = MAJOR_K, .pitch = SLAB_PITCH},
                        across_depth = {.major = MAJOR_MN, .pitch = SLAB_PITCH},
                        in_pairs = {.packed = true};

/* Counted from the last: 0 for the columns, and 1 for the rows. */
static Expr extent(const Use *use, int operand, int axis) {
    const Shape *shape = &use->node->operands[operand]->shape;
    return shape->extents[shape->rank - 1 - axis];
}

/* TMA needs an element, and the kernels count in ints. */
static bool sizes_fit(Use *use) {
    for (uint32_t i = 0; i < use->node->operand_count; i++)
        for (int axis = 0; axis < use->node->shape.rank; axis++)
            if (!size_within(use, extent(use, (int)i, axis), 1, MOST_SIZE)) return false;
    return true;
}

/* Of the result. */
static Expr tile_count(const Use *use, int width) {
    Exprs *pool = use_pool(use);
    const Shape *shape = &use->node->shape;
    Expr tiles = expr_mul(pool, expr_ceil_div(pool, shape->extents[shape->rank - 2], TMEM_LANES),
                          expr_ceil_div(pool, shape->extents[shape->rank - 1], width));
    return expr_mul(pool, tiles, shape_count(pool, shape, all_axes(shape->rank - 2)));
}

KirKernel *add_tmem_launch(Use *use, Expr blocks, int threads) {
    KirKernel *kernel = add_launch(use, blocks, threads, use->tmem->shared_bytes + WORKSHOP_BYTES);
    kernel->resident = 1;
    return kernel;
}

static Text begin_call(Use *use, const char *function) {
    Text call = {.cx = use_context(use)};
    tmem_print_struct(&call, use->tmem);
    text_printf(&call, "fw::%s(Plan(),\n        ", function);
    return call;
}

/* The heads, these sizes, and the result. */
static void pass_product(Use *use, Text *call, const Expr *sizes, int count) {
    const Strided out = with_four_axes(use, &use->results[0]);
    text_printf(call, "%s, ", pass_size(use, out.shape.extents[1], DTYPE_I32, "heads"));
    for (int i = 0; i < count; i++)
        text_printf(call, "%s, ", pass_size(use, sizes[i], DTYPE_I32, "size"));
    text_printf(call, "{%s}", pass_strided(use, &out, 3, "out"));
}

/* tmem_probe.cu */

enum { PROBE_PARTS = 3 };

/* Any more columns than there are is for the planner to refuse. */
bool probe_fits(Use *use) { return !size_within(use, extent(use, 0, 0), 0, 0); }

/* The parts are in the proportions of attention's scores, weights and sums. */
void probe_declare(Use *use, Tmem *tmem) {
    Context *cx = use_context(use);
    int64_t size = fix_size(use, extent(use, 0, 0));
    int all = size < MOST_SIZE ? (int)size : MOST_SIZE, fifth = all / 5;
    if (fifth >= 4) fifth -= fifth % 4; /* so that alignment leaves no gap */
    const int columns[PROBE_PARTS] = {2 * fifth, fifth, all - 3 * fifth};
    uint32_t stores = 0;
    for (int i = 0; i < PROBE_PARTS; i++) {
        const Region *part = tmem_add_region(
            cx, tmem, (Region){"part", DTYPE_F32, TMEM_LANES, .columns = columns[i]});
        stores |= tmem_add_step(cx, tmem, (TmemStep){"store", TMEM_STORE, .region = part});
    }
    for (int i = 0; i < PROBE_PARTS; i++)
        tmem_add_step(cx, tmem,
                      (TmemStep){"load", TMEM_LOAD, tmem->regions.items[i], .awaits = stores});
}

void probe_launch(Use *use) {
    KirKernel *kernel = add_tmem_launch(use, expr_constant(use_pool(use), 1), TMEM_LANES);
    Text call = begin_call(use, "tmem_probe");
    text_printf(&call, "%s, ", pass_strided(use, &use->operands[0], 2, "x"));
    text_printf(&call, "%s);", pass_strided(use, &use->results[0], 2, "out"));
    kernel->call = text_string(&call);
}

/* tmem_matmul.cu */

enum { MATMUL_STAGES = 4, MATMUL_DEPTH = 64 };

static int matmul_width(Use *use) {
    int64_t width = ask_power_of_two(use->signature, extent(use, 1, 0), 64, 256);
    return width ? (int)width : 256;
}

bool matmul_fits(Use *use) {
    return sizes_fit(use) && size_within(use, tile_count(use, matmul_width(use)), 1, MOST_SIZE);
}

void matmul_declare(Use *use, Tmem *tmem) {
    Context *cx = use_context(use);
    DType dtype = use->node->operands[0]->dtype;
    int width = matmul_width(use);
    const Region *a = tmem_add_region(
        cx, tmem,
        (Region){"a", dtype, TMEM_LANES, MATMUL_DEPTH, along_depth, .stages = MATMUL_STAGES});
    const Region *b = tmem_add_region(
        cx, tmem, (Region){"b", dtype, MATMUL_DEPTH, width, across_depth, .stages = MATMUL_STAGES});
    const Region *sums =
        tmem_add_region(cx, tmem, (Region){"sums", DTYPE_F32, TMEM_LANES, width, .carried = true});
    uint32_t multiply =
        tmem_add_step(cx, tmem,
                      (TmemStep){"multiply", TMEM_PRODUCT, sums, .a = {a, .layout = along_depth},
                                 .b = {b, .layout = across_depth}});
    tmem_add_step(cx, tmem,
                  (TmemStep){"finish", TMEM_LOAD, sums, .awaits = multiply, .last = true});
    tmem->repeats = true;
}

void matmul_launch(Use *use) {
    KirKernel *kernel =
        add_tmem_launch(use, tile_count(use, matmul_width(use)), TMEM_LANES + SERVING_THREADS);
    Text call = begin_call(use, context_format(use_context(use), "tmem_matmul<%d>", MATMUL_STAGES));
    pass_product(use, &call, (Expr[]){extent(use, 0, 1), extent(use, 1, 0), extent(use, 0, 0)}, 3);
    text_printf(&call, ", %s", pass_slabs(use, &use->operands[0], TMEM_LANES, 1, "a"));
    text_printf(&call, ", %s);", pass_slabs(use, &use->operands[1], MATMUL_DEPTH, 1, "b"));
    kernel->call = text_string(&call);
}

/* two_products.cuh */

enum { BLOCK = TWO_PRODUCTS_BLOCK, RING_STAGES = 2 };

/* Each kind of step comes once for each tile, in this order. */
enum { SCORE, TAKE_SCORES, RESCALE, GIVE_WEIGHTS, SUM, FINISH, STEP_KINDS };

void declare_two_products(Context *cx, Tmem *tmem, DType dtype, int tiles, int depth, int width,
                          bool rescales) {
    const Region *q = tmem_add_region(
        cx, tmem, (Region){"q", dtype, TMEM_LANES, depth, along_depth, .stages = tiles});
    const Region *k = tmem_add_region(
        cx, tmem, (Region){"k", dtype, BLOCK, depth, along_depth, .stages = RING_STAGES});
    const Region *v = tmem_add_region(
        cx, tmem, (Region){"v", dtype, BLOCK, width, across_depth, .stages = RING_STAGES});
    const Region kinds[] = {{"scores", DTYPE_F32, TMEM_LANES, .columns = BLOCK},
                            {"weights", dtype, TMEM_LANES, BLOCK, .layout = in_pairs},
                            {"sums", DTYPE_F32, TMEM_LANES, width, .carried = true}};
    uint32_t first = tmem->regions.count, bits[STEP_KINDS] = {0}, count = 0;
    for (size_t kind = 0; kind < COUNT_OF(kinds); kind++)
        for (int tile = 0; tile < tiles; tile++) tmem_add_region(cx, tmem, kinds[kind]);
    for (int kind = 0; kind < STEP_KINDS; kind++) {
        if (kind == RESCALE && !rescales) continue;
        bits[kind] = tmem_later_step(tmem, count);
        count += (uint32_t)tiles;
    }
    for (int kind = 0; kind < STEP_KINDS; kind++) {
        for (int t = 0; bits[kind] && t < tiles; t++) {
            Region *const *own = tmem->regions.items + first + t;
            const Region *scores = own[0], *weights = own[tiles], *sums = own[tiles + tiles];
            const TmemStep steps[STEP_KINDS] = {
                {"score", TMEM_PRODUCT, scores, .a = {q, .layout = along_depth},
                 .b = {k, .layout = along_depth},
                 .awaits = t > 0 ? bits[TAKE_SCORES] << (t - 1) : 0,
                 .awaits_earlier = t == 0 ? bits[TAKE_SCORES] << (tiles - 1) : 0},
                {"take_scores", TMEM_LOAD, scores, .awaits = bits[SCORE] << t},
                {"rescale", TMEM_STORE, sums, .awaits_earlier = bits[SUM] << t},
                {"give_weights", TMEM_STORE, weights, .awaits = bits[TAKE_SCORES] << t,
                 .awaits_earlier = bits[SUM] << t},
                {"sum", TMEM_PRODUCT, sums, .a = {weights, .layout = in_pairs},
                 .b = {v, .layout = across_depth},
                 .awaits = (bits[RESCALE] | bits[GIVE_WEIGHTS]) << t},
                {"finish", TMEM_LOAD, sums, .awaits = bits[SUM] << t, .last = true}};
            tmem_add_step(cx, tmem, steps[kind]);
        }
    }
    tmem->repeats = true;
}

/* tmem_chain.cu */

static int chain_columns(Use *use, int operand) {
    return size_within(use, extent(use, operand, 0), 64, 64)     ? 64
           : size_within(use, extent(use, operand, 0), 128, 128) ? 128
                                                                 : 0;
}

bool chain_fits(Use *use) {
    return chain_columns(use, 0) && chain_columns(use, 2) && sizes_fit(use) &&
           size_within(use, tile_count(use, chain_columns(use, 2)), 1, MOST_SIZE);
}

void chain_declare(Use *use, Tmem *tmem) {
    declare_two_products(use_context(use), tmem, use->node->operands[0]->dtype, 1,
                         chain_columns(use, 0), chain_columns(use, 2), false);
}

void chain_launch(Use *use) {
    static const char *const labels[] = {"q", "k", "v"};
    KirKernel *kernel =
        add_tmem_launch(use, tile_count(use, chain_columns(use, 2)), TMEM_LANES + SERVING_THREADS);
    Text call = begin_call(use, use->operands[0].dtype == DTYPE_F16 ? "tmem_chain<fw::F16>"
                                                                    : "tmem_chain<fw::BF16>");
    pass_product(use, &call, (Expr[]){extent(use, 0, 1), extent(use, 1, 1)}, 2);
    for (int i = 0; i < 3; i++)
        text_printf(
            &call, ", %s",
            pass_slabs(use, &use->operands[i], BLOCK, chain_columns(use, i) / 64, labels[i]));
    text_add(&call, ");");
    kernel->call = text_string(&call);
}
