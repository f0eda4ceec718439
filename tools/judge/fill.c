#include "tools/judge/fill.h"

#include "ir/index/tape.h"
#include "tools/judge/elements.h"

static Scalar random_scalar(DType dtype, uint64_t word) {
    if (dtype_is(dtype, CLASS_FLOAT)) return (Scalar){.f = (double)(int64_t)word * 0x1p-62};
    if (dtype == DTYPE_BOOL) return (Scalar){.i = (int64_t)(word & 1)};
    uint64_t bits = hash_word(word);
    if (word % 4 == 0) return (Scalar){.i = (int64_t)bits};
    /* Small values make ties, zero divisors and shift counts that are in range. */
    int64_t limit = word % 4 == 1 ? 100 : 8, lowest = dtype_is(dtype, CLASS_UNSIGNED) ? 0 : -limit;
    return (Scalar){.i = lowest + (int64_t)(bits % (uint64_t)(limit - lowest + 1))};
}

static void fill_storage(const Trial *trial, uint32_t storage, DType dtype) {
    const Arena *arena = &trial->storages[storage];
    uint64_t stream = hash_word(hash_word(trial->graph->seed) + storage);
    FOR_EACH (range, arena->live)
        for (size_t at = range->begin; at < range->end; at += (size_t)dtype_bytes(dtype))
            scalar_store(dtype, random_scalar(dtype, hash_word(stream + at)), arena->base + at);
}

/* The input of integers that a value comes from with no arithmetic, or NULL. */
static const Node *integer_input(const Node *base) {
    while (base->op == OP_CAST || base->op == OP_SET || op_kind(base->op) == KIND_INDEXING ||
           (op_kind(base->op) == KIND_VIEW && base->operand_count == 1))
        base = base->operands[0];
    return base->op == OP_INPUT && dtype_is(base->dtype, CLASS_INT) ? base : NULL;
}

static const Node *index_input(const Node *node) {
    return op_kind(node->op) == KIND_INDEXING ? integer_input(node->operands[1]) : NULL;
}

/* Most sequences end somewhere among the keys. Some have them all, and a few after the first have
 * none. */
static void fill_lengths(Context *cx, const Trial *trial, const Node *attention) {
    const Node *input = integer_input(attention_lengths(attention));
    if (!input) return;
    int64_t keys =
        expr_value(cx, attention->operands[ATTENTION_K]->shape.extents[2], trial->example->sizes);
    if (!dtype_holds(input->dtype, keys)) keys = dtype_highest(input->dtype);
    View view = trial_input(trial, input->attributes.input);
    uint64_t stream = hash_word(hash_word(trial->graph->seed) + input->id);
    FOR_EACH_ELEMENT (at, &view) {
        uint64_t word = hash_word(stream + (uint64_t)at.position), sort = word >> 60;
        int64_t length = keys == 0 || sort < 2 ? keys : 1 + (int64_t)(word % (uint64_t)keys);
        if (sort == 2 && at.position > 0) length = 0;
        scalar_store(view.dtype, (Scalar){.i = length}, view_at(&view, at.index));
    }
}

/* What the ops that take indices from one input need of them. */
typedef struct {
    int64_t extent; /* the least */
    const Node *last, *unique;
    bool no_wrap;
} IndexUses;

/* By input. */
static IndexUses *find_index_uses(Context *cx, const Trial *trial) {
    IndexUses *all = NEW_ARRAY(cx, IndexUses, trial->graph->inputs.count);
    FOR_EACH (entry, trial->graph->nodes) {
        const Node *node = *entry, *input = index_input(node);
        if (!input) continue;
        IndexUses *uses = &all[input->attributes.input];
        int64_t own = 1;
        const Expr *extents = node->operands[0]->shape.extents;
        for (int axis = 0; axis < node->shape.rank; axis++)
            if (has_axis(indexed_axes(node), axis))
                own *= expr_value(cx, extents[axis], trial->example->sizes);
        if (!dtype_holds(input->dtype, own)) own = dtype_highest(input->dtype);
        if (!uses->last || own < uses->extent) uses->extent = own;
        if (node->attributes.unique) uses->unique = node;
        uses->no_wrap |= node->attributes.no_wrap;
        uses->last = node;
    }
    return all;
}

static void fill_indices(const Trial *trial, const Node *input, const IndexUses *uses) {
    const Node *unique = uses->unique;
    int64_t extent = uses->extent;
    if (extent == 0) return;
    View view = trial_input(trial, input->attributes.input);
    uint64_t stream = hash_word(hash_word(trial->graph->seed) + input->id);
    bool by_line = unique && unique->op == OP_SCATTER && unique->operands[1] == input;
    FOR_EACH_ELEMENT (at, &view) {
        uint64_t word = hash_word(stream + (uint64_t)at.position);
        uint64_t next =
            (stream >> 1) + (uint64_t)(by_line ? at.index[unique->attributes.dim] : at.position);
        int64_t index = (int64_t)((unique ? next : word) % (uint64_t)extent);
        if (!unique && !uses->no_wrap && word >> 62 == 0 && dtype_is(view.dtype, CLASS_SIGNED))
            index -= extent;
        scalar_store(view.dtype, (Scalar){.i = index}, view_at(&view, at.index));
    }
}

void trial_fill(Context *cx, const Trial *trial) {
    const Graph *graph = trial->graph;
    const Example *example = trial->example;
    bool *is_filled = NEW_ARRAY(cx, bool, example->storages.count);
    for (uint32_t i = 0; i < graph->inputs.count; i++) { /* each storage has an input */
        const Placement *placement = &example->inputs[i];
        if (!is_filled[placement->storage])
            fill_storage(trial, placement->storage, placement->view.dtype);
        is_filled[placement->storage] = true;
    }
    FOR_EACH (node, graph->nodes) {
        if (attention_lengths(*node)) fill_lengths(cx, trial, *node);
    }
    const IndexUses *uses = find_index_uses(cx, trial);
    FOR_EACH (node, graph->nodes) {
        const Node *input = index_input(*node);
        if (input && uses[input->attributes.input].last == *node)
            fill_indices(trial, input, &uses[input->attributes.input]);
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++) {
        const Placement *placement = &example->inputs[i];
        if (placement->has_value)
            scalar_store(placement->view.dtype, placement->value, trial_input(trial, i).data);
    }
}
