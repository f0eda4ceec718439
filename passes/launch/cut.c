/* cut_wide_nests: cuts a nest that has more tensors, scalars and sizes than one launch has
 * parameters.
 *
 * Its steps go into pieces, which run one after another just before its kernel, and hand values on
 * through temporaries. Its updates, or its reduction, stay in the kernel and read only those. Reads
 * move earlier and no update moves, so no new race arises.
 *
 * Requires: FORM_SAFE, before reductions are joined.
 * Leaves: FORM_SAFE, with no nest too wide to launch. */
#include "passes/launch/launch.h"
#include "passes/loops/copy.h"
#include "passes/loops/steps.h"
#include "passes/loops/tally.h"

enum {
    FEW_STEPS = 16,        /* and stores; so few are not worth counting */
    PIECE_PARAMETERS = 128 /* NVRTC takes a minute over thousands, and like pieces share code */
};

/* A step of the old nest. */
typedef struct {
    uint32_t depth; /* of the longest chain of operands; 0 for one that any piece can repeat */
    uint32_t users; /* the steps and stores that are still to come */
    uint32_t piece; /* the latest, from 1, that has its value */
    bool computed;  /* in that piece or an earlier one */
    const Buffer *carried; /* where later pieces find it */
} Value;

typedef struct {
    Plan *plan;
    const LoopNest *old;
    const Steps *operands; /* by step */
    Value *values;         /* likewise */
    Nests pieces;
    Steps stack;
    /* The open piece. */
    Copier copier;
    Copy *copy;
    Tally tally;
    Steps computed;
    uint32_t wanted; /* of those, the ones that still have users */
} Cutter;

static DType dtype_of(const Step *step) {
    if (step->access) return step->access->buffer->dtype;
    return step->kind == STEP_LOCATE || step->kind == STEP_INDEX ? DTYPE_I64 : step->node->dtype;
}

static void open_piece(Cutter *c) {
    c->copier = copier_begin(c->plan, &c->old->domain);
    c->copy = copy_again(c->copy, &c->copier, c->old);
    c->tally = (Tally){.cx = c->plan->cx};
    c->computed.count = c->wanted = 0;
}

static void close_piece(Cutter *c) {
    Plan *plan = c->plan;
    FOR_EACH (step, c->computed) {
        Value *value = &c->values[(*step)->id];
        if (value->users == 0) continue;
        value->carried = add_temporary(plan, "carried", plan->buffers.count,
                                       (TensorType){dtype_of(*step), c->old->domain});
        copier_write(&c->copier, value->carried, &c->copier.whole, c->copy->steps[(*step)->id]);
    }
    if (c->copier.nest->stores.count == 0) return;
    VEC_PUSH(plan->cx, c->pieces, copier_finish(&c->copier));
    open_piece(c);
}

static void make_room(Cutter *c) {
    uint32_t most = c->plan->options.cut_at ? c->plan->options.cut_at : PIECE_PARAMETERS;
    if (c->tally.parameters + c->wanted >= most) close_piece(c);
}

/* Makes the step's value available in the open piece. If it must be computed, its operands are. */
static void bring_in(Cutter *c, const Step *step) {
    Value *value = &c->values[step->id];
    if (value->piece == c->pieces.count + 1) return;
    value->piece = c->pieces.count + 1;
    const Step *fresh = value->carried ? copier_read(&c->copier, value->carried, &c->copier.whole)
                                       : copy_step(c->copy, step);
    c->copy->steps[step->id] = fresh;
    if (value->carried && step->kind == STEP_LOCATE) copy_located(c->copy, step, fresh);
    tally_step(&c->tally, c->copy->steps[step->id]);
    tally_step(&c->tally, fresh);
}

static void use(Cutter *c, const Step *step) {
    Value *value = &c->values[step->id];
    bring_in(c, step);
    if (--value->users == 0 && value->computed && !value->carried) c->wanted--;
}

static void compute_step(Cutter *c, const Step *step) {
    make_room(c);
    FOR_EACH (operand, c->operands[step->id]) use(c, *operand);
    bring_in(c, step);
    c->values[step->id].computed = true;
    c->wanted++;
    VEC_PUSH(c->plan->cx, c->computed, step);
}

/* The deepest operand comes first, so that few values wait. NULL if none is left to compute. */
static const Step *next_operand(const Cutter *c, const Step *step) {
    const Step *next = NULL;
    FOR_EACH (operand, c->operands[step->id]) {
        const Value *value = &c->values[(*operand)->id];
        if (!value->computed && value->depth > (next ? c->values[next->id].depth : 0))
            next = *operand;
    }
    return next;
}

static void compute(Cutter *c, const Step *root) {
    if (root && !c->values[root->id].computed) VEC_PUSH(c->plan->cx, c->stack, root);
    while (c->stack.count > 0) {
        const Step *next = next_operand(c, c->stack.items[c->stack.count - 1]);
        if (next)
            VEC_PUSH(c->plan->cx, c->stack, next);
        else
            compute_step(c, c->stack.items[--c->stack.count]);
    }
}

static void add_store(Cutter *c, const Store *store) {
    make_room(c);
    use(c, store->step);
    if (store->locator) use(c, store->locator);
    copy_store(c->copy, store);
    tally_access(&c->tally, &store->access);
}

static Value *list_values(const Plan *plan, const LoopNest *nest, const Steps *operands) {
    Value *values = NEW_ARRAY(plan->cx, Value, nest->steps.count);
    const bool *needed = needed_steps(plan, nest, nest->stores.items, nest->stores.count);
    for (uint32_t id = 0; id < nest->steps.count; id++) {
        FOR_EACH (operand, operands[id]) {
            Value *value = &values[(*operand)->id];
            value->users += needed[id];
            if (value->depth >= values[id].depth) values[id].depth = value->depth + 1;
        }
    }
    FOR_EACH (store, nest->stores) {
        values[store->step->id].users++;
        if (store->locator) values[store->locator->id].users++;
    }
    return values;
}

static bool must_stay(const LoopNest *nest, const Store *store) {
    return store->destination || store->indexed || nest_reduction(nest);
}

/* Adds a kernel for each earlier piece, and to `staying` those that take the nest's place. */
static void cut_nest(Plan *plan, const LoopNest *nest, Nests *staying) {
    const Steps *operands = trace_flow(plan, nest, 0)->operands;
    Cutter c = {plan, nest, operands, .values = list_values(plan, nest, operands)};
    open_piece(&c);
    FOR_EACH (store, nest->stores) {
        compute(&c, store->step);
        compute(&c, store->locator);
        if (!must_stay(nest, store)) add_store(&c, store);
    }
    close_piece(&c);
    uint32_t earlier = c.pieces.count;
    FOR_EACH (store, nest->stores) {
        if (must_stay(nest, store)) add_store(&c, store);
    }
    close_piece(&c);
    if (earlier == c.pieces.count) earlier--; /* so that the kernel is not left empty */
    for (uint32_t i = 0; i < c.pieces.count; i++) {
        LoopNest *piece = c.pieces.items[i];
        Nests *nests = i < earlier ? &add_kernel(plan)->phases[PHASE_GRID] : staying;
        VEC_PUSH(plan->cx, *nests, piece);
        if (i < earlier) continue;
        piece->kind = nest->kind;
        piece->reduction = nest_reduction(nest);
        piece->pending = nest->pending;
    }
}

/* A product's operands are in memory already, and separate scalars are fused horizontally. */
static bool is_too_wide(const Plan *plan, const LoopNest *nest) {
    if (!plan->options.cut_at && nest->steps.count + nest->stores.count <= FEW_STEPS) return false;
    uint32_t most = plan->options.cut_at ? plan->options.cut_at : MOST_PARAMETERS;
    return nest->kind != NEST_EXTERNAL && nest->kind != NEST_MATMUL && nest_is_movable(nest) &&
           count_parameters(plan, nest, nest->stores.items, nest->stores.count) > most &&
           !has_separate_scalars(plan, nest);
}

void cut_wide_nests(Plan *plan) {
    for (KernelEditor edit = edit_kernels(plan); next_kernel(&edit);) {
        Nests staying = {0};
        FOR_EACH (nest, edit.kernel->phases[PHASE_GRID]) {
            if (is_too_wide(plan, *nest))
                cut_nest(plan, *nest, &staying);
            else
                VEC_PUSH(plan->cx, staying, *nest);
        }
        edit.kernel->phases[PHASE_GRID] = staying;
        append_kernel(plan, edit.kernel);
    }
}
