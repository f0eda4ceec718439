/* Each check runs one op twice: on its tensor-memory kernel, and without it. Both results must lie
 * within the tolerance round the reference's, so that two runs cannot pass by being wrong alike. */
#include "tools/judge/tmem_checks.h"

#include "codegen/cuda.h"
#include "runtime/cuda/device.h"
#include "tools/judge/compare.h"

#include <string.h>

enum {
    FILLS = -1,  /* as a count of heads: enough for WAVES blocks on each multiprocessor */
    WAVES = 3,   /* so that blocks inherit the tensor memory of others */
    GPU_RUNS = 5 /* which must give the same bits */
};

typedef struct {
    Op op;
    DType dtype;
    bool simulated;   /* it is small enough to run in the simulator too */
    int heads, group; /* there are `group` query heads to each of `heads` */
    /* Of the queries, the keys, and the columns of each. tmem_matmul multiplies [rows, keys] by
     * [keys, width], and tmem_probe has `width` columns. */
    int rows, keys, depth, width;
    Causal causal;
    bool ragged; /* each of two sequences has a length of its own */
    bool peaked; /* the scores are far apart, so that the running sums are rescaled */
} Case;

/* Attention has more than 16 queries, since fewer go to the kernel for decoding. */
static const Case cases[] = {
    {OP_TMEM_PROBE, DTYPE_F32, true, .width = 320},
    {OP_TMEM_PROBE, DTYPE_F32, false, .width = 37},
    {OP_TMEM_PROBE, DTYPE_F32, false, .width = 512},
    {OP_TMEM_MATMUL, DTYPE_BF16, true, 1, .rows = 70, 136, .width = 64},
    {OP_TMEM_MATMUL, DTYPE_F16, false, 1, .rows = 130, 584, .width = 264},
    {OP_TMEM_MATMUL, DTYPE_BF16, false, FILLS, .rows = 3, 72, .width = 128},
    {OP_TMEM_CHAIN, DTYPE_F16, true, 1, .rows = 40, 150, 128, 64},
    {OP_TMEM_CHAIN, DTYPE_BF16, false, 2, .rows = 200, 400, 64, 128},
    {OP_TMEM_CHAIN, DTYPE_BF16, false, 1, .rows = 130, 300, 128, 128},
    {OP_TMEM_CHAIN, DTYPE_F16, false, FILLS, .rows = 2, 130, 64, 64},
    {OP_ATTENTION, DTYPE_BF16, true, 1, 2, 40, 150, 64, 64, CAUSAL_BOTTOM_RIGHT, .ragged = true},
    {OP_ATTENTION, DTYPE_F16, true, 1, 1, 140, 140, 128, 128, CAUSAL_NONE, .peaked = true},
    {OP_ATTENTION, DTYPE_BF16, false, 2, 1, 300, 700, 64, 64, CAUSAL_NONE, .peaked = true},
    {OP_ATTENTION, DTYPE_BF16, false, 1, 3, 260, 520, 128, 128, CAUSAL_NONE, .ragged = true},
    {OP_ATTENTION, DTYPE_BF16, false, 1, 2, 777, 777, 128, 128, CAUSAL_TOP_LEFT, .peaked = true},
    {OP_ATTENTION, DTYPE_F16, false, 2, 2, 257, 385, 64, 64, CAUSAL_NONE, .ragged = true},
    {OP_ATTENTION, DTYPE_F16, false, 1, 4, 520, 300, 64, 64, CAUSAL_TOP_LEFT, .ragged = true},
    {OP_ATTENTION, DTYPE_F16, false, 2, 1, 333, 900, 128, 128, CAUSAL_BOTTOM_RIGHT, .ragged = true},
    {OP_ATTENTION, DTYPE_BF16, false, FILLS, 4, 17, 390, 128, 128, .causal = CAUSAL_BOTTOM_RIGHT},
    {OP_ATTENTION, DTYPE_F16, false, FILLS, 4, 136, 136, 64, 64, .causal = CAUSAL_NONE},
};

/* The fusions */

static const char *attention_text(Context *cx, const Case *c, const char **detail) {
    const char *dtype = dtype_name(c->dtype);
    int batch = c->ragged ? 2 : 1;
    const char *q = context_format(cx, "%s[%d, %d, %d, %d]", dtype, batch, c->heads * c->group,
                                   c->rows, c->depth);
    const char *k =
        context_format(cx, "%s[%d, %d, %d, %d]", dtype, batch, c->heads, c->keys, c->depth);
    *detail = context_format(cx, "%s on [%d, %d] keys, causal=%s%s%s", q, c->heads, c->keys,
                             causal_name(c->causal), c->ragged ? ", ragged" : "",
                             c->peaked ? ", scale=1" : "");
    return context_format(cx,
                          "fusion check(q: %s, k: %s, v: %s%s) {\n"
                          "  out, lse = attention(q, k, v, causal=%s%s%s, lse=true)\n"
                          "  return out, lse\n}\n",
                          q, k, k, c->ragged ? ", n: i32[2]" : "", causal_name(c->causal),
                          c->ragged ? ", key_lengths=n" : "", c->peaked ? ", scale=1" : "");
}

static const char *matrices(Context *cx, const Case *c, int rows, int columns) {
    return context_format(cx, "%s[%d, %d, %d]", dtype_name(c->dtype), c->heads, rows, columns);
}

static const char *fusion_text(Context *cx, const Case *c, const char **detail) {
    if (c->op == OP_ATTENTION) return attention_text(cx, c, detail);
    const char *operands = "x", *v = matrices(cx, c, c->keys, c->width);
    if (c->op == OP_TMEM_PROBE) {
        *detail = context_format(cx, "x: f32[%d, %d]", TMEM_PROBE_ROWS, c->width);
    } else if (c->op == OP_TMEM_MATMUL) {
        operands = "a, b";
        *detail = context_format(cx, "a: %s, b: %s", matrices(cx, c, c->rows, c->keys), v);
    } else {
        operands = "q, k, v";
        *detail = context_format(cx, "q: %s, k: %s, v: %s", matrices(cx, c, c->rows, c->depth),
                                 matrices(cx, c, c->keys, c->depth), v);
    }
    return context_format(cx, "fusion check(%s) {\n  out = %s(%s)\n  return out\n}\n", *detail,
                          op_name(c->op), operands);
}

/* One check. It unwinds if it fails. */

typedef struct {
    Context cx;
    Case sizes;
    fw_backend backend;
    const char *detail;
    fw_program *with, *without;
} Check;

static void require_agreement(Context *cx, const char *what, const Trial *expected,
                              const Trial *actual, const Tolerance *tolerance) {
    Comparison comparison = compare_trials(cx, expected, actual, tolerance);
    if (!comparison_agrees(&comparison))
        fail(cx, FW_ERR_FINDING, "%s\n%s", what, comparison_string(cx, &comparison));
}

static const Trial *run(Check *check, const Trial *start, fw_program *program) {
    Context *cx = &check->cx;
    const Trial *end =
        trial_succeeded(cx, trial_run_program(cx, start, program, check->backend, NULL));
    /* A check that fell back to other kernels would prove nothing. */
    Text source = {.cx = cx};
    cuda_print(&source, &program_newest_executable(program)->module);
    bool uses_tmem = strstr(text_string(&source), "tcgen05.alloc") != NULL;
    if (uses_tmem != (program == check->with))
        fail(cx, FW_ERR_INTERNAL, "the plan %s tensor memory",
             uses_tmem ? "still uses" : "uses no");
    return end;
}

static void perform(void *argument) {
    Check *check = argument;
    Context *cx = &check->cx;
    const char *text = fusion_text(cx, &check->sizes, &check->detail);
    const Graph *graph = graph_parse(cx, text, strlen(text), "<check>");
    const Options with = {check->backend, TMEM_ARCH, .no_rescue = true, .tmem = GATE_ON};
    const Options without = {check->backend, "sm_100", .no_rescue = true, .tmem = GATE_OFF};
    fail_unless_ok(cx, program_create(graph, &with, &check->with, cx->error));
    fail_unless_ok(cx, program_create(graph, &without, &check->without, cx->error));

    const Trial *start = trial_create(cx, graph);
    if (check->sizes.ragged) {
        const int32_t lengths[] = {check->sizes.keys - 5, check->sizes.keys / 3};
        memcpy(trial_input(start, ATTENTION_V + 1).data, lengths, sizeof lengths);
    }
    const Trial *first = run(check, start, check->with);
    const Trial *right = trial_succeeded(cx, trial_run_reference(cx, start));
    const Tolerance tolerance = tolerance_for_trial(cx, start);
    require_agreement(cx, "the tensor-memory kernel differs from the reference", right, first,
                      &tolerance);
    for (int i = 1; check->backend == FW_BACKEND_CUDA && i < GPU_RUNS; i++)
        require_agreement(cx, "two runs of the tensor-memory kernel differ", first,
                          run(check, start, check->with), &(Tolerance){.bitwise = true});
    require_agreement(cx, "the ordinary kernels differ from the reference", right,
                      run(check, start, check->without), &tolerance);
}

static fw_status try_case(const TmemChecks *checks, const Case *sizes) {
    Check check = {.sizes = *sizes, checks->backend, .detail = ""};
    int group = sizes->group ? sizes->group : 1;
    if (sizes->heads == FILLS)
        check.sizes.heads = (WAVES * checks->multiprocessors + group - 1) / group;
    fw_error error;
    fw_status status = context_protect(&check.cx, &error, perform, &check);
    checks->report(&(TmemOutcome){op_name(sizes->op), check.detail, status,
                                  status == FW_OK ? NULL : error.message});
    fw_program_destroy(check.with);
    fw_program_destroy(check.without);
    context_release(&check.cx);
    return status;
}

fw_status tmem_check(const TmemChecks *checks) {
    fw_status first = FW_OK;
    for (const Case *c = cases; c < cases + COUNT_OF(cases); c++) {
        if (checks->backend == FW_BACKEND_SIM && !c->simulated) continue;
        if (checks->only && strcmp(checks->only, op_name(c->op)) != 0) continue;
        fw_status status = try_case(checks, c);
        if (first == FW_OK) first = status;
    }
    return first;
}

fw_status tmem_examine(const TmemChecks *checks, fw_error *record) {
    record->status = cuda_record_trust(0, false, record);
    fw_status status = tmem_check(checks);
    if (record->status == FW_OK) record->status = cuda_record_trust(0, status == FW_OK, record);
    return status;
}
