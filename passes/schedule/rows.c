/* The row schedule. A row is loaded once, and stays on the chip while it is folded and used: in the
 * registers of a team, else in the shared memory of a block, else in that of a cluster. On a CPU a
 * long row is read again, from the cache. */
#include "passes/schedule/reduction.h"

enum {
    ROW_ELEMENTS = 32,    /* in the registers of a thread */
    NARROW_ELEMENTS = 16, /* likewise, where they take more loads or more bytes */
    ROW_THREADS = 128,    /* in a block, unless one row needs more */
    MOST_ROW_ELEMENTS = 16384,
    NARROWEST_TEAM = 8, /* for a row with as many vectors, so that a load takes whole lines */
    SHARED_THREADS = 256,
    BLOCK_BYTES = 64 * 1024, /* of a row, past which a cluster shares it */
    SPARE_BYTES = 4096,      /* of shared memory, for the folds themselves */
    MANY_REDUCTIONS = 16,
    CPU_HELD_TRIPS = 8,
    CPU_TRIPS = 4,
    CPU_ROW_ELEMENTS = 512 * 1024,
    CPU_SERIAL_ELEMENTS = 64 * 1024, /* a longer row needs others beside it, for the threads */
    CPU_FEWEST_ROWS = 8
};

/* The trips in which `team` threads cover a stretch, or more than `most`. Past 8 it is rounded up
 * by less than a quarter, so that lengths that are alike share their code. */
static int count_trips(Plan *plan, const Part *part, int stretch, int team, int most) {
    Expr total = stretch_total(plan, part, stretch);
    int trips = 0;
    while (trips <= most && !size_at_most(plan, total, (int64_t)trips * team))
        trips += trips < 8 ? 1 : 1 << (29 - __builtin_clz((unsigned)trips));
    return trips;
}

void give_rows_to_teams(Plan *plan, Part *part) {
    Folding *folding = part->folding;
    folding->tiles =
        expr_ceil_div(plan->exprs, row_count(plan, part), folding->threads / part->schedule.team);
    part->schedule.blocks = expr_mul(plan->exprs, folding->tiles, folding->splits);
}

bool hold_in_registers(Plan *plan, Part *part, int usual, int threads, bool leads) {
    Folding *folding = part->folding;
    Stretch *vectors = &folding->stretches[STRETCH_VECTORS], *ends = vectors + 1;
    int64_t steps = iteration_steps(part);
    if (!size_at_most(plan, row_length(plan, part), MOST_ROW_ELEMENTS)) return false;
    cut_runs(plan, part, full_lanes(plan, part), leads);
    int team = 1, most = CPU_HELD_TRIPS;
    if (plan->target.gpu) {
        Expr total = stretch_total(plan, part, STRETCH_VECTORS);
        int elements = vectors->lanes < 8 && usual > NARROW_ELEMENTS ? NARROW_ELEMENTS : usual;
        int trips = affordable_trips(part, elements / vectors->lanes);
        while (team < GPU_THREADS &&
               !size_at_most(plan, total, (int64_t)team * (team < NARROWEST_TEAM ? 1 : trips)))
            team *= 2;
        most = 2 * usual / vectors->lanes;
        if (plan->options.remedy == REMEDY_COOPERATIVE) threads = GPU_THREADS;
        folding->threads = team > threads ? team : threads;
    }
    vectors->trips = count_trips(plan, part, STRETCH_VECTORS, team, most);
    ends->trips = count_trips(plan, part, STRETCH_ENDS, team, most);
    if (vectors->trips > most || ends->trips > most ||
        steps * (vectors->trips * vectors->lanes + ends->trips) > MAX_VECTOR_STEPS)
        return false;
    folding->home = ROW_IN_REGISTERS;
    part->schedule.team = team;
    give_rows_to_teams(plan, part);
    return true;
}

static bool hold_in_shared(Plan *plan, Part *part) {
    Folding *folding = part->folding;
    Expr length = row_length(plan, part);
    int64_t bytes = 0, room = plan->target.shared_bytes - SPARE_BYTES;
    FOR_EACH (step, part->steps) {
        if (reads_throughout(*step)) bytes += dtype_bytes((*step)->access->buffer->dtype);
    }
    int64_t weight = bytes < 2 ? 2 : bytes;
    if (plan->options.remedy == REMEDY_COOPERATIVE ||
        !size_at_most(plan, length, room * plan->target.cluster / weight))
        return false;
    int cluster = 1;
    while (cluster < plan->target.cluster &&
           !size_at_most(plan, length, (int64_t)cluster * BLOCK_BYTES / weight))
        cluster *= 2;
    /* Few rows would have a launch to themselves, and streamed they share it with the others. */
    if (plan->reductions > MANY_REDUCTIONS &&
        size_at_most(plan, row_count(plan, part), plan->target.multiprocessors / 2 / cluster))
        return false;
    bool is_large = !size_at_most(plan, length, (int64_t)cluster * BLOCK_BYTES / weight);
    int threads = part->schedule.team = folding->threads = is_large ? GPU_THREADS : SHARED_THREADS;
    cut_runs(plan, part, full_lanes(plan, part), true);
    int64_t used = 0;
    for (int i = 0; i < STRETCH_COUNT; i++) {
        Stretch *stretch = &folding->stretches[i];
        int64_t trip_bytes = weight * threads * stretch->lanes;
        stretch->held = count_trips(plan, part, i, threads * cluster, (int)(room / trip_bytes));
        used += stretch->held * trip_bytes;
    }
    if (used > room) return false;
    folding->home = ROW_IN_SHARED;
    folding->splits = expr_constant(plan->exprs, cluster);
    give_rows_to_teams(plan, part);
    return true;
}

static bool hold_in_cache(Plan *plan, Part *part) {
    Expr length = row_length(plan, part);
    if (!size_at_most(plan, length, CPU_SERIAL_ELEMENTS) &&
        (!size_at_most(plan, length, CPU_ROW_ELEMENTS) ||
         size_at_most(plan, row_count(plan, part), CPU_FEWEST_ROWS - 1)))
        return false;
    cut_runs(plan, part, full_lanes(plan, part), false);
    part->folding->stretches[STRETCH_VECTORS].trips = affordable_trips(part, CPU_TRIPS);
    part->folding->home = ROW_IN_CACHE;
    give_rows_to_teams(plan, part);
    return true;
}

bool schedule_rows(Plan *plan, Part *part, bool in_registers) {
    if (hold_in_registers(plan, part, ROW_ELEMENTS, ROW_THREADS, true)) return true;
    if (in_registers) return false;
    return plan->target.gpu ? hold_in_shared(plan, part) : hold_in_cache(plan, part);
}
