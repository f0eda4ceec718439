/* An executable's launches list all that they read and write. */
#include "runtime/compile/flatten.h"
#include "runtime/cuda/device.h"
#include "runtime/exec/launch.h"
#include "tests/main.h"
#include "tools/judge/compare.h"

#include <string.h>

/* Each has a buffer or a parameter whose name contains `sign`, or else a table or a tensor map. */
static const struct {
    const char *text, *sign;
    Remedy remedy;
} cases[] = {
    {"fusion f(x: f32[N]) {\ns = sum(x, dims=[0])\nreturn s\n}\ncall {\nsize N = 300000\n}",
     .sign = "_by_block"},
    {"fusion f(x: i64[N]) {\nupdate x = sub(x, sum(x, dims=[0]))\n}\ncall {\nsize N = 240001\n}",
     "sum", REMEDY_COOPERATIVE},
    {"fusion f(x: f32[64], i: i64[200], v: f32[200]) {\ny = scatter(x, i, v, dim=0)\nreturn y\n}",
     .sign = "winners"},
    {"fusion f(x: f32[5000], c: f32[]) {\ny = mul(x, c)\nupdate c = add(c, 1)\nreturn y\n}",
     .sign = "arrivals"},
    {"fusion f(q: f16[1, 1, 1, 64], k: f16[1, 1, 1024, 64], v: f16[1, 1, 1024, 64]) {\n"
     "o, l = attention(q, k, v, lse=true)\nreturn o, l\n}",
     .sign = "workspace"},
    {.text = "fusion f(q: f16[1, 1, 40, 64], k: f16[1, 1, 40, 64]) {\no = attention(q, k, "
             "neg(k))\nreturn "
             "o\n}"},
    {.text =
         "fusion f(a: f32[9], b: f32[9], c: f32[9], d: f32[9], e: f32[9], f: f32[9], g: f32[9], h: "
         "f32[9]) {\n"
         "update a = add(a, b)\nupdate c = add(c, d)\nupdate e = add(e, f)\nupdate g = add(g, "
         "h)\n}"},
};

static Context cx;
static void *code;

static void protect(void (*body)(void *), int number) {
    fw_error error;
    fw_status status = context_protect(&cx, &error, body, &number);
    if (code) sim_backend.destroy(code);
    code = NULL;
    context_release(&cx);
    ck_assert_msg(status == FW_OK, "%s", error.message);
}

static const Graph *parse(const char *text) { return graph_parse(&cx, text, strlen(text), "f.fw"); }

static BufferUse use_of(const ExecLaunch *launch, uint32_t buffer) {
    BufferUse all = {.buffer = buffer};
    FOR_EACH (use, launch->uses) {
        all.reads |= use->buffer == buffer && use->reads;
        all.writes |= use->buffer == buffer && use->writes;
    }
    return all;
}

static bool shows(const Executable *executable, const char *sign) {
    FOR_EACH (buffer, executable->buffers) {
        if (sign && strstr(buffer->name, sign)) return true;
    }
    FOR_EACH (kernel, executable->module.kernels) {
        FOR_EACH (param, (*kernel)->params) {
            if (sign ? strstr((*param)->name, sign) != NULL : (*param)->rows || (*param)->map)
                return true;
        }
    }
    return false;
}

static size_t bytes_of(const View *view) {
    return (size_t)view_elements(view) * dtype_bytes(view->dtype);
}

/* The simulator is shown only the buffers that the launch lists, and takes those that it should not
 * read as unwritten. */
static void run_alone(const ExecLaunch *launch, const Batch *whole, size_t position) {
    Memory *shown = NEW_ARRAY(&cx, Memory, whole->memory_count);
    const char **before = NEW_ARRAY(&cx, const char *, whole->memory_count);
    Batch batch = {whole->launches + position, 1, shown, .fault = &(IndexFault){0}};
    for (uint32_t i = 0; i < whole->memory_count; i++) {
        const Memory *memory = &whole->memories[i];
        BufferUse use = use_of(launch, i);
        if (use.reads || use.writes)
            shown[batch.memory_count++] =
                (Memory){memory->name, use.reads ? MEMORY_INPUT : MEMORY_TEMPORARY, memory->view};
        if (!use.writes)
            before[i] = context_copy(&cx, memory->view->data, bytes_of(memory->view), 1);
    }
    fail_unless_ok(&cx, sim_backend.launch(code, &(Queue){0}, &batch, cx.error));
    for (uint32_t i = 0; i < whole->memory_count; i++) {
        const Memory *memory = &whole->memories[i];
        ck_assert_msg(!before[i] ||
                          memcmp(before[i], memory->view->data, bytes_of(memory->view)) == 0,
                      "launch %zu wrote %s", position, memory->name);
    }
}

/* No launch claims to write an input that is not updated, or to read a temporary that none fills.
 */
static void assert_no_excess(const Executable *executable, const Graph *graph) {
    bool *written = NEW_ARRAY(&cx, bool, executable->buffers.count);
    FOR_EACH (launch, executable->launches) {
        FOR_EACH (use, launch->uses) written[use->buffer] |= use->writes;
        FOR_EACH (use, launch->uses)
            ck_assert(use->buffer < graph->inputs.count || written[use->buffer]);
    }
    for (uint32_t i = 0; i < graph->inputs.count; i++)
        ck_assert(written[i] == graph_updates_input(graph, i));
}

static void check_kernels(void *argument) {
    int number = *(int *)argument;
    const Graph *graph = parse(cases[number].text);
    const Options options = {FW_BACKEND_SIM, .plan.remedy = cases[number].remedy};
    const Executable *executable = plan_flatten(plan_for_call(&cx, graph, &options, NULL));
    ck_assert(shows(executable, cases[number].sign));
    assert_no_excess(executable, graph);
    fail_unless_ok(&cx,
                   sim_backend.compile(&executable->module, &executable->target, &code, cx.error));

    const Trial *start = trial_create(&cx, graph), *end = trial_copy(&cx, start);
    View *views = NEW_ARRAY(&cx, View, executable->argument_count);
    for (uint32_t i = 0, inputs = graph->inputs.count; i < executable->argument_count; i++)
        views[i] = i < inputs ? trial_input(end, i) : trial_result(end, i - inputs);
    Sizing sizing = executable_size(&cx, executable, executable->signature.layout.symbols);
    char *workspace = context_alloc(&cx, sizing.workspace_bytes + 256, 1);
    workspace += -(uintptr_t)workspace % 256;
    Batch batch = sizing_bind(&cx, &sizing, views, workspace);
    sizing_describe(&cx, &sizing, views, workspace, &batch);
    ck_assert_uint_eq(batch.launch_count, executable->launches.count);
    for (size_t i = 0; i < batch.launch_count; i++)
        run_alone(&executable->launches.items[i], &batch, i);

    Tolerance tolerance = tolerance_for_trial(&cx, start);
    Comparison comparison = compare_trials(&cx, trial_run_reference(&cx, start), end, &tolerance);
    ck_assert_msg(comparison_agrees(&comparison), "%.2000s", comparison_string(&cx, &comparison));
}

START_TEST(a_kernel_touches_only_what_it_lists) { protect(check_kernels, _i); }
END_TEST

/* The product's operand and result are temporaries, which live at once with its scratch. */
static void check_library_call(void *argument) {
    (void)argument;
    const Graph *graph = parse("fusion f(x: f16[256, 256], w: f16[256, 256], b: f16[256]) {\n"
                               "y = exp(linear(neg(x), w, b))\nreturn y\n}");
    const Executable *executable = plan_flatten(
        plan_for_call(&cx, graph, &(Options){FW_BACKEND_CUDA, .arch = DEFAULT_ARCH}, NULL));
    assert_no_excess(executable, graph);
    ck_assert_uint_eq(executable->launches.count, 3);
    const ExecLaunch *launch = &executable->launches.items[1];
    const GemmLaunch *gemm = &launch->gemm;
    ck_assert(launch->kind == LAUNCH_GEMM && gemm->bias.present && gemm->scratch_bytes > 0);
    const uint32_t read[] = {gemm->a.buffer, gemm->b.buffer, gemm->bias.buffer, gemm->scratch};
    for (size_t i = 0; i < COUNT_OF(read); i++) ck_assert(use_of(launch, read[i]).reads);
    ck_assert(use_of(launch, gemm->c.buffer).writes && use_of(launch, gemm->scratch).writes);
    Sizing sizing = executable_size(&cx, executable, executable->signature.layout.symbols);
    ck_assert_uint_eq(sizing.workspace_bytes, gemm->scratch_bytes + sizeof(uint16_t[2][256][256]));
}

START_TEST(a_library_call_lists_its_matrices_and_scratch) { protect(check_library_call, 0); }
END_TEST

Suite *test_suite(void) {
    fw_error error;
    if (cuda_describe_nvrtc(&(Description){0}, &error) != FW_OK) skip_program(error.message);
    Suite *suite = suite_create("executable");
    TCase *uses = add_case(suite, "uses");
    tcase_add_loop_test(uses, a_kernel_touches_only_what_it_lists, 0, COUNT_OF(cases));
    tcase_add_test(uses, a_library_call_lists_its_matrices_and_scratch);
    return suite;
}
