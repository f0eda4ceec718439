/* The streaming schedule, for inner, outer and full reductions of any length. A thread folds
 * several vectors at a time as they arrive. Where there are too few rows to fill the device, blocks
 * share them: each stores what it has, and the last to arrive folds all that in a fixed order. */
#include "passes/schedule/reduction.h"

enum {
    STREAM_BYTES = 64, /* that a thread loads at once */
    USUAL_TRIPS = 4,
    MOST_TRIPS = 16,
    SHARE_BYTES = 128,      /* of a thread's registers, for its shares of an outer fold */
    BUSY_THREADS = 4096,    /* in all, for each multiprocessor */
    OUTER_BYTES = 256,      /* side by side, where vectors are narrow */
    OUTER_VECTORS = 16,     /* side by side in a block */
    LIGHT_SHARE_BYTES = 64, /* with no more than these two, a thread needs at most 64 registers */
    LIGHT_STEPS = 512,
    STREAM_WAVES = 8, /* of blocks, where one wave would leave much of the device idle */
    MOST_SPLIT_TILES = COUNTER_WORDS - FIRST_FOLD_COUNTER,
    CPU_SHARE_BYTES = 768,
    CPU_OUTER_LANES = 64,
    CPU_BLOCK_ELEMENTS = 16 * 1024
};

static int share_bytes(const Part *part) {
    int bytes = 0;
    FOR_EACH (step, part->steps) {
        DType dtypes[SHARE_WORDS];
        int words = (*step)->kind == STEP_FOLD ? share_dtypes((*step)->node, true, dtypes) : 0;
        for (int i = 0; i < words; i++) bytes += dtype_bytes(dtypes[i]);
    }
    return bytes;
}

static void choose_vectors(Plan *plan, Part *part) {
    bool gpu = plan->target.gpu;
    int64_t steps = iteration_steps(part);
    int lanes = part->folding->outer && !gpu ? CPU_OUTER_LANES : full_lanes(plan, part), loaded = 0;
    while (part->folding->outer && lanes > 1 &&
           (lanes * share_bytes(part) > (gpu ? SHARE_BYTES : CPU_SHARE_BYTES) ||
            lanes * steps > MAX_VECTOR_STEPS))
        lanes /= 2;
    cut_runs(plan, part, lanes, true);
    lanes = part->schedule.lanes;
    FOR_EACH (step, part->steps) {
        if (reads_throughout(*step)) loaded += lanes * dtype_bytes((*step)->access->buffer->dtype);
    }
    int trips = gpu && loaded ? MOST_TRIPS : USUAL_TRIPS;
    while (gpu && trips > 1 && trips * loaded > STREAM_BYTES) trips /= 2;
    part->folding->stretches[STRETCH_VECTORS].trips = affordable_trips(part, trips);
}

/* Folding a team's shares is slow, so a thread has several rounds of trips, and more where there
 * are rows enough to fill the device that way. */
static int choose_team(Plan *plan, const Part *part, Expr length, Expr across) {
    const Folding *folding = part->folding;
    const Stretch *vectors = &folding->stretches[STRETCH_VECTORS];
    int team = 1, side_by_side = 1, bytes = vectors->lanes * widest_element(part);
    int widest = bytes >= 8 ? OUTER_VECTORS : OUTER_BYTES / bytes;
    int64_t busy = (int64_t)plan->target.multiprocessors * BUSY_THREADS;
    if (!plan->target.gpu) return 1;
    while (folding->outer && side_by_side < widest && !size_at_most(plan, across, side_by_side))
        side_by_side *= 2;
    while (team * side_by_side < folding->threads) {
        bool fills =
            (folding->outer || team >= WARP_THREADS) && !size_at_most(plan, across, busy / team);
        if (size_at_most(plan, length, (int64_t)team * vectors->trips * (fills ? 8 : 2))) break;
        team *= 2;
    }
    return team;
}

static int resident_blocks(const Part *part) {
    const Stretch *vectors = &part->folding->stretches[STRETCH_VECTORS];
    int shares = share_bytes(part) * (part->folding->outer ? vectors->lanes : 1);
    return shares <= LIGHT_SHARE_BYTES &&
                   iteration_steps(part) * vectors->lanes * vectors->trips <= LIGHT_STEPS
               ? 2
               : 1;
}

/* NULL if a block has its rows to itself. */
static Expr choose_splits(Plan *plan, Part *part, Expr length) {
    Exprs *pool = plan->exprs;
    Folding *folding = part->folding;
    const Stretch *vectors = &folding->stretches[STRETCH_VECTORS];
    int64_t wave = (int64_t)plan->target.multiprocessors * resident_blocks(part);
    int64_t least = plan->target.gpu ? 2 * (int64_t)vectors->trips * part->schedule.team
                                     : CPU_BLOCK_ELEMENTS / vectors->lanes;
    if (size_at_most(plan, length, (folding->outer ? 4 : 2) * least) ||
        !size_at_most(plan, folding->tiles, MOST_SPLIT_TILES))
        return NULL;
    Expr most = expr_ceil_div(pool, length, least);
    folding->share = (int)least;
    if (!plan->target.gpu) return most;
    int64_t blocks = size_at_most(plan, folding->tiles, wave / 4) ? wave : wave * STREAM_WAVES;
    Expr one = expr_constant(pool, 1);
    Expr each = expr_div(pool, expr_constant(pool, blocks), expr_max(pool, folding->tiles, one));
    return expr_min(pool, most, expr_max(pool, each, one));
}

static void add_partials(Plan *plan, const Part *part) {
    Folding *folding = part->folding;
    folding->partials =
        context_alloc(plan->cx, (size_t)SHARE_WORDS * part->steps.count, sizeof(void *));
    FOR_EACH (entry, part->steps) {
        const Step *step = *entry;
        DType dtypes[SHARE_WORDS];
        int words = step->kind == STEP_FOLD ? share_dtypes(step->node, true, dtypes) : 0;
        for (int i = 0; i < words; i++) {
            const Node like = {.dtype = dtypes[i],
                               .shape = {2, {folding->splits, row_count(plan, part)}}};
            const char *name = context_format(plan->cx, "%s_%u_by_block%s", op_name(step->node->op),
                                              step->node->id, i ? "_2" : "");
            folding->partials[SHARE_WORDS * step->id + i] =
                add_buffer(plan, BUFFER_TEMPORARY, name, &like);
        }
    }
}

void schedule_streamed(Plan *plan, Part *part) {
    Exprs *pool = plan->exprs;
    Folding *folding = part->folding;
    folding->home = ROW_STREAMED;
    choose_vectors(plan, part);
    Expr vectors = stretch_total(plan, part, STRETCH_VECTORS);
    Expr length = folding->outer ? row_length(plan, part) : vectors;
    Expr across = folding->outer ? expr_add(pool, vectors, stretch_total(plan, part, STRETCH_ENDS))
                                 : row_count(plan, part);
    int team = part->schedule.team = choose_team(plan, part, length, across);
    folding->tiles = expr_ceil_div(pool, across, folding->threads / team);
    Expr splits = choose_splits(plan, part, length);
    if (splits) folding->splits = splits;
    if (splits) add_partials(plan, part);
    if (splits && plan->target.gpu) folding->resident = resident_blocks(part);
    part->schedule.blocks = expr_mul(pool, folding->tiles, folding->splits);
}
