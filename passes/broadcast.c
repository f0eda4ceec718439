/* Finds the axes of its domain that each access ignores: those that the operand lacks, declares as
 * 1, or has with a stride of 0. The schedule leaves such small operands out of its choices. */
#include "passes/passes.h"

static void detect_in_part(Plan *plan, Part *part, Site site) {
    (void)site;
    const Index iteration = index_of_domain(plan->exprs, &part->domain);
    Accesses accesses = part_accesses(plan, part);
    FOR_EACH (access, accesses) {
        for (int axis = 0; axis < part->domain.rank; axis++)
            if (iteration.at[axis]->varying &&
                !expr_mentions(plan->cx, (*access)->offset, iteration.at[axis]))
                (*access)->ignored |= (Axes)1 << axis;
    }
}

void detect_broadcasts(Plan *plan) { visit_parts(plan, detect_in_part); }
