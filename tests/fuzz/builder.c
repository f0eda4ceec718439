/* Fuzzes the C builder. Each line of the input is a call, with its fields between bars:
 *
 *   i|NAME|TYPE     n|INTEGER     f|FLOAT     o|OP|VALUES|ATTRIBUTES|RESULT COUNT
 *   u|VALUES        r|VALUE       s|NAME|SIZE
 *
 * A value is a letter: `a` is the first that the graph gave out. Text before an `@` is a fusion to
 * start from. A twin graph gets only the calls that succeed, and the two must end the same. */
#include "tests/fuzz/fuzz.h"

enum { FIELDS = 5, MOST_VALUES = 8 };

typedef struct {
    const char *fields[FIELDS];
    uint32_t value_count;             /* that each graph has given out */
    fw_value given[2][UINT8_MAX + 1]; /* by graph, from 1 */
} Line;

/* Now and then a value is none, or one of the other graph's. */
static size_t read_values(const Line *line, int twin, const char *letters,
                          fw_value values[MOST_VALUES]) {
    size_t count = 0;
    for (; count < MOST_VALUES && letters[count]; count++) {
        uint32_t number = (uint8_t)(letters[count] - 'a' + 1) % (line->value_count + 2);
        values[count] =
            number > line->value_count ? line->given[!twin][1] : line->given[twin][number];
    }
    return count;
}

static fw_status call(fw_graph *const graphs[2], int twin, const Line *line, fw_value *results,
                      fw_error *error) {
    fw_graph *graph = graphs[twin];
    const char *const *field = line->fields;
    fw_value values[MOST_VALUES] = {0};
    size_t count = read_values(line, twin, field[*field[0] == 'o' ? 2 : 1], values);
    size_t result_count = *field[4] ? (size_t)(*field[4] & 7) : 1;
    switch (*field[0]) {
    case 'i': return fw_graph_input(graph, field[1], field[2], results, error);
    case 'n': return fw_graph_int(graph, strtoll(field[1], NULL, 10), results, error);
    case 'f': return fw_graph_float(graph, strtod(field[1], NULL), results, error);
    case 'u': return fw_graph_update(graph, values[0], values[1], error);
    case 'r': return fw_graph_output(graph, values[0], error);
    case 's': return fw_graph_example_size(graph, field[1], strtoll(field[2], NULL, 10), error);
    default:
        return fw_graph_op(graph, field[1], values, count, *field[3] ? field[3] : NULL, results,
                           result_count, error);
    }
}

/* Of a value in each graph, or with NULL of the whole graphs. */
static void expect_same_text(fw_graph *const graphs[2], const fw_value *values) {
    char *texts[2];
    for (int i = 0; i < 2; i++) {
        fw_error error;
        fw_status status = values ? fw_graph_type(graphs[i], values[i], &texts[i], &error)
                                  : fw_graph_print(graphs[i], &texts[i], &error);
        if (!succeeded(status, &error)) texts[i] = strdup(error.message);
        EXPECT(texts[i], "out of memory");
    }
    EXPECT(strcmp(texts[0], texts[1]) == 0, "refused calls made\n%s\nout of\n%s", texts[0],
           texts[1]);
    fw_text_free(texts[0]);
    fw_text_free(texts[1]);
}

static void call_both(fw_graph *const graphs[2], Line *line) {
    fw_value results[2][MOST_VALUES] = {0};
    fw_error error;
    if (succeeded(call(graphs, 0, line, results[0], &error), &error))
        EXPECT(call(graphs, 1, line, results[1], &error) == FW_OK, "%s", error.message);
    for (int i = 0; results[0][i].id || results[1][i].id; i++) {
        expect_same_text(graphs, (fw_value[]){results[0][i], results[1][i]});
        if (line->value_count == UINT8_MAX) continue;
        line->value_count++;
        for (int twin = 0; twin < 2; twin++)
            line->given[twin][line->value_count] = results[twin][i];
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    char *text = strndup((const char *)data, size);
    EXPECT(text, "out of memory");
    char *at = strchr(text, '@'), *rest = at ? at + 1 : text;
    fw_graph *graphs[2];
    for (int i = 0; i < 2; i++)
        if (!at || fw_graph_parse(text, (size_t)(at - text), NULL, &graphs[i], NULL) != FW_OK)
            EXPECT(fw_graph_create("f", &graphs[i], NULL) == FW_OK, "out of memory");
    Line line = {0};
    while (rest) {
        char *fields = strsep(&rest, "\n");
        for (int i = 0; i < FIELDS; i++) line.fields[i] = fields ? strsep(&fields, "|") : "";
        call_both(graphs, &line);
    }
    free(text); /* the graphs must not refer to it */
    expect_same_text(graphs, NULL);
    examine_graph(graphs[0], true, size);
    fw_graph_destroy(graphs[0]);
    fw_graph_destroy(graphs[1]);
    return 0;
}
