#include "ir/index/signature.h"

#include <string.h>

static const Shape *argument_shape(const Graph *graph, uint32_t argument) {
    if (argument < graph->inputs.count) return &graph->inputs.items[argument].node->shape;
    return &graph->outputs.items[argument - graph->inputs.count].value->shape;
}

size_t layout_symbol_count(const Graph *graph) {
    size_t count = graph->sizes.count;
    for (uint32_t i = 0; i < graph->inputs.count + graph->outputs.count; i++)
        count += 1 + (size_t)argument_shape(graph, i)->rank;
    return count;
}

static UpdateNumbers *find_writers(Context *cx, const Graph *graph, const Layout *layout) {
    UpdateNumbers *writers = NEW_ARRAY(cx, UpdateNumbers, graph->inputs.count);
    for (uint32_t i = 0; i < graph->updates.count; i++)
        VEC_PUSH(cx, writers[graph->updates.items[i].input], i);
    const UpdateNumbers *own = context_copy(cx, writers, graph->inputs.count, sizeof *writers);
    FOR_EACH (overlap, layout->overlaps) {
        if (overlap->first == overlap->second) continue;
        FOR_EACH (update, own[overlap->first]) VEC_PUSH(cx, writers[overlap->second], *update);
        FOR_EACH (update, own[overlap->second]) VEC_PUSH(cx, writers[overlap->first], *update);
    }
    return writers;
}

Signature signature_start(Exprs *pool, const Graph *graph, const Layout *layout) {
    Context *cx = pool->cx;
    Signature signature = {.exprs = pool, .writers = find_writers(cx, graph, layout)};
    signature.argument_count = graph->inputs.count + graph->outputs.count;
    signature.separating_symbols =
        layout->overlaps.count ? layout_symbol_count(graph) : graph->sizes.count;
    signature.layout.patterns =
        context_copy(cx, layout->patterns, signature.argument_count, sizeof(StridePattern));
    signature.layout.symbols =
        context_copy(cx, layout->symbols, layout_symbol_count(graph), sizeof(int64_t));
    Partners *partners = signature.partners = NEW_ARRAY(cx, Partners, graph->inputs.count);
    FOR_EACH (overlap, layout->overlaps) {
        VEC_PUSH(cx, signature.layout.overlaps, *overlap);
        VEC_PUSH(cx, partners[overlap->first], (Partner){overlap->second, overlap->kind});
        if (overlap->first != overlap->second)
            VEC_PUSH(cx, partners[overlap->second], (Partner){overlap->first, overlap->kind});
    }
    return signature;
}

static bool ask_non_negative(Signature *signature, Expr size) {
    Context *cx = signature->exprs->cx;
    if (size->low >= 0 || size->high < 0) return size->low >= 0;
    uint32_t known;
    if (table_find(&signature->asked, &size->id, sizeof size->id, &known)) return known;
    uint32_t first = signature->values.count, slot = tape_add(cx, &signature->tape, size);
    while (signature->values.count < signature->tape.steps.count)
        VEC_PUSH(cx, signature->values, 0);
    if (!tape_resume(&signature->tape, first, signature->layout.symbols, NULL,
                     signature->values.items))
        refuse_overflow(cx, size);
    bool answer = signature->values.items[slot] >= 0;
    VEC_PUSH(cx, signature->facts, (Fact){size, slot, answer});
    table_set(cx, &signature->asked, &size->id, sizeof size->id, answer);
    return answer;
}

bool ask_at_most(Signature *signature, Expr left, Expr right) {
    return ask_non_negative(signature, expr_sub(signature->exprs, right, left));
}

int64_t ask_power_of_two(Signature *signature, Expr size, int64_t least, int64_t most) {
    if (!ask_at_most(signature, size, expr_constant(signature->exprs, most))) return 0;
    while (most > least && ask_at_most(signature, size, expr_constant(signature->exprs, most / 2)))
        most /= 2;
    return most;
}

static bool ask_size_is_multiple(Signature *signature, Expr size, int64_t divisor) {
    Exprs *pool = signature->exprs;
    Expr whole = expr_scale(pool, expr_div_by(pool, size, divisor), divisor);
    return ask_at_most(signature, size, whole);
}

bool ask_multiple(Signature *signature, Expr e, int64_t divisor) {
    VaryingSum sum = expr_by_varying(signature->exprs, signature->exprs->cx, e);
    /* Constants come first, since a plan that they decide need not depend on the call. */
    for (int constants = 1; constants >= 0; constants--) {
        FOR_EACH (term, sum.terms) {
            if (expr_is_constant(term->coefficient) == constants &&
                !ask_size_is_multiple(signature, term->coefficient, divisor))
                return false;
        }
    }
    return ask_size_is_multiple(signature, sum.fixed, divisor);
}

OverlapKind signature_overlap(const Signature *signature, uint32_t input, uint32_t other_input) {
    if (signature->partners[input].count > signature->partners[other_input].count)
        return signature_overlap(signature, other_input, input);
    FOR_EACH (partner, signature->partners[input]) {
        if (partner->input == other_input) return partner->kind;
    }
    return input == other_input ? OVERLAP_IDENTICAL : OVERLAP_NONE;
}

static bool same_bytes(const void *a, const void *b, size_t count, size_t size) {
    return count == 0 || memcmp(a, b, count * size) == 0;
}

bool signature_matches(Context *cx, const Signature *signature, const Layout *layout) {
    const Layout *own = &signature->layout;
    int64_t *slots = NEW_ARRAY(cx, int64_t, signature->tape.steps.count);
    if (own->overlaps.count != layout->overlaps.count ||
        !same_bytes(own->overlaps.items, layout->overlaps.items, own->overlaps.count,
                    sizeof(Overlap)) ||
        !same_bytes(own->patterns, layout->patterns, signature->argument_count,
                    sizeof(StridePattern)) ||
        !tape_run(&signature->tape, layout->symbols, NULL, slots))
        return false;
    FOR_EACH (fact, signature->facts) {
        if ((slots[fact->slot] >= 0) != fact->non_negative) return false;
    }
    if (signature->separations.count == 0 ||
        same_bytes(own->symbols, layout->symbols, signature->separating_symbols, sizeof(int64_t)))
        return true;
    FOR_EACH (known, signature->separations) {
        Meeting meeting = meet_in_call(cx, &known->pair, layout->symbols, 1, NULL);
        if ((meeting == MEET_NEVER) != known->misses) return false;
    }
    return true;
}
