/* The graph builder of the C API. Types and attributes go through the parser of the text form, so
 * that the two cannot drift apart. */
#include "runtime/api/builder.h"

#include "ir/build.h"
#include "ir/text/parser.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The arguments of any builder function. */
typedef struct {
    fw_graph *handle;
    const char *name, *text;
    size_t length;
    const fw_value *operands;
    size_t operand_count;
    fw_value *results;
    size_t result_count;
    Argument literal;
} Edit;

/* Making and destroying */

static void parse_graph(void *argument) {
    Edit *edit = argument;
    edit->handle->graph = graph_parse(&edit->handle->cx, edit->text, edit->length, edit->name);
}

static void create_graph(void *argument) {
    Edit *edit = argument;
    Graph *graph = edit->handle->graph = graph_create(&edit->handle->cx, edit->name);
    require_name(graph, edit->name, "a fusion", (Span){0, 0});
    graph->edited = true;
}

static fw_status make_handle(Edit edit, void (*body)(void *), fw_graph **graph, fw_error *error) {
    edit.handle = calloc(1, sizeof(fw_graph));
    if (!edit.handle) return OUT_OF_MEMORY(error);
    fw_status status = context_protect(&edit.handle->cx, error, body, &edit);
    if (status == FW_OK)
        *graph = edit.handle;
    else
        fw_graph_destroy(edit.handle);
    return status;
}

fw_status fw_graph_parse(const char *text, size_t length, const char *path, fw_graph **graph,
                         fw_error *error) {
    if (graph) *graph = NULL;
    if (!text || !graph) return NULL_ARGUMENT(error);
    return make_handle((Edit){.name = path, .text = text, .length = length}, parse_graph, graph,
                       error);
}

fw_status fw_graph_create(const char *name, fw_graph **graph, fw_error *error) {
    if (graph) *graph = NULL;
    if (!name || !graph) return NULL_ARGUMENT(error);
    return make_handle((Edit){.name = name}, create_graph, graph, error);
}

void fw_graph_destroy(fw_graph *graph) {
    if (!graph) return;
    context_release(&graph->cx);
    free(graph);
}

/* Editing */

/* Edits only append, so a copy of the lists' headers undoes one. */
static fw_status apply_edit(Edit edit, void (*body)(void *), fw_error *error) {
    fw_graph *handle = edit.handle;
    const Graph before = *handle->graph;
    const Arguments values = handle->values;
    handle->graph->source = (Source){0};
    handle->graph->edited = true;
    fw_status status = context_protect(&handle->cx, error, body, &edit);
    handle->graph->source = before.source;
    if (status == FW_OK) return FW_OK;
    *handle->graph = before;
    handle->values = values;
    return status;
}

static Parser start_snippet(Graph *graph, const char *label, const char *text) {
    require_count(graph, strlen(text), FW_MAX_TEXT_BYTES, "a text's bytes", (Span){0, 0});
    graph->source = (Source){label, text, .length = (uint32_t)strlen(text)};
    return parser_start(graph);
}

static void end_snippet(Parser *parser) {
    if (parser->token.kind != TOKEN_END) parser_expected(parser, "the end of the text");
}

static Argument meaning_of(Context *cx, const fw_graph *handle, fw_value value) {
    uint32_t position;
    if (!table_find(&handle->positions, &value.id, sizeof value.id, &position) ||
        position >= handle->values.count)
        fail(cx, FW_ERR_INVALID, "a value does not belong to this graph: %s",
             value.id ? "only the graph that gave a value out can take it" : "its id is 0");
    return handle->values.items[position];
}

/* All graphs draw on one counter, so two share no id until it has wrapped. */
static uint32_t fresh_id(const fw_graph *handle) {
    static _Atomic uint32_t next;
    for (;;) {
        uint32_t id = atomic_fetch_add(&next, 1), unused;
        if (id != 0 && !table_find(&handle->positions, &id, sizeof id, &unused)) return id;
    }
}

static void give_results(const Edit *edit, const Argument *meanings) {
    fw_graph *handle = edit->handle;
    fw_value results[FW_MAX_RESULTS];
    REQUIRE(&handle->cx, edit->result_count <= FW_MAX_RESULTS);
    for (size_t i = 0; i < edit->result_count; i++) {
        uint32_t id = results[i].id = fresh_id(handle), position = handle->values.count;
        VEC_PUSH(&handle->cx, handle->values, meanings[i]);
        handle->values.items[position].span = (Span){0, 0};
        table_set(&handle->cx, &handle->positions, &id, sizeof id, position);
    }
    memcpy(edit->results, results, edit->result_count * sizeof *results);
}

static void add_input(void *argument) {
    Edit *edit = argument;
    Parser parser = start_snippet(edit->handle->graph, "<type>", edit->text);
    Argument input = value_argument(parse_input(&parser, edit->name, (Span){0, 0}), (Span){0, 0});
    end_snippet(&parser);
    give_results(edit, &input);
}

fw_status fw_graph_input(fw_graph *graph, const char *name, const char *type, fw_value *value,
                         fw_error *error) {
    if (!graph || !name || !type || !value) return NULL_ARGUMENT(error);
    return apply_edit((Edit){graph, name, type, .results = value, .result_count = 1}, add_input,
                      error);
}

static void add_literal(void *argument) {
    Edit *edit = argument;
    give_results(edit, &edit->literal);
}

fw_status fw_graph_int(fw_graph *graph, int64_t number, fw_value *value, fw_error *error) {
    if (!graph || !value) return NULL_ARGUMENT(error);
    Edit edit = {graph, .results = value, .result_count = 1,
                 .literal = {ARGUMENT_INT, .number.i = number}};
    return apply_edit(edit, add_literal, error);
}

fw_status fw_graph_float(fw_graph *graph, double number, fw_value *value, fw_error *error) {
    if (!graph || !value) return NULL_ARGUMENT(error);
    Edit edit = {graph, .results = value, .result_count = 1,
                 .literal = {ARGUMENT_FLOAT, .number.f = number}};
    return apply_edit(edit, add_literal, error);
}

static void add_op(void *argument) {
    Edit *edit = argument;
    Graph *graph = edit->handle->graph;
    require_count(graph, edit->operand_count, FW_MAX_OPERANDS, "an op's operands", (Span){0, 0});
    Arguments *arguments = &edit->handle->arguments;
    arguments->count = 0;
    for (size_t i = 0; i < edit->operand_count; i++)
        VEC_PUSH(graph->cx, *arguments, meaning_of(graph->cx, edit->handle, edit->operands[i]));
    if (edit->text) {
        Parser parser = start_snippet(graph, "<attributes>", edit->text);
        parse_arguments(&parser, arguments);
        end_snippet(&parser);
    }
    Argument result = apply_op(graph, edit->name, (Span){0, 0}, arguments, (Span){0, 0});
    bool several = result.kind == ARGUMENT_RESULTS;
    uint32_t count = several ? result.count : 1;
    if (edit->result_count != count)
        fail(graph->cx, FW_ERR_INVALID, "%s has %u result%s, but result_count is %zu", edit->name,
             count, several ? "s" : "", edit->result_count);
    give_results(edit, several ? result.items : &result);
}

fw_status fw_graph_op(fw_graph *graph, const char *op, const fw_value *operands,
                      size_t operand_count, const char *attributes, fw_value *results,
                      size_t result_count, fw_error *error) {
    if (!graph || !op || (!operands && operand_count > 0) || !results) return NULL_ARGUMENT(error);
    Edit edit = {graph,
                 op,
                 attributes,
                 .operands = operands,
                 .operand_count = operand_count,
                 .results = results,
                 .result_count = result_count};
    return apply_edit(edit, add_op, error);
}

static void add_update(void *argument) {
    Edit *edit = argument;
    Graph *graph = edit->handle->graph;
    Argument destination = meaning_of(graph->cx, edit->handle, edit->operands[0]);
    Argument value = meaning_of(graph->cx, edit->handle, edit->operands[1]);
    apply_update(graph, &destination, &value, (Span){0, 0});
}

fw_status fw_graph_update(fw_graph *graph, fw_value destination, fw_value value, fw_error *error) {
    if (!graph) return NULL_ARGUMENT(error);
    return apply_edit((Edit){graph, .operands = (fw_value[]){destination, value}}, add_update,
                      error);
}

static void add_output(void *argument) {
    Edit *edit = argument;
    Graph *graph = edit->handle->graph;
    Argument value = meaning_of(graph->cx, edit->handle, edit->operands[0]);
    const char *name = context_format(graph->cx, "out%u", graph->outputs.count);
    build_output(graph, name, argument_alone(graph, &value), (Span){0, 0});
}

fw_status fw_graph_output(fw_graph *graph, fw_value value, fw_error *error) {
    if (!graph) return NULL_ARGUMENT(error);
    return apply_edit((Edit){graph, .operands = &value}, add_output, error);
}

static void set_example_size(void *argument) {
    Edit *edit = argument;
    graph_set_example_size(edit->handle->graph, edit->name, edit->literal.number.i, (Span){0, 0});
}

fw_status fw_graph_example_size(fw_graph *graph, const char *name, int64_t size, fw_error *error) {
    if (!graph || !name) return NULL_ARGUMENT(error);
    Edit edit = {graph, name, .literal.number.i = size};
    return context_protect(&graph->cx, error, set_example_size, &edit);
}

/* Reading. Each call has a context of its own, so that threads may share the graph. */

typedef struct {
    Context cx;
    const fw_graph *handle;
    const fw_value *value; /* NULL for the whole graph */
    char *text;
} Query;

static void describe(void *argument) {
    Query *query = argument;
    Text text = {.cx = &query->cx};
    if (query->value) {
        Argument meaning = meaning_of(&query->cx, query->handle, *query->value);
        const Node *node = meaning.value;
        if (meaning.kind == ARGUMENT_VALUE)
            text_add(&text, type_string(&query->cx, node->dtype, &node->shape));
        else
            text_printf(&text, "%s[]",
                        dtype_name(arguments_dtype((const Argument *[]){&meaning}, 1)));
    } else {
        graph_print(&text, query->handle->graph);
    }
    query->text = text_export(&text);
}

static fw_status answer(const fw_graph *graph, const fw_value *value, char **text,
                        fw_error *error) {
    if (text) *text = NULL;
    if (!graph || !text)
        return FAILURE(error, FW_ERR_INVALID, "the graph or the place for the text is NULL");
    Query query = {.handle = graph, .value = value};
    fw_status status = context_protect(&query.cx, error, describe, &query);
    context_release(&query.cx);
    *text = query.text;
    return status;
}

fw_status fw_graph_type(const fw_graph *graph, fw_value value, char **text, fw_error *error) {
    return answer(graph, &value, text, error);
}

fw_status fw_graph_print(const fw_graph *graph, char **text, fw_error *error) {
    return answer(graph, NULL, text, error);
}

size_t fw_graph_input_count(const fw_graph *graph) {
    return graph ? graph->graph->inputs.count : 0;
}
size_t fw_graph_output_count(const fw_graph *graph) {
    return graph ? graph->graph->outputs.count : 0;
}

const char *fw_graph_input_name(const fw_graph *graph, size_t index) {
    return index < fw_graph_input_count(graph) ? graph->graph->inputs.items[index].node->name
                                               : NULL;
}

const char *fw_graph_output_name(const fw_graph *graph, size_t index) {
    return index < fw_graph_output_count(graph) ? graph->graph->outputs.items[index].name : NULL;
}

uint32_t fw_graph_input_role(const fw_graph *graph, size_t index, fw_dtype *dtype) {
    if (index >= fw_graph_input_count(graph)) return 0;
    const Input *input = &graph->graph->inputs.items[index];
    if (dtype) *dtype = dtype_to_dlpack(input->node->dtype);
    if (input->by_value) return FW_INPUT_BY_VALUE;
    return graph_updates_input(graph->graph, (uint32_t)index) ? FW_INPUT_UPDATED : 0;
}
