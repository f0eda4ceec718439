/* Builds the counter fusion with the C API, and runs it twice on host memory. */
#include <fusewire.h>

#include <stdio.h>
#include <stdlib.h>

static fw_error error;

static void check(fw_status status) {
    if (status == FW_OK) return;
    fprintf(stderr, "%s\n", error.message);
    exit(status == FW_ERR_UNAVAILABLE ? 3 : 1);
}

static fw_value apply(fw_graph *graph, const char *op, fw_value x, fw_value y) {
    fw_value result;
    check(fw_graph_op(graph, op, (fw_value[]){x, y}, 2, NULL, &result, 1, &error));
    return result;
}

static fw_program *compile_counter(void) {
    fw_graph *graph;
    fw_value a, b, c, one;
    check(fw_graph_create("counter_axpy", &graph, &error));
    check(fw_graph_input(graph, "a", "f32[N]", &a, &error));
    check(fw_graph_input(graph, "b", "f32[N]", &b, &error));
    check(fw_graph_input(graph, "c", "f32[]", &c, &error));
    check(fw_graph_float(graph, 1.0, &one, &error));
    fw_value step = apply(graph, "add", c, one);
    check(fw_graph_output(graph, apply(graph, "add", a, apply(graph, "mul", b, step)), &error));
    check(fw_graph_update(graph, c, step, &error));

    fw_program *program;
    check(fw_compile(graph, NULL, &program, &error));
    fw_graph_destroy(graph);
    return program;
}

int main(void) {
    float a[] = {1, 2, 3}, b[] = {10, 20, 30}, c = 0;
    int64_t shape[] = {3};
    const fw_device cpu = {FW_DEVICE_CPU, 0};
    const fw_dtype f32 = {FW_TYPE_FLOAT, 32, 1};
    const fw_tensor inputs[] = {{a, cpu, 1, f32, shape, NULL, 0},
                                {b, cpu, 1, f32, shape, NULL, 0},
                                {&c, cpu, 0, f32, NULL, NULL, 0}};
    fw_program *program = compile_counter();
    for (int i = 0; i < 2; i++) {
        fw_tensor out = {0}; /* for fw_run to allocate */
        fw_call call = {sizeof call, inputs, 3, .outputs = &out, .output_count = 1};
        check(fw_run(program, &call, &error));
        const float *values = out.data;
        printf("c = %g, out = %g %g %g\n", c, values[0], values[1], values[2]);
        fw_output_release(&out, NULL, NULL);
    }
    fw_program_destroy(program);
    return 0;
}
