/* The reduction schedule: a thread, a warp or a block folds each result. No result is shared
 * between blocks, so the order of the additions is fixed. */
#include "passes/schedule/schedule.h"

enum { THREAD_FOLDS = 16, WARP_FOLDS = 2048 }; /* elements, at most */

/* Whether neighbours in memory fold into one result, so that a team's loads are adjacent. */
static bool folds_innermost_axis(const Part *part) {
    for (int i = part->domain.rank - 1; i >= 0; i--) {
        int8_t axis = part->schedule.order[i];
        if (!extent_is_unit(part->domain.extents[axis])) return has_axis(folded_axes(part), axis);
    }
    return false;
}

static int choose_team(Plan *plan, const Part *part, int threads) {
    if (!plan->target.gpu || !folds_innermost_axis(part)) return 1;
    Expr folded = shape_count(plan->exprs, &part->domain, folded_axes(part));
    if (ask_at_most(&plan->signature, folded, expr_constant(plan->exprs, THREAD_FOLDS))) return 1;
    if (ask_at_most(&plan->signature, folded, expr_constant(plan->exprs, WARP_FOLDS)))
        return WARP_THREADS;
    return threads;
}

void schedule_reduction(Plan *plan, Part *part, int threads) {
    int team = part->schedule.team = choose_team(plan, part, threads);
    part->schedule.blocks = expr_ceil_div(plan->exprs, part_positions(plan, part), threads / team);
}
