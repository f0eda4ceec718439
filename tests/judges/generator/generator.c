/* The generator's inputs, pointwise ops, updates and results. */
#include "tests/judges/generator/draft.h"

#include "ir/ops.h"

#include <inttypes.h>

static const Dims rank_zero = {0};

/* Inputs and sources */

DType random_dtype(Draft *draft) {
    return chance(&draft->dice, 75) ? draft->dtype
                                    : (DType)roll(&draft->dice, 0, TENSOR_DTYPE_COUNT - 1);
}

Item *add_input(Draft *draft, DType dtype, const Dims *dims) {
    Item *input = NEW(draft->cx, Item);
    *input = (Item){.dtype = dtype, .dims = *dims};
    input->name = context_format(draft->cx, "x%u", draft->inputs.count);
    VEC_PUSH(draft->cx, draft->inputs, input);
    VEC_PUSH(draft->cx, draft->pool, input);
    return input;
}

static Extent size_expression(Draft *draft, int size, bool declared) {
    Dice *dice = &draft->dice;
    Extent extent = draft->sizes[size];
    if (chance(dice, 75)) return extent;
    /* Only a multiple plus a constant can fix the value of a size. */
    if (declared && chance(dice, 40)) {
        char op = chance(dice, 70) ? '/' : '%';
        return extent_combine(draft, extent, op, extent_constant(draft, roll(dice, 2, 5)));
    }
    if (chance(dice, 50)) extent = extent_combine(draft, extent_constant(draft, 2), '*', extent);
    return extent_combine(draft, extent, '+', extent_constant(draft, roll(dice, 0, 2)));
}

/* Declares the named sizes that it uses, so the caller must make an input of it. */
static Dims random_dims(Draft *draft) {
    static const int ranks[] = {1, 1, 2, 2, 2, 2, 3, 3, 4};
    static const int constants[] = {0, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 8, 16};
    Dice *dice = &draft->dice;
    int rank = ONE_OF(dice, ranks), order[DRAFT_RANK] = {0};
    Dims dims = {0};
    for (int axis = 0; axis < rank; axis++) {
        bool named = axis < SIZE_COUNT && chance(dice, 80);
        Dims wider = dims;
        wider.at[wider.rank++] = named ? size_expression(draft, axis, draft->declared[axis])
                                       : extent_constant(draft, ONE_OF(dice, constants));
        if (!dims_fit(draft, &wider)) continue;
        dims = wider;
        if (named && !draft->sizes[axis].constant) draft->declared[axis] = true;
    }
    if (chance(dice, 60)) return dims;
    Dims shuffled = dims;
    shuffle_axes(dice, dims.rank, order);
    for (int axis = 0; axis < dims.rank; axis++) shuffled.at[axis] = dims.at[order[axis]];
    return shuffled;
}

Item *random_input(Draft *draft) {
    Dims dims = random_dims(draft);
    return add_input(draft, random_dtype(draft), &dims);
}

static bool declarable(const Dims *dims) {
    for (int axis = 0; axis < dims->rank; axis++)
        if (dims->at[axis].derived) return false;
    return true;
}

/* Prefers recent values that nothing uses yet. */
Item *random_value(Draft *draft) {
    for (uint32_t i = draft->pool.count; i-- > 0;)
        if (!draft->pool.items[i]->used && chance(&draft->dice, 60)) return draft->pool.items[i];
    return draft->pool.items[roll(&draft->dice, 0, draft->pool.count - 1)];
}

static Item *random_source(Draft *draft, DType dtype, const Dims *dims) {
    Dice *dice = &draft->dice;
    if (chance(dice, 30)) {
        Item *scalar = add_input(draft, dtype, &rank_zero);
        scalar->by_value = true;
        return scalar;
    }
    if (dims->rank == 0 || chance(dice, 20))
        return emit(draft, dtype, dims, "full(shape=%s, fill_value=%s, dtype=%s)",
                    dims_text(draft, dims), literal(draft, dtype), dtype_name(dtype));
    Dims line = {1, {dims->at[roll(dice, 0, dims->rank - 1)]}};
    if (chance(dice, 30)) return emit(draft, DTYPE_I64, &rank_zero, "size(%s)", line.at[0].text);
    if (dtype == DTYPE_BOOL) dtype = DTYPE_I64;
    const char *start = literal(draft, dtype), *step = literal(draft, dtype);
    return emit(draft, dtype, &line, "iota(length=%s, start=%s, step=%s, dtype=%s)",
                line.at[0].text, start, step, dtype_name(dtype));
}

/* A value to stand beside `x`. */
Item *partner_of(Draft *draft, const Item *x, DType dtype) {
    Dice *dice = &draft->dice;
    Item *partner;
    if (draft->inputs.count < 6 && declarable(&x->dims) && chance(dice, 40)) {
        unsigned dropped = chance(dice, 40) ? (unsigned)roll_bits(dice) : 0;
        Dims dims = reduced_dims(draft, &x->dims, dropped, chance(dice, 50));
        partner = add_input(draft, chance(dice, 80) ? dtype : random_dtype(draft), &dims);
        if (dims.rank == x->dims.rank) return convert(draft, partner, dtype);
    } else {
        partner = chance(dice, 25) ? random_source(draft, dtype, &x->dims) : random_value(draft);
    }
    return convert(draft, fitted(draft, partner, &x->dims, true), dtype);
}

/* Pointwise ops */

static bool is_approximate(Op op, DType dtype) {
    return (op >= OP_RSQRT && op <= OP_LGAMMA) || op == OP_ATAN2 ||
           (op == OP_POW && dtype_is(dtype, CLASS_FLOAT));
}

static Op random_op(Draft *draft, DType dtype, bool approximate) {
    for (;;) {
        Op op = (Op)roll(&draft->dice, 0, OP_ATTENTION);
        if (op_is_pointwise(op) && !op_converts(op) && dtype_is(dtype, op_info(op)->accepts) &&
            is_approximate(op, dtype) == approximate)
            return op;
    }
}

/* An op through which a wrong element of either operand shows. */
Item *mixed(Draft *draft, Item *x, Item *y) {
    static const char *const ops[] = {"add", "add", "sub", "mul"};
    const char *op = x->dtype == DTYPE_BOOL ? "bitwise_xor" : ONE_OF(&draft->dice, ops);
    return emit(draft, x->dtype, &x->dims, "%s(%s, %s)", op, use(x), use(y));
}

Item *changed(Draft *draft, Item *x) {
    if (x->dtype == DTYPE_BOOL) return emit(draft, x->dtype, &x->dims, "logical_not(%s)", use(x));
    return emit(draft, x->dtype, &x->dims, "add(%s, 1)", use(x));
}

static void add_pointwise(Draft *draft) {
    Dice *dice = &draft->dice;
    Item *x = random_value(draft);
    x->used = true;
    if (chance(dice, 35)) {
        mixed(draft, x, partner_of(draft, x, x->dtype));
        return;
    }
    Op op = chance(dice, 15) ? OP_WHERE : random_op(draft, x->dtype, false);
    if (chance(dice, 5)) op = OP_SEGMENT_SET;
    const char *operands = x->name;
    if (op == OP_SIGNBIT) /* the sign of a NaN is unspecified */
        operands = context_format(draft->cx, "where(isnan(%s), %s, %s)", x->name,
                                  literal(draft, x->dtype), x->name);
    if (op == OP_WHERE)
        operands =
            context_format(draft->cx, "%s, %s", use(partner_of(draft, x, DTYPE_BOOL)), operands);
    for (int i = op == OP_WHERE ? 2 : 1; i < op_info(op)->arity; i++) {
        const char *next =
            chance(dice, 35) ? literal(draft, x->dtype) : use(partner_of(draft, x, x->dtype));
        operands = context_format(draft->cx, "%s, %s", operands, next);
    }
    Item *result = emit(draft, op_kind(op) == KIND_PREDICATE ? DTYPE_BOOL : x->dtype, &x->dims,
                        "%s(%s)", op_name(op), operands);
    /* Many ops lose most of their operand, which would hide its faults. */
    if (chance(dice, 60)) mixed(draft, x, convert(draft, result, x->dtype));
}

/* The bits of a NaN are unspecified. */
static Item *without_nans(Draft *draft, Item *x) {
    if (!dtype_is(x->dtype, CLASS_FLOAT)) return x;
    return emit(draft, x->dtype, &x->dims, "where(isnan(%s), 1, %s)", use(x), use(x));
}

static Item *bitcast(Draft *draft, Item *x, DType dtype, const Dims *dims) {
    return emit(draft, dtype, dims, "bitcast(%s, dtype=%s)", use(without_nans(draft, x)),
                dtype_name(dtype));
}

/* To a dtype that is no wider, and at times back again. */
Item *reinterpreted(Draft *draft, Item *x, DType dtype, bool and_back) {
    int parts = dtype_bytes(x->dtype) / dtype_bytes(dtype), last = x->dims.rank - 1;
    Dims dims = x->dims;
    if (x->dtype == DTYPE_BOOL || dtype == DTYPE_BOOL || parts == 0 || (parts > 1 && last < 0))
        return x;
    if (parts > 1)
        dims.at[last] = extent_combine(draft, extent_constant(draft, parts), '*', dims.at[last]);
    if (!dims_fit(draft, &dims)) return x;
    Item *result = bitcast(draft, x, dtype, &dims);
    return and_back ? bitcast(draft, changed(draft, result), x->dtype, &x->dims) : result;
}

static void add_cast(Draft *draft) {
    Item *x = random_value(draft);
    DType dtype = (DType)roll(&draft->dice, 0, TENSOR_DTYPE_COUNT - 1);
    if (chance(&draft->dice, 50))
        convert(draft, x, dtype);
    else
        reinterpreted(draft, x, dtype, chance(&draft->dice, 50));
}

static void add_view(Draft *draft) { random_view(draft, random_value(draft)); }

static unsigned random_axes(Draft *draft, const Item *x) {
    return (unsigned)roll(&draft->dice, 1, (1 << x->dims.rank) - 1);
}

static void add_reduction(Draft *draft) {
    Item *x = random_value(draft);
    if (x->dims.rank == 0) return;
    unsigned axes = random_axes(draft, x);
    bool keepdim = chance(&draft->dice, 50);
    Item *result = reduced(draft, x, axes, keepdim);
    if (keepdim && chance(&draft->dice, 70)) mixed(draft, x, convert(draft, result, x->dtype));
}

static Item *exact_factor(Draft *draft, Item *x) {
    return dtype_is(x->dtype, CLASS_FLOAT) ? quantized(draft, x) : x;
}

/* Sums of products of small integers are exact in any order. */
static void add_matmul(Draft *draft) {
    Dice *dice = &draft->dice;
    Item *a = random_value(draft);
    int last = a->dims.rank - 1;
    if (last < 1 || a->dtype == DTYPE_BOOL) return;
    Dims other = a->dims, result = a->dims;
    other.at[last - 1] = a->dims.at[last];
    other.at[last] = result.at[last] =
        chance(dice, 50) ? a->dims.at[last - 1] : extent_constant(draft, roll(dice, 1, 9));
    Dims terms = {2, {dims_elements(draft, &a->dims), result.at[last]}};
    if (!dims_fit(draft, &terms) || !dims_fit(draft, &other) || !dims_fit(draft, &result)) return;
    if (chance(dice, 40)) other = (Dims){2, {other.at[last - 1], other.at[last]}};
    Item *b = declarable(&other) && chance(dice, 50)
                  ? add_input(draft, a->dtype, &other)
                  : convert(draft, fitted(draft, random_value(draft), &other, false), a->dtype);
    Dims line = {1, {result.at[last]}};
    const char *bias =
        chance(dice, 40) ? use(exact_factor(draft, fitted(draft, b, &line, false))) : NULL;
    a = exact_factor(draft, a);
    b = exact_factor(draft, b);
    Item *product = emit(draft, a->dtype, &result, "matmul(%s, %s%s%s)", use(a), use(b),
                         bias ? ", " : "", bias ? bias : "");
    changed(draft, product); /* the sign of a sum of zeros is the library's to choose */
    for (uint32_t i = 0; i < draft->pool.count; i++)
        if (draft->pool.items[i] == product)
            draft->pool.items[i] = draft->pool.items[--draft->pool.count];
}

/* Nothing uses its result, so nothing amplifies its error. */
static void add_near_result(Draft *draft) {
    Dice *dice = &draft->dice;
    Item *x = random_value(draft);
    if (!dtype_is(x->dtype, CLASS_FLOAT)) x = convert(draft, x, DTYPE_F32);
    const char *call;
    if (x->dims.rank > 0 && chance(dice, 30)) {
        const char *axes = axes_text(draft, x->dims.rank, random_axes(draft, x));
        x = quantized(draft, x);
        call = context_format(draft->cx, "%s(%s, dims=%s)", chance(dice, 50) ? "mean" : "var",
                              use(x), axes);
    } else {
        Op op = random_op(draft, x->dtype, true);
        call = context_format(draft->cx, "%s(clamp(%s, -2, 2)%s)", op_name(op), use(x),
                              op_info(op)->arity == 2 ? ", 1.5" : "");
    }
    Item *result = NEW(draft->cx, Item);
    result->name = context_format(draft->cx, NEAR_PREFIX "%d", draft->names++);
    text_printf(&draft->body, "  %s = %s\n", result->name, call);
    VEC_PUSH(draft->cx, draft->results, result);
}

/* Updates */

/* Seldom an input that is updated already, since most such calls are refused. */
static Item *random_target(Draft *draft) {
    Item *target = draft->inputs.items[roll(&draft->dice, 0, draft->inputs.count - 1)];
    if (target->by_value || (target->updated && chance(&draft->dice, 90)))
        target = random_input(draft);
    target->updated = true;
    return target;
}

void update(Draft *draft, Item *destination, Item *value) {
    value = convert(draft, fitted(draft, value, &destination->dims, false), destination->dtype);
    text_printf(&draft->body, "  update %s = %s\n", use(destination), use(value));
}

Item *random_destination(Draft *draft, Item *target) {
    while (chance(&draft->dice, 45)) target = random_writable_view(draft, target);
    return target;
}

static void update_in_place(Draft *draft) {
    Item *destination = random_destination(draft, random_target(draft));
    update(draft, destination,
           mixed(draft, destination, partner_of(draft, destination, destination->dtype)));
}

static void update_from_anything(Draft *draft) {
    Item *value = random_value(draft);
    Item *destination = random_destination(draft, random_target(draft));
    if (chance(&draft->dice, 15))
        text_printf(&draft->body, "  update %s = %s\n", use(destination),
                    literal(draft, destination->dtype));
    else
        update(draft, destination, value);
}

static void update_from_own_view(Draft *draft) {
    Item *target = random_target(draft), *destination = random_destination(draft, target);
    Item *view = chance(&draft->dice, 50) ? random_flip(draft, target) : random_view(draft, target);
    update(draft, destination, changed(draft, view));
}

/* A small input that every element of a large value reads. */
static void update_counter(Draft *draft) {
    Dice *dice = &draft->dice;
    Item *wide = draft->inputs.items[0];
    if (chance(dice, 50)) wide = random_value(draft);
    Dims dims = rank_zero;
    if (wide->dims.rank > 0 && declarable(&wide->dims) && chance(dice, 40))
        dims = (Dims){1, {wide->dims.at[wide->dims.rank - 1]}};
    Item *counter = add_input(draft, wide->dtype, &dims), *next = changed(draft, counter);
    counter->updated = true;
    update(draft, counter, next);
    mixed(draft, wide, chance(dice, 50) ? counter : next);
}

static void update_swap(Draft *draft) {
    Item *a = random_target(draft), *b = add_input(draft, a->dtype, &a->dims);
    b->updated = true;
    update(draft, a, b);
    update(draft, b, chance(&draft->dice, 50) ? a : changed(draft, a));
}

static void update_transpose(Draft *draft) {
    Extent side = draft->declared[1] ? draft->sizes[1] : extent_constant(draft, 33);
    Dims dims = {2, {side, side}};
    if (!dims_fit(draft, &dims)) return;
    Item *x = add_input(draft, random_dtype(draft), &dims);
    x->updated = true;
    Item *transposed = permuted(draft, x, (const int[DRAFT_RANK]){1, 0});
    update(draft, x, chance(&draft->dice, 50) ? transposed : mixed(draft, x, transposed));
}

/* Two slices of one input: shifted, interleaved, or on either side of a cut. */
static void update_slices(Draft *draft) {
    Dice *dice = &draft->dice;
    Item *x = random_target(draft), *a, *b;
    if (x->dims.rank == 0) return;
    int axis = (int)roll(dice, 0, x->dims.rank - 1);
    Extent cut = extent_constant(draft, roll(dice, 1, 4));
    bool shifted = chance(dice, 40);
    if (shifted) {
        Extent back = extent_constant(draft, -cut.values[0]);
        a = sliced(draft, x, axis, &cut, NULL, 1);
        b = sliced(draft, x, axis, NULL, &back, 1);
    } else if (chance(dice, 40)) {
        Extent one = extent_constant(draft, 1);
        a = sliced(draft, x, axis, NULL, NULL, 2);
        b = sliced(draft, x, axis, &one, NULL, 2);
    } else {
        if (chance(dice, 70))
            cut = extent_combine(draft, x->dims.at[axis], '/', extent_constant(draft, 2));
        a = sliced(draft, x, axis, NULL, &cut, 1);
        b = sliced(draft, x, axis, &cut, NULL, 1);
    }
    if (chance(dice, 50)) {
        Item *first = a;
        a = b;
        b = first;
    }
    bool crossed = shifted || chance(dice, 50);
    update(draft, a, changed(draft, crossed ? b : a));
    if (chance(dice, shifted ? 10 : 70)) update(draft, b, changed(draft, crossed ? a : b));
}

/* The fusion */

static void add_statements(Draft *draft, bool hazards) {
    typedef void Maker(Draft *);
    static Maker *const ops[] = {
        add_pointwise, add_pointwise, add_pointwise, add_pointwise, add_view,        add_view,
        add_view,      add_view,      add_reduction, add_cast,      add_near_result, add_matmul,
        add_gather,    add_scatter,   add_attention, add_scan,      add_ordering};
    static Maker *const updates[] = {update_in_place,      update_in_place, update_from_anything,
                                     update_from_own_view, update_counter,  update_counter,
                                     update_swap,          update_slices,   update_slices,
                                     update_transpose,     update_indexed,  add_hazard};
    Dice *dice = &draft->dice;
    if (hazards)
        add_hazard(draft);
    else
        random_input(draft);
    if (hazards && chance(dice, 30)) add_hazard(draft);
    if (!hazards && chance(dice, 30)) random_input(draft);
    /* A size that no input has may come by value. */
    if (!draft->declared[2] && !draft->sizes[2].constant && chance(dice, 30)) {
        Item *size = add_input(draft, DTYPE_I64, &rank_zero);
        size->name = draft->sizes[2].text;
        size->by_value = draft->declared[2] = true;
        Dims line = {1, {draft->sizes[2]}};
        emit(draft, DTYPE_I64, &line, "iota(length=%s)", use(size));
    }
    for (int64_t steps = hazards ? roll(dice, 0, 3) : roll(dice, 1, 9); steps > 0; steps--) {
        Maker *make = chance(dice, 25) ? ONE_OF(dice, updates) : ONE_OF(dice, ops);
        make(draft);
    }
}

static const char *fusion_text(Draft *draft, uint64_t seed) {
    Text text = {.cx = draft->cx};
    text_printf(&text, "fusion seed_%" PRIu64 "(", seed);
    for (uint32_t i = 0; i < draft->inputs.count; i++) {
        const Item *input = draft->inputs.items[i];
        text_printf(&text, "%s%s: %s%s", i > 0 ? ", " : "", input->name, dtype_name(input->dtype),
                    input->by_value ? "" : dims_text(draft, &input->dims));
    }
    text_printf(&text, ") {\n%s", text_string(&draft->body));
    for (uint32_t i = 0; i < draft->results.count; i++)
        text_printf(&text, "%s%s", i > 0 ? ", " : "  return ", draft->results.items[i]->name);
    text_add(&text, draft->results.count > 0 ? "\n}\n" : "}\n");
    return text_string(&text);
}

Sample generate(Context *cx, uint64_t seed, int64_t limit, bool large, bool hazards) {
    Draft draft = {.cx = cx, .dice = {seed}, .limit = limit, .body = {.cx = cx}};
    Dice *dice = &draft.dice;
    draft.dtype = chance(dice, 25) ? DTYPE_F32 : (DType)roll(dice, 0, TENSOR_DTYPE_COUNT - 1);
    choose_sizes(&draft, large || (hazards && chance(dice, 50)));
    add_statements(&draft, hazards);
    if (!hazards && seed % 16 == 5) add_tmem(&draft); /* they take long to compile */
    for (uint32_t i = 0; i < draft.pool.count; i++)
        if (chance(dice, draft.pool.items[i]->used ? (hazards ? 2 : 4) : 95))
            VEC_PUSH(cx, draft.results, draft.pool.items[i]);

    const char *fusion = fusion_text(&draft, seed);
    uint64_t layout_seed = roll_bits(dice);
    Sample sample;
    for (int call = 0; call < CALL_COUNT; call++)
        sample.texts[call] =
            context_format(cx, "%s%s", fusion, call_block(&draft, layout_seed, call));
    return sample;
}
