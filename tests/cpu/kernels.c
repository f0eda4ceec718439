/* Kernels written directly in the kernel IR, compiled for the host and for the oldest processor of
 * its family, at every lane count. */
#include "runtime/cpu/loader.h"
#include "support/half.h"
#include "support/table.h"
#include "tests/main.h"

#include <float.h>
#include <math.h>
#include <pthread.h>
#include <string.h>

#ifdef __x86_64__
static const char *const processors[] = {NULL, "x86-64"};
#else
static const char *const processors[] = {NULL, "generic"};
#endif

enum { LANE_COUNTS = 7, VARIANTS = LANE_COUNTS * COUNT_OF(processors), WIDEST = 64 };

/* Each test is a process of its own. */
static const JitInterface *llvm;
static Context cx;
static KirKernel kernel;
static KirModule module;
static const char *processor;
static int lanes;

static void begin_kernel(int variant) {
    processor = processors[variant / LANE_COUNTS];
    lanes = 1 << variant % LANE_COUNTS;
    kernel = (KirKernel){.name = "fw_test_k0", .threads = 1, .body = NEW(&cx, KirRegion)};
    module = (KirModule){0};
    VEC_PUSH(&cx, module.kernels, &kernel);
}

static void load_module(void) {
    fw_error error;
    ck_assert_msg(load_jit_interface(&llvm, &error) == FW_OK, "%s", error.message);
}

static void release_kernels(void) { context_release(&cx); }

static KirParam *buffer(DType dtype) {
    KirParam *param = NEW(&cx, KirParam);
    *param = (KirParam){.kind = PARAM_BUFFER, .dtype = dtype, .position = kernel.params.count};
    param->name = context_format(&cx, "p%u", param->position);
    VEC_PUSH(&cx, kernel.params, param);
    return param;
}

static KirInst *append(KirInst inst) {
    inst.id = kernel.inst_count++;
    if (inst.param) inst.alignment = dtype_bytes(inst.dtype);
    KirInst *copy = context_copy(&cx, &inst, 1, sizeof inst);
    VEC_PUSH(&cx, kernel.body->insts, copy);
    return copy;
}

#define INST(id, type, width, ...) \
    append((KirInst){.op = KIR_##id, .dtype = (type), .lanes = (width), __VA_ARGS__})

/* Block b handles the `lanes` elements from b * lanes on. */
static KirInst *first_element(void) {
    KirInst *block = INST(BLOCK, DTYPE_U32, 1, .args = {NULL});
    KirInst *width = INST(CONSTANT, DTYPE_U32, 1, .constant.i = lanes);
    return INST(MUL, DTYPE_U32, 1, .args = {block, width});
}

/* Each of these two adds the next parameter. */
static KirInst *load(DType dtype) {
    return INST(LOAD, dtype, lanes, .param = buffer(dtype), .args = {first_element()});
}

static void store(KirInst *value) {
    INST(STORE, value->dtype, lanes, .param = buffer(value->dtype),
         .args = {first_element(), NULL, value});
}

static void run(size_t elements, void *const *buffers, size_t buffer_count) {
    ck_assert_uint_eq(buffer_count, kernel.params.count);
    uint64_t *params = NEW_ARRAY(&cx, uint64_t, buffer_count);
    for (size_t i = 0; i < buffer_count; i++) params[i] = (uintptr_t)buffers[i];
    Jit *jit;
    fw_error error;
    ck_assert_msg(llvm->compile(&module, processor, &jit, &error) == FW_OK, "%s", error.message);
    llvm->runner(jit, 0)(params, 0, elements / lanes);
    llvm->destroy(jit);
}

#define RUN(elements, ...) \
    run(elements, (void *[]){__VA_ARGS__}, sizeof((void *[]){__VA_ARGS__}) / sizeof(void *))

static bool same(double a, double b) {
    return isnan(a) ? isnan(b) : a == b && !signbit(a) == !signbit(b);
}

enum { HALVES = 1 << 16 };

START_TEST(every_half_widens_exactly) {
    begin_kernel(_i);
    store(INST(CONVERT, DTYPE_F32, lanes, .args = {load(DTYPE_F16)}));
    store(INST(CONVERT, DTYPE_F32, lanes, .args = {load(DTYPE_BF16)}));
    static uint16_t halves[HALVES];
    static float from_f16[HALVES], from_bf16[HALVES];
    for (int i = 0; i < HALVES; i++) halves[i] = (uint16_t)i;
    RUN(HALVES, halves, from_f16, halves, from_bf16);
    for (int i = 0; i < HALVES; i++)
        if (!same(from_f16[i], f16_to_float(halves[i])) ||
            !same(from_bf16[i], bf16_to_float(halves[i])))
            ck_abort_msg("%#x widens to %a and %a", i, from_f16[i], from_bf16[i]);
}
END_TEST

/* Every value of either format, and every tie between two, has twelve low bits of zero as an f32.
 * So those patterns and their two neighbours hold both sides of each rounding boundary. */
START_TEST(every_boundary_narrows_to_nearest_even) {
    begin_kernel(_i);
    KirInst *wide = load(DTYPE_F32);
    store(INST(CONVERT, DTYPE_F16, lanes, .args = {wide}));
    store(INST(CONVERT, DTYPE_BF16, lanes, .args = {wide}));
    enum { COUNT = 3 << 20 };
    static float floats[COUNT];
    static uint16_t f16[COUNT], bf16[COUNT];
    for (uint32_t i = 0; i < COUNT; i++) {
        uint32_t bits = (i / 3 << 12) + i % 3 - 1;
        memcpy(&floats[i], &bits, sizeof bits);
    }
    RUN(COUNT, floats, f16, bf16);
    for (uint32_t i = 0; i < COUNT; i++)
        if (f16[i] != f16_from_double(floats[i]) || bf16[i] != bf16_from_double(floats[i]))
            ck_abort_msg("%a narrows to %#x and %#x", floats[i], f16[i], bf16[i]);
}
END_TEST

static const double specials[] = {0.0, -0.0, 2.5, -0.5, 0x1p-149, -INFINITY, NAN, -NAN};
enum { SPECIALS = COUNT_OF(specials), PAIRS = SPECIALS * SPECIALS };

static double least(double a, double b) {
    if (isnan(a) || isnan(b)) return NAN;
    return a < b || (a == b && signbit(a)) ? a : b;
}

/* LLVM lowers these differently when it knows an operand. */
START_TEST(extremes_keep_nan_and_order_zeros) {
    for (int known = -1; known < SPECIALS; known++) {
        begin_kernel(_i);
        KirInst *a = load(DTYPE_F32), *b = load(DTYPE_F32);
        if (known >= 0) b = INST(CONSTANT, DTYPE_F32, lanes, .constant.f = specials[known]);
        store(INST(MIN, DTYPE_F32, lanes, .args = {a, b}));
        store(INST(MAX, DTYPE_F32, lanes, .args = {b, a}));
        float x[PAIRS], y[PAIRS], low[PAIRS], high[PAIRS];
        for (int i = 0; i < PAIRS; i++) {
            x[i] = (float)specials[i % SPECIALS];
            y[i] = (float)specials[known >= 0 ? known : i / SPECIALS];
        }
        RUN(PAIRS, x, y, low, high);
        for (int i = 0; i < PAIRS; i++)
            ck_assert_msg(same(low[i], least(x[i], y[i])) && same(high[i], -least(-x[i], -y[i])),
                          "%g and %g give %g and %g", x[i], y[i], low[i], high[i]);
    }
}
END_TEST

START_TEST(roundings_match_libm) {
    static const Op ops[] = {OP_CEIL, OP_FLOOR, OP_ROUND, OP_TRUNC};
    double (*const functions[])(double) = {ceil, floor, nearbyint, trunc};
    begin_kernel(_i);
    KirInst *operand = load(DTYPE_F64);
    for (size_t k = 0; k < COUNT_OF(ops); k++)
        store(INST(MATH, DTYPE_F64, lanes, .math = ops[k], .args = {operand}));
    double x[WIDEST], y[COUNT_OF(ops)][WIDEST];
    for (int i = 0; i < WIDEST; i++) x[i] = i < SPECIALS ? specials[i] : (i - 32) / 4.0;
    RUN(WIDEST, x, y[0], y[1], y[2], y[3]);
    for (size_t k = 0; k < COUNT_OF(ops); k++)
        for (int i = 0; i < WIDEST; i++)
            ck_assert_msg(same(y[k][i], functions[k](x[i])), "%s(%g)", op_name(ops[k]), x[i]);
}
END_TEST

static const struct {
    Op op;
    long double (*exact)(long double);
    double ulps;
} elementary[] = {
    {OP_EXP, expl, 1.5},   {OP_EXP2, exp2l, 1.5}, {OP_EXPM1, expm1l, 2.5}, {OP_LOG, logl, 1.5},
    {OP_LOG2, log2l, 2.5}, {OP_LOG1P, log1pl, 2}, {OP_TANH, tanhl, 3},     {OP_ERF, erfl, 3},
    {OP_SIN, sinl, 1},     {OP_COS, cosl, 1},     {OP_POW, NULL, 1},
};

enum { SAMPLES = 1 << 14 };

/* The specials, then by turns any bits, moderate numbers, and those where exponentials end. */
static double sample(DType dtype, uint64_t number, uint64_t seed) {
    static const double edges[] = {0.0, -0.0, 1, -1, 2, 0.5, INFINITY, -INFINITY, NAN, -3};
    if (number < COUNT_OF(edges) * COUNT_OF(edges))
        return edges[(seed ? number / COUNT_OF(edges) : number) % COUNT_OF(edges)];
    uint64_t bits = hash_word(2 * number + seed);
    double any, unit = (double)(int64_t)bits * 0x1p-63;
    float any_float;
    memcpy(&any, &bits, sizeof any);
    memcpy(&any_float, &bits, sizeof any_float);
    bool narrow = dtype == DTYPE_F32;
    double x = number % 4 == 0   ? (narrow ? any_float : any)
               : number % 4 == 1 ? unit * (narrow ? 160 : 1100)
                                 : ldexp(unit, 4 - (int)(bits % 8));
    return narrow ? (float)x : x;
}

static double element(DType dtype, const void *array, int i) {
    return dtype == DTYPE_F32 ? ((const float *)array)[i] : ((const double *)array)[i];
}

static void *samples(DType dtype, uint64_t seed) {
    void *array = context_alloc(&cx, SAMPLES, dtype_bytes(dtype));
    for (int i = 0; i < SAMPLES; i++) {
        if (dtype == DTYPE_F32)
            ((float *)array)[i] = (float)sample(dtype, i, seed);
        else
            ((double *)array)[i] = sample(dtype, i, seed);
    }
    return array;
}

/* Infinities, NaN and the sign of a zero must be exact. */
static double ulps_off(DType dtype, double actual, long double exact) {
    bool narrow = dtype == DTYPE_F32;
    double rounded = narrow ? (float)exact : (double)exact;
    if (!isfinite(rounded) || exact == 0) return same(actual, rounded) ? 0 : INFINITY;
    long double least = narrow ? FLT_MIN : DBL_MIN;
    long double ulp =
        ldexpl(narrow ? FLT_EPSILON : DBL_EPSILON, ilogbl(fmaxl(fabsl(exact), least)));
    return (double)(fabsl(actual - exact) / ulp);
}

/* `buffers` has the two operands, and gets each function's results. */
static void run_elementary(int variant, DType dtype, void **buffers) {
    begin_kernel(variant);
    KirInst *a = load(dtype), *b = load(dtype);
    for (size_t k = 0; k < COUNT_OF(elementary); k++) {
        store(INST(MATH, dtype, lanes, .math = elementary[k].op,
                   .args = {a, elementary[k].exact ? NULL : b}));
        buffers[2 + k] = context_alloc(&cx, SAMPLES, dtype_bytes(dtype));
    }
    run(SAMPLES, buffers, 2 + COUNT_OF(elementary));
}

START_TEST(functions_are_accurate_and_the_same_in_any_lanes) {
    DType dtype = _i % 2 ? DTYPE_F64 : DTYPE_F32;
    void *a = samples(dtype, 0), *b = samples(dtype, 1);
    void *alone[2 + COUNT_OF(elementary)] = {a, b}, *together[COUNT_OF(alone)] = {a, b};
    run_elementary(_i / 2 * LANE_COUNTS, dtype, alone);
    run_elementary(_i / 2 * LANE_COUNTS + 4, dtype, together);
    for (size_t k = 0; k < COUNT_OF(elementary); k++) {
        for (int i = 0; i < SAMPLES; i++) {
            double x = element(dtype, a, i), y = element(dtype, alone[2 + k], i);
            long double exact =
                elementary[k].exact ? elementary[k].exact(x) : powl(x, element(dtype, b, i));
            double off = ulps_off(dtype, y, exact);
            if (!(off <= elementary[k].ulps) || !same(y, element(dtype, together[2 + k], i)))
                ck_abort_msg("%s(%a) is %a, %g ulps off, and in a vector %a",
                             op_name(elementary[k].op), x, y, off,
                             element(dtype, together[2 + k], i));
        }
    }
}
END_TEST

/* Indices are signed, and those that are masked off point far outside the buffers. */
START_TEST(masked_lanes_touch_no_memory) {
    begin_kernel(_i);
    KirInst *index = load(DTYPE_U32), *flags = load(DTYPE_U8);
    KirInst *zero = INST(CONSTANT, DTYPE_U8, lanes, .constant.i = 0);
    KirInst *mask = INST(NE, DTYPE_BOOL, lanes, .args = {flags, zero});
    KirInst *value =
        INST(LOAD, DTYPE_I32, lanes, .param = buffer(DTYPE_I32), .args = {index, mask});
    store(value);
    INST(STORE, DTYPE_I32, lanes, .param = buffer(DTYPE_I32), .args = {index, mask, value});
    int32_t indices[WIDEST], source[WIDEST], gathered[WIDEST], scattered[WIDEST];
    uint8_t wanted[WIDEST];
    enum { LAST = WIDEST - 1 };
    for (int i = 0; i < WIDEST; i++) {
        wanted[i] = i % 3;
        indices[i] = wanted[i] ? -i : INT32_MAX - i;
        source[i] = 100 + i;
        scattered[i] = -1;
    }
    RUN(WIDEST, indices, wanted, &source[LAST], gathered, &scattered[LAST]);
    for (int i = 0; i < WIDEST; i++) {
        ck_assert_int_eq(gathered[i], wanted[i] ? source[LAST - i] : 0);
        ck_assert_int_eq(scattered[LAST - i], wanted[i] ? source[LAST - i] : -1);
    }
}
END_TEST

/* Whether `function`, in more precision, passes `goal` within three ulps of x. */
static bool inverts(long double (*function)(long double), double x, double goal) {
    long double slack = fmaxl(3 * DBL_EPSILON * fabsl(x), DBL_TRUE_MIN);
    return (function(x - slack) - goal) * (function(x + slack) - goal) <= 0;
}

START_TEST(inverse_error_functions_are_accurate) {
    begin_kernel(0);
    store(INST(MATH, DTYPE_F64, lanes, .math = OP_ERFINV, .args = {load(DTYPE_F64)}));
    store(INST(MATH, DTYPE_F64, lanes, .math = OP_ERFCINV, .args = {load(DTYPE_F64)}));
    enum { EDGES = 5, TINY = 1074, EVEN = 4000, COUNT = EDGES + TINY + EVEN };
    static double y[COUNT] = {-0.0, 1, -1, 1.5, NAN}, q[COUNT] = {1, 0, 2, -0.5, NAN};
    static double from_y[COUNT], from_q[COUNT];
    static const double at_edges[EDGES] = {0, INFINITY, -INFINITY, NAN, NAN};
    for (int i = 0; i < TINY; i++) y[EDGES + i] = q[EDGES + i] = ldexp(0.7, -i);
    for (int i = 0; i < EVEN; i++) {
        q[EDGES + TINY + i] = (2.0 * i + 1) / EVEN;
        y[EDGES + TINY + i] = 1 - q[EDGES + TINY + i];
    }
    RUN(COUNT, y, from_y, q, from_q);
    for (int i = 0; i < EDGES; i++) {
        ck_assert(same(from_y[i], i == 0 ? -0.0 : at_edges[i]));
        ck_assert(same(from_q[i], at_edges[i]));
    }
    for (int i = EDGES; i < COUNT; i++) {
        ck_assert_msg(inverts(erfl, from_y[i], y[i]), "erfinv(%a) = %a", y[i], from_y[i]);
        ck_assert_msg(inverts(erfcl, from_q[i], q[i]), "erfcinv(%a) = %a", q[i], from_q[i]);
    }
}
END_TEST

static void assert_internal_error(const char *part) {
    Jit *jit;
    fw_error error;
    ck_assert_int_eq(llvm->compile(&module, NULL, &jit, &error), FW_ERR_INTERNAL);
    ASSERT_CONTAINS(error.message, part);
}

START_TEST(broken_kernels_are_internal_errors) {
    begin_kernel(0);
    INST(SHUFFLE, DTYPE_F32, lanes, .args = {load(DTYPE_F32)});
    assert_internal_error("shuffle on f32 cannot run on a CPU");
    begin_kernel(0);
    INST(ADD, DTYPE_I32, lanes, .args = {load(DTYPE_I32), load(DTYPE_I64)});
    assert_internal_error("LLVM rejects");
}
END_TEST

static void *compile_and_run(void *result) {
    double x = 0;
    for (int i = 0; i < 8; i++) {
        Jit *jit;
        fw_error error;
        if (llvm->compile(&module, NULL, &jit, &error) != FW_OK) break;
        llvm->runner(jit, 0)((uint64_t[]){(uintptr_t)&x, (uintptr_t)&x}, 0, 1);
        llvm->destroy(jit);
    }
    *(double *)result = x;
    return NULL;
}

START_TEST(threads_compile_at_once) {
    begin_kernel(0);
    store(INST(MATH, DTYPE_F64, lanes, .math = OP_COS, .args = {load(DTYPE_F64)}));
    pthread_t threads[4];
    double results[COUNT_OF(threads)], expected = 0;
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, compile_and_run, &results[i]), 0);
    for (int i = 0; i < 8; i++) expected = cos(expected);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        ck_assert_double_eq_tol(results[i], expected, 1e-15);
    }
}
END_TEST

Suite *test_suite(void) {
    if (!BUILT_WITH_LLVM) skip_program("this build has no LLVM");
    Suite *suite = suite_create("cpu kernels");
    TCase *tests = add_case(suite, "kernels");
    tcase_add_checked_fixture(tests, load_module, release_kernels);
    tcase_add_loop_test(tests, every_half_widens_exactly, 0, VARIANTS);
    tcase_add_loop_test(tests, every_boundary_narrows_to_nearest_even, 0, VARIANTS);
    tcase_add_loop_test(tests, extremes_keep_nan_and_order_zeros, 0, VARIANTS);
    tcase_add_loop_test(tests, roundings_match_libm, 0, VARIANTS);
    tcase_add_loop_test(tests, functions_are_accurate_and_the_same_in_any_lanes, 0,
                        2 * COUNT_OF(processors));
    tcase_add_loop_test(tests, masked_lanes_touch_no_memory, 0, VARIANTS);
    tcase_add_test(tests, inverse_error_functions_are_accurate);
    tcase_add_test(tests, broken_kernels_are_internal_errors);
    tcase_add_test(tests, threads_compile_at_once);
    return suite;
}
