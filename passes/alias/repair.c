/* repair_hazards: chooses a repair for each race, and applies those that move a store later or a
 * read earlier:
 *
 * - semaphore: the store moves to the kernel's last block, perhaps by way of shared memory.
 * - split: the value goes to a temporary, and a final kernel copies it.
 * - halo: a read of few elements is saved by an earlier kernel.
 *
 * Requires: the racing reads and the verdicts.
 * Leaves: FORM_SAFE. A repair that lays a nest out anew is left, as its `pending`, for `tile`.
 * Nothing changes if the policy rejects an update. */
#include "passes/alias/alias.h"
#include "passes/loops/copy.h"

typedef struct {
    Plan *plan;
    Nests saves, copies;
} Repairs;

static Repair repair_of(const Plan *plan, const Store *store) {
    return store->update == NO_UPDATE ? REPAIR_NONE : plan->verdicts[store->update].repair;
}

static void finish_into(Copier *copier, Nests *nests) {
    if (copier->nest->stores.count > 0) VEC_PUSH(copier->plan->cx, *nests, copier_finish(copier));
}

Shape saved_shape(const Plan *plan, const LoopNest *nest, const Access *read) {
    Shape shape = nest->domain;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!has_axis(read->axes, axis))
            shape.extents[axis] =
                expr_min(plan->exprs, shape.extents[axis], expr_constant(plan->exprs, 1));
    return shape;
}

static const Buffer *save(Repairs *repairs, const LoopNest *nest, const Step *read) {
    Plan *plan = repairs->plan;
    Shape shape = saved_shape(plan, nest, read->access);
    const Buffer *buffer = add_repair_buffer(plan, read->access->saved_for, BUFFER_TEMPORARY, "old",
                                             (TensorType){read->access->buffer->dtype, shape});
    Copier copier = copier_begin(plan, &shape);
    Copy *copy = read->access->indirect ? copy_begin(&copier, nest, &copier.whole) : NULL;
    for (uint32_t id = 0; copy && id <= read->id; id++)
        copy->steps[id] = copy_step(copy, nest->steps.items[id]);
    copier_write(&copier, buffer, &copier.whole,
                 copy ? copy->steps[read->id] : copy_read(&copier, read, &copier.whole));
    finish_into(&copier, &repairs->saves);
    return buffer;
}

/* By step: the buffer that a read is saved in, or NULL. */
static const Buffer **save_reads(Repairs *repairs, const LoopNest *nest, bool *any) {
    const Buffer **saved = context_alloc(repairs->plan->cx, nest->steps.count, sizeof(void *));
    FOR_EACH (step, nest->steps) {
        if ((*step)->kind != STEP_READ || !(*step)->access->saved_for) continue;
        saved[(*step)->id] = save(repairs, nest, *step);
        *any = true;
    }
    return saved;
}

static Copy *copy_steps(Copier *copier, const LoopNest *nest, const Buffer *const *saved) {
    Copy *copy = copy_begin(copier, nest, &copier->whole);
    FOR_EACH (step, nest->steps) {
        const Buffer *buffer = saved[(*step)->id];
        copy->steps[(*step)->id] =
            buffer ? copier_read(copier, buffer, &copier->whole) : copy_step(copy, *step);
    }
    return copy;
}

/* Keeps a step's value in a new buffer, and gives the step that reads it back in `later`. */
static const Step *carry(Copy *copy, Copier *later, Verdict *verdict, const Step *step,
                         DType dtype) {
    Copier *now = copy->copier;
    bool staged = verdict->repair == REPAIR_SEMAPHORE;
    Buffer *buffer =
        add_repair_buffer(now->plan, verdict, staged ? BUFFER_SCRATCH : BUFFER_TEMPORARY, "new",
                          (TensorType){dtype, now->nest->domain});
    buffer->capacity = verdict->scratch;
    copier_write(now, buffer, &now->whole, copy->steps[step->id]);
    return copier_read(later, buffer, &later->whole);
}

/* Sends the value to a buffer, and moves the store to a new nest in `nests`, which reads it back.
 * Gives the `last` for the next call: see copy_again. */
static Copy *divert(Copy *copy, Copy *last, const Store *store, Nests *nests) {
    Plan *plan = copy->copier->plan;
    Verdict *verdict = &plan->verdicts[store->update];
    Copier later = copier_begin(plan, &copy->from->domain);
    Copy *rest = copy_again(last, &later, copy->from);
    DType dtype =
        store->access.adds ? store->value->operands[2]->dtype : store->access.buffer->dtype;
    const Step *value = carry(copy, &later, verdict, store->step, dtype);
    if (store->locator)
        copy_located(rest, store->locator, carry(copy, &later, verdict, store->locator, DTYPE_I64));
    rest->steps[store->step->id] = value;
    copy_store(rest, store);
    finish_into(&later, nests);
    return rest;
}

/* The old nest stays as it was, for the verdicts that point into it. */
static void repair_nest(Repairs *repairs, Kernel *kernel, LoopNest *old) {
    Plan *plan = repairs->plan;
    bool changes = false;
    const Buffer **saved = save_reads(repairs, old, &changes);
    FOR_EACH (store, old->stores) {
        changes |=
            repair_of(plan, store) == REPAIR_SEMAPHORE || repair_of(plan, store) == REPAIR_SPLIT;
    }
    if (!changes) {
        VEC_PUSH(plan->cx, kernel->phases[PHASE_GRID], old);
        return;
    }
    for (int phase = PHASE_GRID; phase <= PHASE_LAST; phase++) {
        Copier copier = copier_begin(plan, &old->domain);
        Copy *copy = NULL, *rest = NULL;
        if (phase == PHASE_GRID) copier.nest->pending = old->pending;
        FOR_EACH (store, old->stores) {
            Repair repair = repair_of(plan, store);
            if ((repair == REPAIR_SEMAPHORE) != (phase == PHASE_LAST)) continue;
            if (!copy) copy = copy_steps(&copier, old, saved);
            if (repair == REPAIR_SPLIT)
                rest = divert(copy, rest, store, &repairs->copies);
            else if (repair == REPAIR_SEMAPHORE && plan->verdicts[store->update].scratch > 0)
                rest = divert(copy, rest, store, &kernel->phases[PHASE_LANDED]);
            else
                copy_store(copy, store);
        }
        finish_into(&copier, &kernel->phases[phase]);
    }
}

void repair_hazards(Plan *plan) {
    if (plan->graph->updates.count == 0 || plan->options.unguarded ||
        (plan->options.on_hazard == FW_ON_HAZARD_REJECT && plan_first_rejected(plan) != NO_UPDATE))
        return;
    choose_repairs(plan);
    Repairs repairs = {.plan = plan};
    FOR_EACH (kernel, plan->kernels) {
        Nests nests = (*kernel)->phases[PHASE_GRID];
        (*kernel)->phases[PHASE_GRID] = (Nests){0};
        FOR_EACH (nest, nests) repair_nest(&repairs, *kernel, *nest);
    }
    if (repairs.copies.count > 0) add_kernel(plan)->phases[PHASE_GRID] = repairs.copies;
    insert_saves(plan, &repairs.saves);
    for (uint32_t i = 0; i < plan->graph->updates.count; i++) {
        Verdict *verdict = &plan->verdicts[i];
        if (!verdict->ruling) continue;
        verdict->verdict = FW_VERDICT_REPAIRED;
        /* With no race left to repair, the reads are in an earlier kernel already. */
        if (!verdict->repair) verdict->repair = REPAIR_SPLIT;
    }
}
