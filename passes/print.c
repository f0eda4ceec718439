/* The listings of a plan: its segments, and their schedules. */
#include "passes/lower/kernel.h"

#include <inttypes.h>

static void print_guard(Text *text, const Guard *first) {
    for (const Guard *guard = first; guard; guard = guard->outer)
        text_printf(text, " %s 0 <= %s < %s", guard == first ? "if" : "and",
                    expr_string(text->cx, guard->index), expr_string(text->cx, guard->extent));
}

static void print_axes(Text *text, const char *label, Axes axes) {
    for (int axis = 0; axis < MAX_RANK; axis++) {
        if (!has_axis(axes, axis)) continue;
        text_printf(text, "%s i%d", label, axis);
        label = "";
    }
}

static void print_access(Text *text, const Access *access, bool has_lanes) {
    static const char *const patterns[] = {"shared by the lanes", "adjacent", "reversed",
                                           "scattered"};
    text_printf(text, " %s", access->buffer->name);
    expr_print_list(text, access->index.at, access->buffer->shape.rank);
    print_guard(text, access->guard);
    print_axes(text, "; ignores", access->ignored);
    if (has_lanes && access->alignment)
        text_printf(text, "; %s, aligned to %d bytes",
                    access->group ? "interleaved" : patterns[access->lanes], access->alignment);
    if (has_lanes && access->streaming) text_add(text, "; streaming");
}

static void print_rows(Text *text, const LoopNest *nest) {
    static const char *const places[] = {"streamed", "in registers", "in shared memory",
                                         "in the cache"};
    const RowSchedule *rows = nest->rows;
    int group_size = nest->schedule.group_size;
    text_printf(text, "; %s rows %s; %d thread%s to a row", rows->outer ? "outer" : "inner",
                places[rows->storage], group_size, group_size > 1 ? "s" : "");
    if (rows->scans && !expr_is(rows->splits, 1))
        text_printf(text, " in each of %s chunks", expr_string(text->cx, rows->splits));
    else if (!expr_is(rows->splits, 1))
        text_printf(text, " in each of %s blocks, %s", expr_string(text->cx, rows->splits),
                    rows->partials ? "of which the last finishes" : "a cluster");
    text_printf(text, "; %d trips", rows->subloops[SUBLOOP_VECTOR].unroll);
    if (rows->subloops[SUBLOOP_PEELED].unroll > 0) text_add(text, ", and ragged ends");
}

static void print_loops(Text *text, const LoopNest *nest) {
    const Schedule *s = &nest->schedule;
    text_add(text, "    loops:");
    for (int i = 0; i < nest->domain.rank; i++) text_printf(text, " i%d", s->order[i]);
    if (nest->domain.rank == 0) text_add(text, " none");
    if (nest->kind == NEST_ROWS) print_rows(text, nest);
    if (s->lanes > 1) text_printf(text, "; %d lanes, %d apart", s->lanes, s->spacing);
    if (s->unroll > 1) text_printf(text, "; %d trips", s->unroll);
    if (s->blocks) text_printf(text, "; blocks: %s", expr_string(text->cx, s->blocks));
    text_add(text, "\n");
}

const char *step_name(const Step *step) {
    switch (step->kind) {
    case STEP_READ: return "read";
    case STEP_INDEX: return "index";
    case STEP_CHOOSE: return "choose";
    case STEP_LOCATE: return "locate";
    case STEP_EACH: return "each";
    case STEP_TOTAL: return "total";
    case STEP_EXCHANGE: return "turn";
    case STEP_REDUCE: return combiner_name(step->combiner);
    case STEP_SCAN:
    case STEP_SOURCE:
    case STEP_COMPUTE: break;
    }
    return op_name(step->node->op);
}

static void print_step(Text *text, const Step *step) {
    const Node *source = step->kind == STEP_SOURCE ? step->node : NULL;
    text_printf(text, "    %%%u = %s", step->id, step_name(step));
    for (int i = 0; i < MAX_ARITY && step->args[i]; i++)
        text_printf(text, " %%%u", step->args[i]->id);
    if (source || step->index) text_add(text, " ");
    if (source && source->op == OP_INPUT) text_add(text, source->name);
    if (source && source->op == OP_CONSTANT)
        scalar_print(text, source->dtype, source->attributes.value);
    if (source && source->op == OP_SIZE) expr_print(text, source->attributes.size);
    if (step->index) expr_print(text, step->index);
    if (step->condition.index)
        print_guard(text, &(Guard){step->condition.index, step->condition.extent, NULL});
}

static void print_body(Text *text, const LoopNest *nest, bool scheduled, bool with_steps) {
    bool has_lanes = scheduled && nest->schedule.lanes > 1;
    FOR_EACH (step, nest->steps) {
        if (!with_steps && !(*step)->access) continue;
        if (with_steps)
            print_step(text, *step);
        else
            text_add(text, "    read ");
        if ((*step)->access) print_access(text, (*step)->access, has_lanes);
        text_add(text, "\n");
    }
    FOR_EACH (store, nest->stores) {
        text_add(text, store->access.adds ? "    add  " : "    write");
        if (with_steps && store->step) text_printf(text, " %%%u to", store->step->id);
        print_access(text, &store->access, has_lanes);
        text_add(text, "\n");
    }
}

static void print_nest(Text *text, const Site *site, bool scheduled, bool with_steps) {
    const LoopNest *nest = site->nest;
    static const char *const phases[PHASE_COUNT] = {"", " in the last block",
                                                    " in that block, after a barrier"};
    text_printf(text, "  over %s%s", shape_string(text->cx, &nest->domain), phases[site->phase]);
    if (nest->fused) text_printf(text, ", one of %u twins", nest->fused->nests.count);
    static const char *const waits[] = {"", ", with a barrier", ", with a grid barrier"};
    switch (nest->kind) {
    case NEST_REDUCE:
    case NEST_MATMUL: text_printf(text, ", %s", op_name(nest_reduction(nest)->op)); break;
    case NEST_TILE: text_printf(text, ", a tile to each block%s", waits[nest->tile.wait]); break;
    case NEST_SORT:
        text_add(text, nest->sort.node->attributes.step > 1 ? ", merge" : ", sort");
        break;
    case NEST_RANGES: text_add(text, ", summing ranges"); break;
    case NEST_ROWS: text_add(text, waits[nest->rows->wait]); break;
    case NEST_POINTWISE:
    case NEST_EXTERNAL: break;
    }
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind == STEP_REDUCE)
            text_printf(text, ", %s%s", (*step)->combiner.kind == COMBINE_SUM_EXP ? "sum of " : "",
                        combiner_name((*step)->combiner));
        if ((*step)->kind == STEP_SCAN) text_printf(text, ", %s", step_name(*step));
        if ((*step)->kind == STEP_EXCHANGE)
            text_printf(text, ", turning %s", (*step)->args[0]->access->buffer->name);
    }
    print_axes(text, " along", reduced_axes(nest));
    FOR_EACH (store, nest->stores) {
        if (store->grain == PER_COLUMN) text_printf(text, ", %s across", op_name(store->value->op));
    }
    if (with_steps && nest->pending.repair)
        text_printf(text, ", to be repaired by %s", repair_name(nest->pending.repair));
    text_add(text, "\n");
    if (scheduled) print_loops(text, nest);
    print_body(text, nest, scheduled, with_steps);
}

static void print_kernels(Text *text, const Plan *plan, bool scheduled, bool with_steps) {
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
        if (kernel->kind == KERNEL_LIBRARY)
            text_add(text, plan->target.gpu ? ", by cuBLASLt" : ", by CBLAS");
        if (kernel->kind == KERNEL_INTRINSIC) text_printf(text, ", by %s", kernel->intrinsic.name);
        if (scheduled && kernel->code)
            text_printf(text, ": %" PRId64 " x %d threads", plan_value(plan, kernel->code->blocks),
                        kernel->threads);
        if (scheduled && kernel->kind == KERNEL_GENERATED)
            text_printf(text, ", %d-bit indices", 8 * dtype_bytes(plan->index_type));
        text_add(text, "\n");
        if (scheduled && kernel->kind == KERNEL_INTRINSIC && kernel->intrinsic.tmem)
            tmem_print_map(text, kernel->intrinsic.tmem);
        const Sites sites = kernel_sites(text->cx, kernel);
        FOR_EACH (site, sites) {
            if (site > sites.items && site->stage != site[-1].stage)
                text_add(text, "  after a grid barrier\n");
            print_nest(text, site, scheduled && kernel->kind == KERNEL_GENERATED, with_steps);
        }
    }
}

void plan_print_segments(Text *text, const Plan *plan) { print_kernels(text, plan, false, false); }
void plan_print_schedule(Text *text, const Plan *plan) { print_kernels(text, plan, true, false); }

void plan_print(Text *text, const Plan *plan) {
    if (plan->form == FORM_LOWERED)
        kir_print(text, &plan->module);
    else if (plan->kernels.count == 0)
        graph_print(text, plan->graph);
    else
        print_kernels(text, plan, plan->form == FORM_SCHEDULED, true);
    for (uint32_t i = 0;
         plan->form == FORM_FUSED && plan->verdicts && i < plan->graph->updates.count; i++) {
        if (plan->verdicts[i].ruling)
            text_printf(text, "hazard: the update of %s\n",
                        plan->verdicts[i].write.access->buffer->name);
        FOR_EACH (read, plan->verdicts[i].racing) {
            text_printf(text, "race: kernel %u reads", read->kernel);
            print_access(text, read->access, false);
            text_printf(text, ", which kernel %u may store first\n",
                        plan->verdicts[i].write.kernel);
        }
    }
}
