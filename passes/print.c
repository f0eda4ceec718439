/* The listings of a plan: its segments, and their schedules. */
#include "passes/lower/kernel.h"

#include <inttypes.h>

static void print_access(Text *text, const Access *access) {
    text_add(text, access->buffer->name);
    index_print(text, &access->index, access->buffer->shape.rank);
    for (const Guard *guard = access->guard; guard; guard = guard->outer)
        text_printf(text, " %s 0 <= %s < %s", guard == access->guard ? "if" : "and",
                    expr_string(text->cx, guard->index), expr_string(text->cx, guard->extent));
}

static void print_axes(Text *text, const char *label, Axes axes) {
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (!has_axis(axes, axis)) continue;
        text_printf(text, "%s i%d", label, axis);
        label = "";
    }
}

static void print_folding(Text *text, const Part *part) {
    static const char *const homes[] = {"streamed", "in registers", "in shared memory",
                                        "in the cache"};
    const Folding *folding = part->folding;
    int team = part->schedule.team;
    text_printf(text, "; %s rows %s; %d thread%s to a row", folding->outer ? "outer" : "inner",
                homes[folding->home], team, team > 1 ? "s" : "");
    if (!expr_is(folding->splits, 1))
        text_printf(text, " in each of %s blocks, %s", expr_string(text->cx, folding->splits),
                    folding->partials ? "of which the last finishes" : "a cluster");
    text_printf(text, "; %d trips", folding->stretches[STRETCH_VECTORS].trips);
    if (folding->stretches[STRETCH_ENDS].trips > 0) text_add(text, ", and ragged ends");
}

static void print_loops(Text *text, const Part *part) {
    const Schedule *s = &part->schedule;
    text_add(text, "    loops:");
    for (int i = 0; i < part->domain.rank; i++) text_printf(text, " i%d", s->order[i]);
    if (part->domain.rank == 0) text_add(text, " none");
    if (part->folding) print_folding(text, part);
    if (s->lanes > 1) text_printf(text, "; %d lanes, %d apart", s->lanes, s->spacing);
    if (s->trips > 1) text_printf(text, "; %d trips", s->trips);
    if (s->blocks) text_printf(text, "; blocks: %s", expr_string(text->cx, s->blocks));
    text_add(text, "\n");
}

static void print_part(Text *text, const Plan *plan, Part *part, Phase phase, bool scheduled) {
    static const char *const phases[PHASE_COUNT] = {"", " in the last block",
                                                    " in that block, after a barrier"};
    static const char *const patterns[] = {"shared by the lanes", "adjacent", "reversed",
                                           "scattered"};
    text_printf(text, "  over %s%s", shape_string(text->cx, &part->domain), phases[phase]);
    if (part->reduction) text_printf(text, ", %s", op_name(part->reduction->op));
    if (part->twins) text_printf(text, ", one of %u twins", part->twins->parts.count);
    if (part->tile.slots) text_add(text, ", a tile to each block");
    if (part->tile.wait)
        text_add(text, part->tile.wait == WAIT_GRID ? ", with a grid barrier" : ", with a barrier");
    FOR_EACH (step, part->steps) {
        if ((*step)->kind == STEP_FOLD)
            text_printf(text, ", %s%s", (*step)->node->op == OP_EXP ? "sum of " : "",
                        op_name((*step)->node->op));
        if ((*step)->kind == STEP_EXCHANGE)
            text_printf(text, ", turning %s", (*step)->args[0]->access->buffer->name);
    }
    print_axes(text, " along", folded_axes(part));
    FOR_EACH (store, part->stores) {
        if (store->grain == PER_COLUMN) text_printf(text, ", %s across", op_name(store->value->op));
    }
    text_add(text, "\n");
    if (scheduled) print_loops(text, part);
    Accesses accesses = part_accesses(plan, part);
    for (uint32_t i = 0; i < accesses.count; i++) {
        uint32_t at = (i + part->stores.count) % accesses.count; /* reads first */
        const Access *access = accesses.items[at];
        text_add(text, at < part->stores.count ? "    write " : "    read  ");
        print_access(text, access);
        print_axes(text, "; ignores", access->ignored);
        if (scheduled && part->schedule.lanes > 1)
            text_printf(text, "; %s, aligned to %d bytes", patterns[access->lanes],
                        access->alignment);
        text_add(text, scheduled && access->streaming ? "; streaming\n" : "\n");
    }
}

static void print_kernels(Text *text, const Plan *plan, bool scheduled) {
    FOR_EACH (buffer, plan->buffers) {
        if ((*buffer)->kind == BUFFER_TEMPORARY || (*buffer)->kind == BUFFER_SCRATCH)
            text_printf(text, "%s %s: %s\n",
                        (*buffer)->kind == BUFFER_SCRATCH ? "shared" : "temporary", (*buffer)->name,
                        type_string(text->cx, (*buffer)->dtype, &(*buffer)->shape));
    }
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        const Kernel *kernel = plan->kernels.items[i];
        text_printf(text, "kernel %u%s", i,
                    kernel_has_semaphore(kernel) ? ", with a semaphore" : "");
        if (kernel->library) text_add(text, plan->target.gpu ? ", by cuBLASLt" : ", by CBLAS");
        if (kernel->intrinsic) text_printf(text, ", by %s", kernel->intrinsic);
        if (scheduled && kernel->code)
            text_printf(text, ": %" PRId64 " x %d threads", plan_value(plan, kernel->code->blocks),
                        kernel->threads);
        if (scheduled && kernel_is_generated(kernel))
            text_printf(text, ", %d-bit indices", 8 * dtype_bytes(plan->index_type));
        text_add(text, "\n");
        if (scheduled && kernel->tmem) tmem_print_map(text, kernel->tmem);
        for (const Kernel *stage = kernel; stage; stage = stage->next) {
            if (stage != kernel) text_add(text, "  after a grid barrier\n");
            for (int phase = 0; phase < PHASE_COUNT; phase++) {
                FOR_EACH (part, stage->phases[phase])
                    print_part(text, plan, *part, (Phase)phase,
                               scheduled && kernel_is_generated(kernel));
            }
        }
    }
}

void plan_print_segments(Text *text, const Plan *plan) { print_kernels(text, plan, false); }
void plan_print_schedule(Text *text, const Plan *plan) { print_kernels(text, plan, true); }
