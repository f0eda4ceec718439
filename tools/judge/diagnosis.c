#include "tools/judge/diagnosis.h"

#include "tools/judge/attention_trace.h"
#include "tools/judge/elements.h"
#include "tools/judge/relation.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { WORST_COUNT = 3, MAX_RANGES = 8, MAX_HEADS = 16 };

static double error_at(const Mismatch *mismatch, const int64_t *index) {
    DType dtype = mismatch->actual.dtype;
    double error = fabs(scalar_as_double(dtype, element_at(&mismatch->actual, index)) -
                        scalar_as_double(dtype, element_at(&mismatch->expected, index)));
    return isnan(error) ? INFINITY : error;
}

static void describe_worst(Text *text, const Mismatch *mismatch) {
    const View *actual = &mismatch->actual;
    struct {
        Cursor at;
        double error;
    } worst[WORST_COUNT + 1];
    int count = 0;
    FOR_EACH_ELEMENT (at, actual) {
        if (!mismatch->differs[at.position]) continue;
        double error = error_at(mismatch, at.index);
        int place = count;
        for (; place > 0 && worst[place - 1].error < error; place--)
            worst[place] = worst[place - 1];
        worst[place].at = at;
        worst[place].error = error;
        if (count < WORST_COUNT) count++;
    }
    for (int i = 0; i < count; i++) {
        const int64_t *index = worst[i].at.index;
        text_printf(text, "  %s %s", i == 0 ? "worst:" : "      ", mismatch->product.name);
        text_integers(text, index, actual->rank);
        text_add(text, " is ");
        scalar_print(text, actual->dtype, element_at(actual, index));
        text_add(text, ", expected ");
        scalar_print(text, actual->dtype, element_at(&mismatch->expected, index));
        text_add(text, "\n");
    }
}

static void describe_poison(Text *text, const Mismatch *mismatch) {
    char poison[sizeof(Scalar)];
    memset(poison, POISON_BYTE, sizeof poison);
    const View *actual = &mismatch->actual;
    int64_t count = 0;
    FOR_EACH_ELEMENT (at, actual)
        count += mismatch->differs[at.position] &&
                 memcmp(view_at(actual, at.index), poison, (size_t)dtype_bytes(actual->dtype)) == 0;
    if (count > 0)
        text_printf(text,
                    "  %" PRId64 " of them hold what the buffer was filled with before the call\n",
                    count);
}

static int64_t count_marked(const bool *marked, int64_t extent) {
    int64_t count = 0;
    for (int64_t i = 0; i < extent; i++) count += marked[i];
    return count;
}

static void describe_indices(Text *text, const bool *marked, int64_t extent, const char *noun) {
    int64_t count = count_marked(marked, extent), ranges = 0;
    if (count == extent) {
        text_printf(text, "all %" PRId64 " %s\n", extent, noun);
        return;
    }
    text_printf(text, "%" PRId64 " of %" PRId64 " %s:", count, extent, noun);
    int64_t last = 0;
    for (int64_t i = 0; i < extent; i++) {
        if (!marked[i]) continue;
        int64_t first = i;
        while (i + 1 < extent && marked[i + 1]) i++;
        last = i;
        if (++ranges > MAX_RANGES) continue;
        text_printf(text, "%s %" PRId64, ranges > 1 ? "," : "", first);
        if (i > first) text_printf(text, "-%" PRId64, i);
    }
    if (ranges > MAX_RANGES) text_printf(text, ", and more up to %" PRId64, last);
    text_add(text, "\n");
}

static const bool *marked_along(Context *cx, const View *view, const bool *differs, int axis) {
    bool *marked = NEW_ARRAY(cx, bool, (size_t)view->shape[axis]);
    FOR_EACH_ELEMENT (at, view) marked[at.index[axis]] |= differs[at.position];
    return marked;
}

static void describe_axes(Text *text, const View *view, const bool *differs) {
    for (int axis = 0; axis < view->rank; axis++) {
        const bool *marked = marked_along(text->cx, view, differs, axis);
        text_printf(text, "  axis %d: ", axis);
        describe_indices(text, marked, view->shape[axis], "indices");
    }
}

static void describe_heads(Text *text, const TracedRows *rows) {
    int64_t heads = rows->shape[1], length = rows->shape[2], count = 0;
    for (int64_t head = 0; head < rows->shape[0] * heads; head++) {
        const bool *own = &rows->marked[head * length];
        if (count_marked(own, length) == 0 || ++count > MAX_HEADS) continue;
        text_printf(text, "    batch entry %" PRId64 ", head %" PRId64 ": ", head / heads,
                    head % heads);
        describe_indices(text, own, length, "rows");
    }
    if (count > MAX_HEADS) text_printf(text, "    and %" PRId64 " more heads\n", count - MAX_HEADS);
}

static void describe_attention(Text *text, const Graph *graph, const int64_t *sizes,
                               Product product, const bool *differs) {
    static const char *const nouns[] = {"batch entries", "heads", "rows"};
    TracedRows rows = trace_attention_rows(text->cx, graph, sizes, product, differs);
    if (!rows.attention) return;
    const View view = {.rank = 3, .shape = {rows.shape[0], rows.shape[1], rows.shape[2]}};
    text_printf(text, "  they come from the attention on line %d, in\n",
                source_position(&graph->source, rows.attention->span).line);
    for (int axis = 0; axis < view.rank; axis++) {
        text_add(text, "    ");
        describe_indices(text, marked_along(text->cx, &view, rows.marked, axis), view.shape[axis],
                         nouns[axis]);
    }
    if (count_marked(rows.marked, view_elements(&view)) < view_elements(&view))
        describe_heads(text, &rows);
}

static void describe_mismatch(Text *text, const Mismatch *mismatch) {
    int64_t elements = view_elements(&mismatch->actual);
    text_printf(text, "%s: %" PRId64 " of %" PRId64 " elements differ (%s)\n",
                product_label(text->cx, mismatch->product), mismatch->count, elements,
                percent_string(text->cx, mismatch->count, elements));
    describe_worst(text, mismatch);
    if (!mismatch->product.updated) describe_poison(text, mismatch);
    describe_axes(text, &mismatch->actual, mismatch->differs);
    describe_attention(text, mismatch->graph, mismatch->sizes, mismatch->product,
                       mismatch->differs);
    describe_rearrangement(text, mismatch);
}

const char *comparison_string(Context *cx, const Comparison *comparison) {
    Text text = {.cx = cx};
    FOR_EACH (mismatch, comparison->mismatches) describe_mismatch(&text, mismatch);
    FOR_EACH (stray, comparison->strays)
        text_printf(&text,
                    "memory of %s: %" PRId64 " bytes differ that the call must not write, the "
                    "first at offset %" PRId64 "\n",
                    stray->name, stray->count, stray->first);
    return text_string(&text);
}

static Tally *find_tally(History *history, const Mismatch *mismatch) {
    Product product = mismatch->product;
    FOR_EACH (tally, history->tallies)
        if (tally->product.updated == product.updated && tally->product.index == product.index)
            return tally;
    uint32_t *counts = NEW_ARRAY(history->cx, uint32_t, (size_t)view_elements(&mismatch->actual));
    VEC_PUSH(history->cx, history->tallies,
             (Tally){mismatch->graph, mismatch->sizes, product, mismatch->actual, 0, counts});
    return &history->tallies.items[history->tallies.count - 1];
}

void history_add(History *history, const Comparison *comparison) {
    history->runs++;
    if (comparison_agrees(comparison)) return;
    if (history->failed_runs++ == 0) history->first = comparison_string(history->cx, comparison);
    FOR_EACH (mismatch, comparison->mismatches) {
        Tally *tally = find_tally(history, mismatch);
        tally->runs++;
        for (int64_t i = view_elements(&tally->view); i-- > 0;)
            tally->counts[i] += mismatch->differs[i];
    }
}

static void describe_tally(Text *text, const Tally *tally) {
    int64_t elements = view_elements(&tally->view), ever = 0, always = 0;
    bool *differed = NEW_ARRAY(text->cx, bool, (size_t)elements);
    for (int64_t i = 0; i < elements; i++) {
        differed[i] = tally->counts[i] > 0;
        ever += differed[i];
        always += tally->counts[i] == tally->runs;
    }
    text_printf(text, "%s differs in %" PRId64 " of these runs",
                product_label(text->cx, tally->product), tally->runs);
    if (tally->runs == 1)
        text_printf(text, ", in %" PRId64 " elements\n", ever);
    else if (ever == always)
        text_printf(text, ", in the same %" PRId64 " elements each time\n", ever);
    else
        text_printf(text,
                    ", not in the same elements each time: %" PRId64 " in some run, %" PRId64
                    " in every one\n",
                    ever, always);
    describe_axes(text, &tally->view, differed);
    describe_attention(text, tally->graph, tally->sizes, tally->product, differed);
}

void describe_history(Text *text, const History *history) {
    if (history->failed_runs == 0) return;
    text_add(text, history->first);
    if (history->failed_runs == 1) return;
    text_printf(text, "That is the first of %" PRId64 " runs that differ.\n", history->failed_runs);
    FOR_EACH (tally, history->tallies) describe_tally(text, tally);
}
