/* A whole frontend, for statements in reverse Polish notation over two vectors, a and b, and a
 * scalar tensor, c. Its statements run in order, as its users would expect: it tracks each
 * variable's latest value, and updates the input once, at the end.
 *
 * usage: frontend WORD...
 *   a, b, c   push a variable          NUMBER    push it
 *   =a ...    pop into a variable      + - x /   pop two, and push the result
 *   flip      reverse the top          anything else is an op on the top, like sqrt or sum
 * What is left on the stack is returned. `frontend c 1 + =c a b c x +` is the counter fusion. */
#include <fusewire.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { VARIABLES = 3, LENGTH = 4, DEPTH = 16 };

static const char *const names[VARIABLES] = {"a", "b", "c"};
static fw_error error;
static fw_graph *graph;
static fw_value inputs[VARIABLES], latest[VARIABLES], stack[DEPTH];
static size_t depth;

static _Noreturn void give_up(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(EXIT_FAILURE);
}

static void require(fw_status status) {
    if (status != FW_OK) give_up(error.message);
}

static fw_value *pop(size_t count) {
    if (depth < count) give_up("the stack is empty");
    return &stack[depth -= count];
}

static fw_value *push(void) {
    if (depth == DEPTH) give_up("the stack is full");
    return &stack[depth++];
}

static void apply(const char *op, size_t arity, const char *attributes) {
    fw_value result;
    require(fw_graph_op(graph, op, pop(arity), arity, attributes, &result, 1, &error));
    *push() = result;
}

static int find(const char *word, const char *const *words, int count) {
    for (int i = 0; i < count; i++)
        if (strcmp(word, words[i]) == 0) return i;
    return -1;
}

static void translate(const char *word) {
    static const char *const signs[] = {"+", "-", "x", "/"}, *const ops[] = {"add", "sub", "mul",
                                                                             "div"};
    char *end;
    double number = strtod(word, &end);
    int variable = find(word + (word[0] == '='), names, VARIABLES), sign = find(word, signs, 4);
    if (variable >= 0 && word[0] == '=')
        latest[variable] = *pop(1);
    else if (variable >= 0)
        *push() = latest[variable];
    else if (end != word && *end == '\0')
        require(fw_graph_float(graph, number, push(), &error));
    else if (sign >= 0)
        apply(ops[sign], 2, NULL);
    else
        apply(word, 1, strcmp(word, "flip") == 0 ? "dims=[0]" : NULL);
}

static void build(int count, char **words) {
    require(fw_graph_create("statements", &graph, &error));
    for (int i = 0; i < VARIABLES; i++) {
        require(fw_graph_input(graph, names[i], i < 2 ? "f32[N]" : "f32[]", &inputs[i], &error));
        latest[i] = inputs[i];
    }
    for (int i = 0; i < count; i++) translate(words[i]);
    for (int i = 0; i < VARIABLES; i++)
        if (latest[i].id != inputs[i].id)
            require(fw_graph_update(graph, inputs[i], latest[i], &error));
    for (size_t i = 0; i < depth; i++) require(fw_graph_output(graph, stack[i], &error));
}

static void print(const char *name, const fw_tensor *tensor) {
    printf("%s =", name);
    if (tensor->dtype.code != FW_TYPE_FLOAT) give_up("only floats can be printed");
    for (int64_t i = 0; i < (tensor->ndim ? tensor->shape[0] : 1); i++)
        printf(" %g", ((const float *)tensor->data)[i]);
    printf("\n");
}

int main(int count, char **words) {
    build(count - 1, words + 1);
    float values[VARIABLES][LENGTH] = {{1, 2, 3, 4}, {10, 20, 30, 40}, {1}};
    int64_t shape[] = {LENGTH};
    fw_tensor tensors[VARIABLES], results[DEPTH] = {0};
    for (int i = 0; i < VARIABLES; i++)
        tensors[i] = (fw_tensor){
            values[i], {FW_DEVICE_CPU, 0}, i < 2, {FW_TYPE_FLOAT, 32, 1}, .shape = shape};
    fw_call call = {sizeof call, tensors, VARIABLES, .outputs = results, .output_count = depth};

    fw_report *report;
    require(fw_check(graph, NULL, &call, &report, &error));
    for (size_t i = 0; i < report->update_count; i++)
        printf("update %s: %s\n", report->updates[i]->target,
               report->updates[i]->repair ? report->updates[i]->repair : "safe");
    fw_report_destroy(report);

    fw_program *program;
    require(fw_compile(graph, NULL, &program, &error));
    require(fw_run(program, &call, &error));
    for (int i = 0; i < VARIABLES; i++) print(names[i], &tensors[i]);
    for (size_t i = 0; i < depth; i++) {
        print(fw_graph_output_name(graph, i), &results[i]);
        fw_output_release(&results[i], NULL, NULL);
    }
    fw_program_destroy(program);
    fw_graph_destroy(graph);
    return EXIT_SUCCESS;
}
