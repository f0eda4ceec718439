/* The alias check against brute force, on small random updates through views of arguments that may
 * overlap. The truth comes from lists of byte addresses, and shares no code with the compiler. */
#include "passes/alias/witness.h"
#include "runtime/api/program.h"
#include "tests/judges/generator/draft.h"
#include "tests/main.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_AXES = 4, MOST_ELEMENTS = 160, NOWHERE = -1, USUAL_CASES = 20000 };

/* A view: its text, and the first byte of each element in row-major order. */
typedef struct {
    const char *text;
    int rank, bytes, count;
    int shape[MOST_AXES], places[MOST_ELEMENTS];
} Places;

typedef struct {
    Context cx;
    Dice dice;
    bool named; /* the inputs' extents are named sizes */
    Text declarations, call;
} Case;

static int pick(Case *c, int low, int high) { return (int)roll(&c->dice, low, high); }

static int count_of(const Places *view, int from, int to) {
    int count = 1;
    for (int axis = from; axis < to; axis++) count *= view->shape[axis];
    return count;
}

static const char *list_of(Case *c, const int *values, int count) {
    Text text = {.cx = &c->cx};
    for (int i = 0; i < count; i++) text_printf(&text, "%s%d", i ? ", " : "", values[i]);
    return context_format(&c->cx, "[%s]", text_string(&text));
}

/* Views */

/* Along one axis, element i of the result is element first + i * step, or is padding. */
static Places stepped(const Places *x, int axis, int extent, int first, int step,
                      const char *text) {
    Places view = *x;
    view.text = text;
    view.shape[axis] = extent;
    view.count = count_of(&view, 0, view.rank);
    int inner = count_of(x, axis + 1, x->rank);
    for (int i = 0; i < view.count; i++) {
        int from = first + i / inner % extent * step;
        view.places[i] =
            from < 0 || from >= x->shape[axis]
                ? NOWHERE
                : x->places[(i / inner / extent * x->shape[axis] + from) * inner + i % inner];
    }
    return view;
}

static Places slice_of(Case *c, const Places *x, int axis, int extent) {
    int length = x->shape[axis], most = extent > 1 ? (length - 1) / (extent - 1) : 1;
    int step = pick(c, 1, most < 3 ? most : 3), span = extent > 0 ? (extent - 1) * step + 1 : 0;
    int start = pick(c, 0, length - span), stop = start + span;
    const char *from = start == 0 ? "" : context_format(&c->cx, ", start=%d", start);
    const char *to =
        stop == length ? "" : context_format(&c->cx, ", stop=%d", stop - pick(c, 0, 1) * length);
    return stepped(
        x, axis, extent, start, step,
        context_format(&c->cx, "slice(%s, dim=%d%s%s, step=%d)", x->text, axis, from, to, step));
}

static Places flip_of(Case *c, const Places *x, int axis) {
    return stepped(x, axis, x->shape[axis], x->shape[axis] - 1, -1,
                   context_format(&c->cx, "flip(%s, dims=[%d])", x->text, axis));
}

static Places pad_of(Case *c, const Places *x, int axis, int extent) {
    int before = pick(c, 0, extent - x->shape[axis]), widths[2 * MOST_AXES] = {0},
        count = 2 * (x->rank - axis);
    widths[count - 2] = before;
    widths[count - 1] = extent - x->shape[axis] - before;
    return stepped(
        x, axis, extent, -before, 1,
        context_format(&c->cx, "pad(%s, pad_widths=%s)", x->text, list_of(c, widths, count)));
}

static Places permute_of(Case *c, const Places *x) {
    Places view = *x;
    int order[MOST_AXES];
    shuffle_axes(&c->dice, x->rank, order);
    for (int axis = 0; axis < x->rank; axis++) view.shape[axis] = x->shape[order[axis]];
    for (int i = 0; i < x->count; i++) {
        int from = 0;
        for (int axis = 0; axis < x->rank; axis++)
            from += i / count_of(&view, axis + 1, x->rank) % view.shape[axis] *
                    count_of(x, order[axis] + 1, x->rank);
        view.places[i] = x->places[from];
    }
    view.text = context_format(&c->cx, "permute(%s, dims=%s)", x->text, list_of(c, order, x->rank));
    return view;
}

static Places reshape_of(Case *c, const Places *x, int rank, const int *shape) {
    Places view = *x;
    view.rank = rank;
    memcpy(view.shape, shape, sizeof(int) * (size_t)rank);
    view.text = context_format(&c->cx, "reshape(%s, shape=%s)", x->text,
                               rank == 1 ? "[-1]" : list_of(c, shape, rank));
    return view;
}

static Places random_views(Case *c, Places view, int count) {
    for (; count > 0; count--) {
        int axis = pick(c, 0, view.rank - 1), kind = pick(c, 0, 5), rows = pick(c, 2, 4);
        if (kind <= 2)
            view = slice_of(c, &view, axis, pick(c, view.shape[axis] > 0, view.shape[axis]));
        else if (kind == 3)
            view = flip_of(c, &view, axis);
        else if (kind == 4)
            view = permute_of(c, &view);
        else if (view.count > 0 && view.count % rows == 0)
            view = reshape_of(c, &view, 2, (const int[]){rows, view.count / rows});
        else
            view = reshape_of(c, &view, 1, &view.count);
    }
    return view;
}

/* Cuts, pads, stretches or reshapes a view to the shape of `like`. */
static Places fitted_to(Case *c, Places view, const Places *like) {
    bool by_axis = view.rank == like->rank && chance(&c->dice, 85);
    if (!by_axis) view = reshape_of(c, &view, 1, &view.count);
    for (int shrink = 1; shrink >= 0; shrink--) {
        for (int axis = 0; axis < view.rank; axis++) {
            int extent = by_axis ? like->shape[axis] : like->count;
            if (shrink && view.shape[axis] > extent) view = slice_of(c, &view, axis, extent);
            if (shrink || view.shape[axis] == extent) continue;
            if (view.shape[axis] != 1 || c->named) {
                view = pad_of(c, &view, axis, extent);
                continue;
            }
            view = stepped(&view, axis, extent, 0, 0, view.text);
            view.text = context_format(&c->cx, "expand(%s, shape=%s)", view.text,
                                       list_of(c, view.shape, view.rank));
        }
    }
    return by_axis ? view : reshape_of(c, &view, like->rank, like->shape);
}

/* Arguments, all in one storage */

static Places random_argument(Case *c, const char *name, const Places *like) {
    static const char *const dtypes[] = {[1] = "u8", [2] = "i16", [4] = "i32"};
    Places view = {name, pick(c, 1, 3), chance(&c->dice, 80) ? 4 : pick(c, 1, 2), 0, {0}, {0}};
    for (int axis = 0; axis < view.rank; axis++)
        view.shape[axis] = pick(c, 1, view.rank == 1 ? 24 : view.rank == 2 ? 8 : 5);
    if (like && chance(&c->dice, 50)) {
        view.rank = like->rank;
        memcpy(view.shape, like->shape, sizeof view.shape);
    }
    view.count = count_of(&view, 0, view.rank);
    int strides[MOST_AXES], order[MOST_AXES] = {0, 1, 2, 3},
                            offset = chance(&c->dice, 50) ? pick(c, 0, 12) : 0;
    if (chance(&c->dice, 25)) shuffle_axes(&c->dice, view.rank, order);
    for (int i = view.rank - 1, stride = chance(&c->dice, 25) ? pick(c, 2, 3) : 1; i >= 0; i--) {
        int axis = order[i];
        strides[axis] = chance(&c->dice, 15)  ? -stride
                        : chance(&c->dice, 5) ? pick(c, 0, 3)
                                              : stride;
        if (strides[axis] < 0) offset += stride * (view.shape[axis] - 1);
        stride *= view.shape[axis] + chance(&c->dice, 20);
    }
    for (int i = 0; i < view.count; i++) {
        view.places[i] = offset * view.bytes;
        for (int axis = 0; axis < view.rank; axis++)
            view.places[i] += i / count_of(&view, axis + 1, view.rank) % view.shape[axis] *
                              strides[axis] * view.bytes;
    }
    text_printf(&c->declarations, "%s%s: %s[", like ? ", " : "", name, dtypes[view.bytes]);
    for (int axis = 0; axis < view.rank; axis++) {
        text_add(&c->declarations, axis ? ", " : "");
        if (c->named) text_printf(&c->call, "size %s%d = %d\n", name, axis, view.shape[axis]);
        text_printf(&c->declarations, "%s%d", c->named ? name : "",
                    c->named ? axis : view.shape[axis]);
    }
    text_add(&c->declarations, "]");
    text_printf(&c->call, "tensor %s = view(m, offset=%d, strides=%s)\n", name, offset,
                list_of(c, strides, view.rank));
    return view;
}

/* The truth */

static bool touch(const Places *a, int i, const Places *b, int j) {
    return a->places[i] != NOWHERE && a->places[i] < b->places[j] + b->bytes &&
           b->places[j] < a->places[i] + a->bytes;
}

static bool crosses(const Places *read, const Places *written) {
    for (int i = 0; i < read->count; i++)
        for (int j = 0; j < written->count; j++)
            if (i != j && touch(read, i, written, j)) return true;
    return false;
}

static int position_of(const Places *view, const int64_t *index) {
    int64_t position = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        if (index[axis] < 0 || index[axis] >= view->shape[axis]) return NOWHERE;
        position = position * view->shape[axis] + index[axis];
    }
    return (int)position;
}

static bool is_real(const Witness *witness, const Places *arguments, const Places *written,
                    const Places *reads, int count) {
    int reader = position_of(written, witness->read.iteration),
        writer = position_of(written, witness->write.iteration);
    const Places *source = &arguments[witness->read.site.access->buffer->id];
    int seen = position_of(source, witness->read.element),
        stored = position_of(arguments, witness->write.element);
    if (reader == NOWHERE || writer == NOWHERE || seen == NOWHERE || stored == NOWHERE ||
        reader == writer || arguments->places[stored] != written->places[writer])
        return false;
    for (int i = 0; i < count; i++)
        if (reads[i].places[reader] == source->places[seen] &&
            touch(&reads[i], reader, written, writer))
            return true;
    return false;
}

static struct {
    int cases, safe, accepted, for_all_sizes, proved;
} tally;

static void judge_case(void *argument) {
    Case *c = argument;
    Context *cx = &c->cx;
    Places arguments[2] = {random_argument(c, "x", NULL)}, reads[2];
    arguments[1] = random_argument(c, "y", arguments);
    const Places written = random_views(c, arguments[0], pick(c, 0, 3));
    if (crosses(&written, &written)) return; /* the call would be refused */
    const char *dtype = written.bytes == 4   ? "i32"
                        : written.bytes == 2 ? "i16"
                                             : "u8",
               *value = "1";
    int count = pick(c, 1, 2);
    bool unsafe = false;
    for (int i = 0; i < count; i++) {
        const Places *base = chance(&c->dice, 15) ? &written : &arguments[chance(&c->dice, 35)];
        reads[i] = fitted_to(c, random_views(c, *base, pick(c, 0, 2)), &written);
        unsafe |= crosses(&reads[i], &written);
        value = context_format(cx, "add(cast(%s, dtype=%s), %s)", reads[i].text, dtype, value);
    }
    const char *text =
        context_format(cx, "fusion f(%s) {\nupdate %s = %s\n}\ncall {\n%s}\n",
                       text_string(&c->declarations), written.text, value, text_string(&c->call));
    const Plan *plan = plan_for_call(cx, graph_parse(cx, text, strlen(text), "case.fw"),
                                     &(Options){.plan.on_hazard = FW_ON_HAZARD_REJECT}, NULL);
    const Verdict *verdict = plan->verdicts;
    bool accepted = verdict->verdict == FW_VERDICT_SAFE;
    tally.cases++;
    tally.safe += !unsafe;
    tally.accepted += accepted;
    tally.for_all_sizes += accepted && !(verdict->grounds & GROUND_IN_CALL);
    if (accepted && unsafe) fail(cx, FW_ERR_INTERNAL, "this is called safe:\n%s", text);
    if (unsafe && verdict->racing.count == 0)
        fail(cx, FW_ERR_INTERNAL, "the plan's race is not seen:\n%s", text);
    if (accepted) return;
    Witness witness = find_witness(plan, verdict->ruling);
    tally.proved += witness.proved;
    if (witness.proved && !is_real(&witness, arguments, &written, reads, count))
        fail(cx, FW_ERR_INTERNAL, "the witness is false:\n%s", text);
}

START_TEST(verdicts_and_witnesses_are_true) {
    const char *given = getenv("FUSEWIRE_SEEDS");
    int wanted = given ? (int)strtol(given, NULL, 10) : USUAL_CASES;
    for (uint64_t seed = 0; tally.cases < wanted; seed++) {
        Case c = {.dice = {seed}, .named = seed % 2, .declarations.cx = &c.cx, .call.cx = &c.cx};
        fw_error error;
        if (context_protect(&c.cx, &error, judge_case, &c) != FW_OK)
            ck_abort_msg("seed %" PRIu64 ": %s", seed, error.message);
        context_release(&c.cx);
    }
    printf("Of %d cases, %d are safe, and %d of those were accepted (%d for all sizes and "
           "addresses).\n"
           "Of the %d hazards, %d have a proved witness.\n",
           tally.cases, tally.safe, tally.accepted, tally.for_all_sizes,
           tally.cases - tally.accepted, tally.proved);
    fflush(stdout);
    ck_assert_int_ge(tally.safe, tally.cases / 5);
    ck_assert_int_ge(tally.accepted, tally.safe - tally.safe / 100);
    ck_assert_int_ge(tally.proved, (tally.cases - tally.safe) - (tally.cases - tally.safe) / 100);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("brute force");
    tcase_add_test(add_case(suite, "verdicts"), verdicts_and_witnesses_are_true);
    return suite;
}
