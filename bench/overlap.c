/* Times the overlap checks of one call with 200 arguments, all of them updated: for two writes to
 * one byte, and for how each pair lies. It needs no GPU. */
#include "runtime/call/binding.h"
#include "runtime/call/example.h"
#include "tools/judge/stopwatch.h"

#include <stdio.h>
#include <stdlib.h>

enum { ARGUMENTS = 200, ROWS = 64, COLUMNS = 48, ROUNDS = 1001 };

/* Where argument `i` is in one buffer. 77 is prime to their number, so they come in no order. */
static const struct {
    const char *name;
    int spacing, row_stride;
} layouts[] = {{"apart", ROWS *COLUMNS, COLUMNS},
               {"columns of one matrix", COLUMNS, ARGUMENTS *COLUMNS}};

static const Graph *make_graph(Context *cx, int spacing, int row_stride) {
    Text text = {.cx = cx};
    text_add(&text, "fusion many(");
    for (int i = 0; i < ARGUMENTS; i++) text_printf(&text, "%sx%d: f32[N, M]", i ? ", " : "", i);
    text_add(&text, ") {\n");
    for (int i = 0; i < ARGUMENTS; i++) text_printf(&text, "update x%d = neg(x%d)\n", i, i);
    text_printf(&text, "}\ncall {\nsize N = %d\nsize M = %d\n", ROWS, COLUMNS);
    for (int i = 0; i < ARGUMENTS; i++)
        text_printf(&text, "tensor x%d = view(all, offset=%d, strides=[%d, 1])\n", i,
                    i * 77 % ARGUMENTS * spacing, row_stride);
    text_add(&text, "}\n");
    return graph_parse(cx, text.bytes, text.length, "many.fw");
}

typedef struct {
    Context cx;
    Binding *binding;
    double microseconds;
} Round;

static void check_once(void *argument) {
    Round *round = argument;
    double start = seconds_now();
    check_memory(&round->cx, round->binding);
    round->microseconds = 1e6 * (seconds_now() - start);
    REQUIRE(&round->cx, round->binding->overlaps.count == 0);
}

static void time_layouts(void *argument) {
    Context *cx = argument;
    for (size_t i = 0; i < COUNT_OF(layouts); i++) {
        const Graph *graph = make_graph(cx, layouts[i].spacing, layouts[i].row_stride);
        fw_call call = example_call_without_data(cx, graph, example_create(cx, graph),
                                                 (fw_device){FW_DEVICE_CPU, 0});
        Binding binding = bind_call(cx, size_rules_create(cx, graph), &call, BIND_PLAN);
        double times[ROUNDS];
        for (int at = 0; at < ROUNDS; at++) {
            Round round = {.binding = &binding};
            fw_status status = context_protect(&round.cx, cx->error, check_once, &round);
            context_release(&round.cx);
            fail_unless_ok(cx, status);
            times[at] = round.microseconds;
        }
        printf("%d arguments, %s: %.1f us\n", ARGUMENTS, layouts[i].name, median(times, ROUNDS));
    }
}

int main(void) {
    Context cx = {0};
    fw_error error;
    fw_status status = context_protect(&cx, &error, time_layouts, &cx);
    if (status != FW_OK) fprintf(stderr, "%s\n", error.message);
    context_release(&cx);
    return status == FW_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
