/* Random fusions of reductions and scans over one shape, with what uses their results. */
#include "tests/judges/generator/draft.h"

#include <inttypes.h>

enum { FOLD_RANK = 4 };

typedef VEC(const char *) Names;

typedef struct {
    Context *cx;
    Dice dice;
    int rank;
    int64_t extents[FOLD_RANK];
    const char *sizes[FOLD_RANK];
    unsigned folded; /* a bit for each axis */
    const char *dtype, *wide;
    Names full, rows, results;
    Text text;
    int names;
} Writer;

static const char *list_extents(Writer *w, unsigned ones) {
    Text text = {.cx = w->cx};
    for (int axis = 0; axis < w->rank; axis++)
        text_printf(&text, "%s%s", axis ? ", " : "", ones >> axis & 1 ? "1" : w->sizes[axis]);
    return text_string(&text);
}

static const char *list_axes(Writer *w, unsigned axes) {
    Text text = {.cx = w->cx};
    for (int axis = 0; axis < w->rank; axis++)
        if (axes >> axis & 1) text_printf(&text, "%s%d", text.length ? ", " : "", axis);
    return text_string(&text);
}

static const char *pick(Writer *w, const Names *names) {
    return names
        ->items[chance(&w->dice, 50) ? names->count - 1 : roll(&w->dice, 0, names->count - 1)];
}

static void define(Writer *w, Names *names, const char *value) {
    const char *name = context_format(w->cx, "t%d", w->names++);
    text_printf(&w->text, "  %s = %s\n", name, value);
    VEC_PUSH(w->cx, *names, name);
}

static void choose_shape(Writer *w, int64_t limit) {
    static const int64_t lengths[] = {1,   2,   3,    7,    8,    16,    33,   64,
                                      100, 257, 1024, 2401, 4096, 20000, 70001};
    w->rank = (int)roll(&w->dice, 1, FOLD_RANK);
    w->folded = (unsigned)roll(&w->dice, 1, (1 << w->rank) - 1);
    if (chance(&w->dice, 50)) w->folded |= 1u << (w->rank - 1);
    int order[DRAFT_RANK];
    shuffle_axes(&w->dice, w->rank, order);
    for (int i = 0; i < w->rank; i++) {
        int64_t extent = ONE_OF(&w->dice, lengths);
        if (extent > limit || (i == w->rank - 1 && chance(&w->dice, 30)))
            extent = roll(&w->dice, 1, limit);
        limit /= w->extents[order[i]] = extent;
        w->sizes[order[i]] = chance(&w->dice, 50) ? context_format(w->cx, "N%d", order[i])
                                                  : context_format(w->cx, "%" PRId64, extent);
    }
}

static const char *reduce(Writer *w, unsigned axes, bool keepdim) {
    static const char *const ops[] = {"sum", "sum", "mean", "var", "max", "min"};
    const char *op = ONE_OF(&w->dice, ops);
    return context_format(w->cx, "%s(%s, dims=[%s], keepdim=%s%s)", op, pick(w, &w->full),
                          list_axes(w, axes), keepdim ? "true" : "false",
                          op[0] == 'v' ? ", correction=0" : "");
}

/* Mostly along an axis that is reduced, and sometimes from the end. */
static void define_scan(Writer *w, const char *x) {
    static const char *const ops[] = {"cumsum", "cumsum", "cummax", "cummin", "logcumsumexp"};
    int axis = (int)roll(&w->dice, 0, w->rank - 1);
    if (chance(&w->dice, 70)) axis = 31 - __builtin_clz(w->folded);
    bool flips = chance(&w->dice, 25);
    if (flips) x = context_format(w->cx, "flip(%s, dims=[%d])", x, axis);
    x = context_format(w->cx, "%s(%s, dim=%d)", ONE_OF(&w->dice, ops), x, axis);
    define(w, &w->full, flips ? context_format(w->cx, "flip(%s, dims=[%d])", x, axis) : x);
}

static const char *combine(Writer *w, const Names *first, const Names *second) {
    static const char *const ops[] = {"add", "sub", "mul", "maximum"};
    const char *op = ONE_OF(&w->dice, ops), *x = pick(w, first);
    return context_format(w->cx, "%s(%s, %s)", op, x, pick(w, second));
}

static void add_statement(Writer *w) {
    int64_t kind = roll(&w->dice, 0, 14);
    const char *x = pick(w, &w->full), *axes = list_axes(w, w->folded);
    if (kind <= 2) {
        define(w, &w->rows, reduce(w, w->folded, true));
    } else if (kind <= 5) {
        define(w, &w->full, combine(w, &w->full, kind == 5 ? &w->full : &w->rows));
    } else if (kind == 6) {
        define(w, &w->rows, combine(w, &w->rows, &w->rows));
    } else if (kind == 7) {
        define(w, &w->full, context_format(w->cx, "mul(%s, cast(w, dtype=%s))", x, w->wide));
    } else if (kind == 8) {
        define(w, &w->full,
               context_format(w->cx, "exp(sub(%s, max(%s, dims=[%s], keepdim=true)))", x, x, axes));
        define(w, &w->rows,
               context_format(w->cx, "sum(t%d, dims=[%s], keepdim=true)", w->names - 1, axes));
    } else if (kind == 9) {
        unsigned others = chance(&w->dice, 70) ? ~w->folded : (unsigned)roll_bits(&w->dice);
        if (others % (1u << w->rank)) define(w, &w->results, reduce(w, others, false));
    } else if (kind == 10) {
        define(
            w, &w->full,
            context_format(w->cx, "flip(%s, dims=[%d])", x, (int)roll(&w->dice, 0, w->rank - 1)));
    } else if (kind == 11) {
        define(w, &w->full, context_format(w->cx, "segment_set(%s)", x));
    } else {
        define_scan(w, x);
    }
}

static void add_ending(Writer *w) {
    define(w, &w->rows, reduce(w, w->folded, true));
    if (chance(&w->dice, 70)) define(w, &w->full, combine(w, &w->full, &w->rows));
    const char *value =
        context_format(w->cx, "cast(%s, dtype=%s)", w->full.items[w->full.count - 1], w->dtype);
    int64_t kind = roll(&w->dice, 0, 3);
    if (kind <= 1) text_printf(&w->text, "  update %c = %s\n", "xy"[kind], value);
    if (kind == 2) define(w, &w->results, value);
    if (chance(&w->dice, 30))
        text_printf(&w->text, "  update s = add(s, cast(%s, dtype=%s))\n", pick(w, &w->rows),
                    w->dtype);
    if (kind == 3 || chance(&w->dice, 30))
        define(w, &w->results, context_format(w->cx, "neg(%s)", pick(w, &w->rows)));
    for (uint32_t i = 0; i < w->results.count; i++)
        text_printf(&w->text, "%s%s", i ? ", " : "  return ", w->results.items[i]);
    text_add(&w->text, "\n}\n");
}

static void add_layout(Writer *w, const char *name) {
    int order[DRAFT_RANK] = {0, 1, 2, 3};
    int64_t strides[FOLD_RANK] = {0}, stride = 1;
    if (chance(&w->dice, 30)) shuffle_axes(&w->dice, w->rank, order);
    for (int i = w->rank - 1; i >= 0; i--) {
        strides[order[i]] = stride;
        stride *= w->extents[order[i]];
        if (chance(&w->dice, 15)) stride += roll(&w->dice, 1, 8);
    }
    int offset = chance(&w->dice, 20) ? (int)roll(&w->dice, 1, 4) : 0;
    text_printf(&w->text, "  tensor %s = view(%s, offset=%d, strides=[", name, name, offset);
    for (int axis = 0; axis < w->rank; axis++)
        text_printf(&w->text, "%s%" PRId64, axis ? ", " : "", strides[axis]);
    text_add(&w->text, "])\n");
}

const char *generate_folds(Context *cx, uint64_t seed, int64_t limit) {
    static const char *const dtypes[] = {"f32", "f32", "bf16", "f16", "f64"};
    Writer w = {cx, {seed}, .text = {.cx = cx}};
    choose_shape(&w, limit);
    w.dtype = ONE_OF(&w.dice, dtypes);
    w.wide = w.dtype == dtypes[4] || chance(&w.dice, 10) ? w.dtype : "f32";
    const char *whole = list_extents(&w, 0);
    text_printf(&w.text, "fusion folds(x: %s[%s], y: %s[%s], w: %s[%s], s: %s[%s]) {\n", w.dtype,
                whole, w.dtype, whole, w.dtype, list_extents(&w, ~w.folded), w.dtype,
                list_extents(&w, w.folded));
    define(&w, &w.rows, context_format(cx, "cast(s, dtype=%s)", w.wide));
    define(&w, &w.full, context_format(cx, "cast(y, dtype=%s)", w.wide));
    define(&w, &w.full, context_format(cx, "cast(x, dtype=%s)", w.wide));
    for (int64_t count = roll(&w.dice, 0, 7); count > 0; count--) add_statement(&w);
    add_ending(&w);
    text_printf(&w.text, "call {\n  seed %" PRIu64 "\n", seed);
    for (int axis = 0; axis < w.rank; axis++)
        if (w.sizes[axis][0] == 'N')
            text_printf(&w.text, "  size N%d = %" PRId64 "\n", axis, w.extents[axis]);
    add_layout(&w, "x");
    add_layout(&w, "y");
    text_add(&w.text, "}\n");
    return text_string(&w.text);
}
