#include "tools/repro/data.h"

#include <string.h>

/* Whole elements of any dtype, and a prime number of words, so that no usual shape repeats with it.
 */
enum { PATTERN_BYTES = 2039 * 8, LINE_BYTES = 44 };

/* In a sparse storage, bytes that are not live keep the zero that they were allocated with. */
static void repeat_pattern(const Arena *arena, size_t bytes) {
    char *data = arena_data(arena);
    FOR_EACH (range, arena->live) {
        for (size_t at = range->begin; at < range->end && at < ARENA_MARGIN + bytes; at++)
            if (at >= ARENA_MARGIN + PATTERN_BYTES)
                arena->base[at] = data[(at - ARENA_MARGIN) % PATTERN_BYTES];
    }
}

ReproData repro_data(Context *cx, const Graph *recorded) {
    ReproData data = {.start = trial_create(cx, recorded),
                      .products = graph_products(cx, recorded)};
    for (uint32_t i = 0; i < data.start->example->storages.count; i++)
        repeat_pattern(&data.start->storages[i], data.start->example->storages.items[i].bytes);
    data.right = trial_succeeded(cx, trial_run_reference(cx, data.start));
    data.tolerance = tolerance_for_trial(cx, data.start);
    return data;
}

void print_pattern(Text *text, const ReproData *data, uint32_t storage, const char *indent) {
    size_t bytes = data->start->example->storages.items[storage].bytes;
    const unsigned char *pattern =
        (const unsigned char *)arena_data(&data->start->storages[storage]);
    text_printf(text, "%s\"", indent);
    for (size_t at = 0; at < bytes && at < PATTERN_BYTES; at++) {
        if (at > 0 && at % LINE_BYTES == 0) text_printf(text, "\"\n%s\"", indent);
        text_printf(text, "%02x", pattern[at]);
    }
    text_add(text, "\"");
}

void print_graph_lines(Text *text, const Graph *graph, const char *prefix) {
    Text whole = {.cx = text->cx};
    graph_print(&whole, graph);
    for (const char *line = text_string(&whole); *line; line += strcspn(line, "\n") + 1) {
        text_add(text, prefix);
        text_append(text, line, strcspn(line, "\n") + 1);
    }
}
