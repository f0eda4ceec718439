/* What single instructions compute. */
#include "tests/sim/harness.h"

#include "support/table.h"

#include <fenv.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static void run_body(const char *body, uint32_t threads, void *data, size_t bytes) {
    fw_sim_module *module = load_body(body);
    simulate_cleanly(module, (Run){"k", 1, threads, .buffers = {{"data", data, bytes, 0}}});
    fw_sim_module_destroy(module);
}

static int bits_of(char letter) { return letter == 'd' ? 64 : letter == 'r' ? 32 : 16; }

enum { MAX_SOURCES = 4 };

/* One thread's operands. The result replaces the first word, and the sources follow it. */
typedef uint64_t Operands[1 + MAX_SOURCES];

/* `registers` has the letter of the result's register, and then that of each source's. */
static void run_instruction(const char *mnemonic, const char *registers, Operands *operands,
                            uint32_t threads) {
    char *body;
    size_t length;
    FILE *text = open_memstream(&body, &length);
    fprintf(text, "mad.wide.u32 %%d0, %%r0, %zu, %%d0;", sizeof *operands);
    for (int i = 1; registers[i]; i++) {
        char letter = registers[i];
        fprintf(text, "ld.b%d %%%c%d, [%%d0+%d];", bits_of(letter), letter == 'p' ? 'h' : letter, i,
                8 * i);
        if (letter == 'p') fprintf(text, "setp.ne.b16 %%p%d, %%h%d, 0;", i, i);
    }
    fprintf(text, "%s %%%c9", mnemonic, registers[0]);
    for (int i = 1; registers[i]; i++) fprintf(text, ", %%%c%d", registers[i], i);
    if (registers[0] == 'p')
        fprintf(text, "; selp.b16 %%h9, 1, 0, %%p9; st.b16 [%%d0], %%h9;");
    else
        fprintf(text, "; st.b%d [%%d0], %%%c9;", bits_of(registers[0]), registers[0]);
    fclose(text);
    for (uint32_t i = 0; i < threads; i++) operands[i][0] = 0;
    run_body(body, threads, operands, threads * sizeof *operands);
    free(body);
}

/* Written-out values */

#define NEG(n) ((uint64_t)0 - (n))
#define TOP ((uint64_t)1 << 63)

/* Bits of f32 values. */
#define ONE 0x3F800000
#define TWO 0x40000000
#define THREE 0x40400000
#define HALF 0x3F000000
#define INF 0x7F800000
#define QNAN 0x7FFFFFFF
#define SIGN 0x80000000
#define PAIR(low, high) ((uint64_t)(high) << 32 | (low))

static const struct {
    const char *mnemonic, *registers;
    uint64_t sources[MAX_SOURCES], result;
} cases[] = {
    {"add.s32", "rrr", {0x7FFFFFFF, 1}, SIGN},
    {"add.sat.s32", "rrr", {0x7FFFFFFF, 1}, 0x7FFFFFFF},
    {"sub.sat.s32", "rrr", {SIGN, 1}, SIGN},
    {"sub.u16", "hhh", {1, 2}, 0xFFFF},
    {"add.u16x2", "rrr", {0x0001FFFF, 0x00020002}, 0x00030001},
    {"mul.lo.s32", "rrr", {NEG(3), 5}, 0xFFFFFFF1},
    {"mul.hi.s32", "rrr", {NEG(3), 5}, 0xFFFFFFFF},
    {"mul.hi.u32", "rrr", {NEG(3), 5}, 4},
    {"mul.hi.s64", "ddd", {TOP, NEG(4)}, 2},
    {"mul.hi.u64", "ddd", {NEG(1), NEG(1)}, NEG(2)},
    {"mul.wide.s32", "drr", {NEG(3), 5}, NEG(15)},
    {"mul.wide.u16", "rhh", {0xFFFF, 0xFFFF}, 0xFFFE0001},
    {"mad.wide.u32", "drrd", {SIGN, 4, 0x100000001}, 0x300000001},
    {"mul24.lo.s32", "rrr", {0x7FFFFFFF, 3}, 0xFFFFFFFD},
    {"mad24.hi.u32", "rrrr", {0x800000, 0x100, 1}, 0x8001},
    {"div.s32", "rrr", {NEG(7), 2}, 0xFFFFFFFD},
    {"div.u32", "rrr", {NEG(7), 2}, 0x7FFFFFFC},
    {"div.s64", "ddd", {TOP, NEG(1)}, TOP},
    {"div.u32", "rrr", {5, 0}, 0xFFFFFFFF},
    {"rem.s16", "hhh", {NEG(7), 2}, 0xFFFF},
    {"rem.s64", "ddd", {TOP, NEG(1)}, 0},
    {"abs.s16", "hh", {NEG(7)}, 7},
    {"neg.s64", "dd", {7}, NEG(7)},
    {"min.s32", "rrr", {NEG(1), 1}, 0xFFFFFFFF},
    {"min.u32", "rrr", {NEG(1), 1}, 1},
    {"max.relu.s32", "rrr", {NEG(1), NEG(2)}, 0},
    {"max.s16x2", "rrr", {0xFFFF0005, 0x0001FFFF}, 0x00010005},
    {"min.u16x2", "rrr", {0xFFFF0005, 0x0001FFFF}, 0x00010005},
    {"sad.s32", "rrrr", {NEG(2), 3, 10}, 15},
    {"dp4a.s32.u32", "rrrr", {0xFF000002, 0xFF000003, 1000}, 1000 - 255 + 6},
    {"dp2a.lo.s32.s32", "rrrr", {0xFFFF0100, 0x050403FE, 1000}, 1000 - 3 - 512},
    {"dp2a.hi.u32.u32", "rrrr", {0x00020100, 0x050403FE, 0}, 10 + 1024},

    {"xor.pred", "ppp", {1, 1}, 0},
    {"not.pred", "pp", {0}, 1},
    {"cnot.b32", "rr", {0}, 1},
    {"shl.b32", "rrr", {1, 32}, 0},
    {"shr.s32", "rrr", {SIGN, 99}, 0xFFFFFFFF},
    {"shr.u16", "hhr", {0x8000, 15}, 1},
    {"shr.b64", "ddr", {TOP, 64}, 0},
    {"shf.l.wrap.b32", "rrrr", {0xAB000000, 0x12, 40}, 0x12AB},
    {"shf.r.clamp.b32", "rrrr", {0xAB000000, 0x12, 40}, 0x12},
    {"popc.b64", "rd", {NEG(2)}, 63},
    {"clz.b32", "rr", {0}, 32},
    {"bfind.s32", "rr", {NEG(5)}, 2},
    {"bfind.u64", "rd", {0}, 0xFFFFFFFF},
    {"bfind.shiftamt.u32", "rr", {0x10}, 27},
    {"fns.b32", "rrrr", {0x1114, 3, 2}, 8},
    {"fns.b32", "rrrr", {0x1114, 8, NEG(3)}, 2},
    {"fns.b32", "rrrr", {0x1114, 3, 0}, 0xFFFFFFFF},
    {"fns.b32", "rrrr", {0x1114, 3, NEG(2)}, 0xFFFFFFFF},
    {"brev.b32", "rr", {6}, 0x60000000},
    {"bfe.u32", "rrrr", {0xABCD, 4, 8}, 0xBC},
    {"bfe.s32", "rrrr", {0xABCD, 4, 8}, 0xFFFFFFBC},
    {"bfe.s32", "rrrr", {SIGN, 30, 8}, 0xFFFFFFFE},
    {"bfi.b32", "rrrrr", {0xFF5, 0xABCD, 4, 4}, 0xAB5D},
    {"bmsk.clamp.b32", "rrr", {28, 40}, 0xF0000000},
    {"szext.wrap.s32", "rrr", {0x1F8, 36}, 0xFFFFFFF8},
    {"prmt.b32", "rrrr", {0x33221180, 0x77665544, 0x8714}, 0xFF771144},
    {"prmt.b32.f4e", "rrrr", {0x33221100, 0x77665544, 1}, 0x44332211},
    {"selp.b64", "dddp", {1, 2, 0}, 2},
    {"slct.b32.f32", "rrrr", {1, 2, SIGN}, 1},

    {"add.f32", "rrr", {INF, SIGN | INF}, QNAN},
    {"add.f32", "rrr", {1, 1}, 2},
    {"add.ftz.f32", "rrr", {1, 1}, 0},
    {"add.sat.f32", "rrr", {ONE, TWO}, ONE},
    {"sub.rm.f32", "rrr", {ONE, ONE}, SIGN},
    {"mul.ftz.f32", "rrr", {SIGN | 0x00800000, HALF}, SIGN},
    {"fma.rn.f32", "rrrr", {ONE + 1, ONE + 1, SIGN | (ONE + 2)}, 0x28800000},
    {"add.rn.ftz.f32x2", "ddd", {PAIR(ONE, 1), PAIR(TWO, 1)}, PAIR(THREE, 0)},
    {"add.rm.f32x2", "ddd", {PAIR(ONE, TWO), PAIR(SIGN | 1, 1)}, PAIR(ONE - 1, TWO)},
    {"sub.f32x2", "ddd", {PAIR(THREE, ONE), PAIR(ONE, TWO)}, PAIR(TWO, SIGN | ONE)},
    {"mul.f32x2", "ddd", {PAIR(HALF, THREE), PAIR(TWO, ONE)}, PAIR(ONE, THREE)},
    {"fma.rn.f32x2",
     "dddd",
     {PAIR(ONE, ONE + 1), PAIR(TWO, ONE + 1), PAIR(ONE, SIGN | (ONE + 2))},
     PAIR(THREE, 0x28800000)},
    {"add.rn.f32.bf16", "rhr", {0x4000, ONE}, THREE},
    {"sub.f32.f16", "rhr", {0x4200, ONE}, TWO},
    {"fma.rn.f32.f16", "rhhr", {0x4000, 0x3800, TWO}, THREE},
    {"max.f32", "rrrr", {ONE, QNAN, TWO}, TWO},
    {"min.NaN.f32", "rrrr", {ONE, TWO, QNAN}, QNAN},
    {"min.abs.f32", "rrrr", {TWO, SIGN | THREE, SIGN | ONE}, ONE},
    {"min.f32", "rrr", {QNAN, TWO}, TWO},
    {"min.NaN.f32", "rrr", {QNAN, TWO}, QNAN},
    {"min.f32", "rrr", {0, SIGN}, SIGN},
    {"max.f64", "ddd", {TOP, 0}, 0},
    {"max.xorsign.abs.f32", "rrr", {ONE, SIGN | TWO}, SIGN | TWO},
    {"copysign.f32", "rrr", {SIGN, TWO}, SIGN | TWO},
    {"neg.f32", "rr", {0}, SIGN},
    {"abs.f64", "dd", {TOP | 1}, 1},
    {"testp.subnormal.f32", "pr", {1}, 1},
    {"testp.finite.f32", "pr", {INF}, 0},
    {"rcp.approx.f32", "rr", {THREE}, 0x3EAAAAAB},
    {"rcp.approx.ftz.f64", "dd", {0x4008000000000000}, 0x3FD5555500000000},
    {"rsqrt.approx.f32", "rr", {TWO}, 0x3F3504F3},
    {"div.approx.f32", "rrr", {ONE, 0x7F000000}, 0},
    {"ex2.approx.f32", "rr", {HALF}, 0x3FB504F3},
    {"lg2.approx.f32", "rr", {0}, SIGN | INF},
    {"sin.approx.f32", "rr", {ONE}, 0x3F576AA4},
    {"cos.approx.f32", "rr", {ONE}, 0x3F0A5140},
    {"tanh.approx.f32", "rr", {ONE}, 0x3F42F7D6},

    {"add.f16", "hhh", {0x6800, 0x3C00}, 0x6800}, /* 2048 + 1 is a tie */
    {"add.f16", "hhh", {0x7BFF, 0x4C00}, 0x7C00},
    {"mul.f16x2", "rrr", {0x40003C00, 0x4200C000}, 0x4600C000},
    {"fma.rn.relu.f16", "hhhh", {0x4000, 0xC000, 0x3C00}, 0},
    {"fma.rn.bf16", "hhhh", {0x3F88, 0x3F88, 0x0080}, 0x3F91}, /* just above a tie */
    {"neg.bf16x2", "rr", {0x3F80BF80}, 0xBF803F80},
    {"max.bf16x2", "rrr", {0x7FFF3F80, 0xBF804000}, 0xBF804000},
    {"ex2.approx.f16", "hh", {0x4200}, 0x4800},

    {"setp.lt.s32", "prr", {NEG(1), 0}, 1},
    {"setp.lo.u32", "prr", {NEG(1), 0}, 0},
    {"setp.ne.f32", "prr", {QNAN, ONE}, 0},
    {"setp.neu.f32", "prr", {QNAN, ONE}, 1},
    {"setp.eq.ftz.f32", "prr", {1, SIGN}, 1},
    {"setp.ge.and.f16", "phhp", {0x4000, 0x3C00, 0}, 0},
    {"set.gt.f32.s32", "rrr", {1, NEG(1)}, ONE},
    {"set.gt.u32.f16x2", "rrr", {0x40000000, 0x3C003C00}, 0xFFFF0000},

    {"cvt.s64.s32", "dr", {SIGN}, NEG(SIGN)},
    {"cvt.u64.u32", "dr", {SIGN}, SIGN},
    {"cvt.s32.s8", "rr", {0x1280}, 0xFFFFFF80},
    {"cvt.s8.s32", "rr", {0x1280}, 0xFFFFFF80},
    {"cvt.sat.u8.s32", "rr", {NEG(5)}, 0},
    {"cvt.sat.s16.u32", "hr", {SIGN}, 0x7FFF},
    {"cvt.rn.satfinite.e4m3x2.f32", "hrr", {0xFF800000, 0x3F880000}, 0xFE38},
    {"cvt.rn.satfinite.e5m2x2.f32", "hrr", {0x7F800000, 0xFFC00000}, 0x7B7F},
    {"cvt.rn.satfinite.relu.e4m3x2.f16x2", "hr", {0xBC001800}, 0x0001},
    {"cvt.rn.f16x2.e4m3x2", "rh", {0xFE01}, 0xDF001800},
    {"cvt.rn.f16x2.e5m2x2", "rh", {0x7C81}, 0x7C008100},
    {"cvt.rni.s32.f32", "rr", {0x40200000}, 2},
    {"cvt.rmi.s32.f32", "rr", {SIGN | HALF}, 0xFFFFFFFF},
    {"cvt.rpi.s32.f32", "rr", {1}, 1},
    {"cvt.rpi.ftz.s32.f32", "rr", {1}, 0},
    {"cvt.rzi.s32.f32", "rr", {0x4F000000}, 0x7FFFFFFF},
    {"cvt.rzi.u32.f32", "rr", {SIGN | TWO}, 0},
    {"cvt.rzi.u64.f32", "dr", {0x5F000000}, TOP},
    {"cvt.rzi.s32.f32", "rr", {QNAN}, 0},
    {"cvt.rzi.s64.f32", "dr", {QNAN}, TOP},
    {"cvt.rzi.s32.f64", "rd", {TOP - 1}, SIGN},
    {"cvt.rzi.s16.f16", "hh", {0xFC00}, 0x8000},
    {"cvt.rn.f32.u64", "rd", {TOP + (TOP >> 24) + 1}, 0x5F000001},
    {"cvt.rn.bf16.s32", "hr", {0x01010001}, 0x4B81},
    {"cvt.rz.f16.s32", "hr", {70000}, 0x7BFF},
    {"cvt.rni.f32.f32", "rr", {SIGN | HALF}, SIGN},
    {"cvt.sat.f32.f32", "rr", {QNAN}, 0},
    {"cvt.rn.f16.f64", "hd", {0x3FF0020000000001}, 0x3C01},
    {"cvt.rp.f16.f32", "hr", {1}, 1},
    {"cvt.rm.f16.f32", "hr", {SIGN | (ONE + 1)}, 0xBC01},
    {"cvt.rn.satfinite.f16.f32", "hr", {INF}, 0x7BFF},
    {"cvt.rn.bf16x2.f32", "rrr", {ONE + 0x8000, ONE + 0x18000}, 0x3F803F82},
    {"cvt.f32.f16", "rh", {1}, 0x33800000},
    {"cvt.f64.f32", "dr", {THREE}, 0x4008000000000000},
    {"cvt.rna.tf32.f32", "rr", {ONE + 0x1000}, ONE + 0x2000},
};

START_TEST(it_gives_the_written_value) {
    Operands operands;
    memcpy(&operands[1], cases[_i].sources, sizeof cases[_i].sources);
    run_instruction(cases[_i].mnemonic, cases[_i].registers, &operands, 1);
    ck_assert_msg(operands[0] == cases[_i].result, "%s gave %#" PRIx64 ", not %#" PRIx64,
                  cases[_i].mnemonic, operands[0], cases[_i].result);
}
END_TEST

/* Rounding, against the host's arithmetic */

typedef union {
    uint64_t bits;
    float f32;
    double f64;
} Number;

#define ROUNDED_OPS(X) /* id, mnemonic, registers, result, expression */ \
    X(add32, "add.%s.f32", "rrr", f32, a.f32 + b.f32)                    \
    X(mul32, "mul.%s.f32", "rrr", f32, (a.f32 * b.f32))                  \
    X(div32, "div.%s.f32", "rrr", f32, a.f32 / b.f32)                    \
    X(sqrt32, "sqrt.%s.f32", "rr", f32, sqrtf(a.f32))                    \
    X(fma32, "fma.%s.f32", "rrrr", f32, fmaf(a.f32, b.f32, c.f32))       \
    X(sub64, "sub.%s.f64", "ddd", f64, a.f64 - b.f64)                    \
    X(rcp64, "rcp.%s.f64", "dd", f64, 1 / a.f64)                         \
    X(fma64, "fma.%s.f64", "dddd", f64, fma(a.f64, b.f64, c.f64))        \
    X(narrow, "cvt.%s.f32.f64", "rd", f32, (float)a.f64)                 \
    X(long_to_f32, "cvt.%s.f32.s64", "rd", f32, (float)(int64_t)a.bits)  \
    X(long_to_f64, "cvt.%s.f64.s64", "dd", f64, (double)(int64_t)a.bits)

/* Whether `given` is the result. The union is volatile to keep the work in this rounding mode. */
#define AS_JUDGE(id, mnemonic, registers, member, expression)                        \
    static bool id(Number given, Number a, Number b, Number c) {                     \
        (void)b, (void)c;                                                            \
        volatile Number right = {0};                                                 \
        right.member = (expression);                                                 \
        return isnan(right.member) ? isnan(given.member) : given.bits == right.bits; \
    }
ROUNDED_OPS(AS_JUDGE)

#define AS_ROW(id, mnemonic, registers, ...) {mnemonic, registers, id},
static const struct {
    const char *mnemonic, *registers;
    bool (*is_right)(Number given, Number a, Number b, Number c);
} rounded[] = {ROUNDED_OPS(AS_ROW)};

START_TEST(it_rounds_as_the_host_does) {
    enum { THREADS = 1024 };
    static const char *const names[] = {"rn", "rz", "rm", "rp"};
    static const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    static Operands operands[THREADS];
    /* Half the threads have operands of like exponents, which cancel and tie. */
    const uint64_t exponents = 0x7F8000007C000000, near_one = 0x3F8000003C000000;
    for (uint64_t i = 0; i < THREADS; i++) {
        for (uint64_t k = 1; k <= MAX_SOURCES; k++) {
            uint64_t bits = hash_word(i * MAX_SOURCES + k);
            operands[i][k] = i % 2 ? bits : (bits & ~exponents) | near_one;
        }
    }
    for (size_t mode = 0; mode < COUNT_OF(modes); mode++) {
        char mnemonic[32];
        snprintf(mnemonic, sizeof mnemonic, rounded[_i].mnemonic, names[mode]);
        run_instruction(mnemonic, rounded[_i].registers, operands, THREADS);
        fesetround(modes[mode]);
        int wrong = 0;
        for (Operands *at = operands; at < operands + THREADS; at++)
            wrong += !rounded[_i].is_right((Number){(*at)[0]}, (Number){(*at)[1]},
                                           (Number){(*at)[2]}, (Number){(*at)[3]});
        fesetround(FE_TONEAREST);
        ck_assert_msg(wrong == 0, "%s: %d results are wrong", mnemonic, wrong);
    }
}
END_TEST

/* Sequences in one warp. Each leaves its result in %r9, and has %p0 true in lanes 0 to 7. */

static const unsigned watched_lanes[] = {0, 5, 17, 31};

static const struct {
    const char *body;
    uint32_t results[COUNT_OF(watched_lanes)];
} sequences[] = {
    {"shfl.sync.up.b32 %r9, %r0, 2, 0, -1;", {0, 3, 15, 29}},
    {"shfl.sync.up.b32 %r9, %r0, 2, 0x1800, -1;", {0, 3, 17, 29}},
    {"shfl.sync.down.b32 %r9, %r0, 3, 31, -1;", {3, 8, 20, 31}},
    {"shfl.sync.down.b32 %r1|%p1, %r0, 3, 0x181F, -1; selp.b32 %r9, %r1, 99, %p1;",
     {3, 99, 20, 99}},
    {"shfl.sync.bfly.b32 %r9, %r0, 16, 31, -1;", {16, 21, 1, 15}},
    {"mov.b32 %r9, %r0; shfl.sync.idx.b32 %r9, %r9, 10, 0x181F, -1;", {2, 2, 18, 26}},
    {"mov.b32 %r9, 0; @%p0 shfl.sync.bfly.b32 %r9, %r0, 1, 31, 0xFF;", {1, 4, 0, 0}},
    {"@%p0 bra A; shfl.sync.idx.b32 %r9, %r0, 1, 31, -1; bra B; A: shfl.sync.idx.b32 %r9, %r0, 9, "
     "31, -1; B:",
     {9, 9, 1, 1}},
    {"vote.sync.ballot.b32 %r9, !%p0, -1;", {0xFFFFFF00, 0xFFFFFF00, 0xFFFFFF00, 0xFFFFFF00}},
    {"vote.sync.any.pred %p1, %p0, -1; selp.b32 %r9, 1, 0, %p1;", {1, 1, 1, 1}},
    {"selp.b32 %r1, 0xFF, 0xFFFFFF00, %p0; vote.sync.all.pred %p1, %p0, %r1; selp.b32 %r9, 1, 0, "
     "%p1;",
     {1, 1, 0, 0}},
    {"vote.sync.uni.pred %p1, %p0, -1; selp.b32 %r9, 1, 0, %p1;", {0, 0, 0, 0}},
    {"shr.b32 %r1, %r0, 2; match.any.sync.b32 %r9, %r1, -1;", {0xF, 0xF0, 0xF0000, 0xF0000000}},
    {"match.all.sync.b32 %r9, %r0, -1;", {0, 0, 0, 0}},
    {"cvt.rn.f32.u32 %r1, %r0; sub.f32 %r1, %r1, 23.0; redux.sync.max.f32 %r1, %r1, -1;"
     "cvt.rni.u32.f32 %r9, %r1;",
     {8, 8, 8, 8}},
    {"cvt.rn.f32.u32 %r1, %r0; sub.f32 %r1, %r1, 40.0; redux.sync.min.abs.NaN.f32 %r1, %r1, -1;"
     "cvt.rni.u32.f32 %r9, %r1;",
     {9, 9, 9, 9}},
    {"redux.sync.add.u32 %r9, %r0, -1;", {496, 496, 496, 496}},
    {"sub.s32 %r1, 4, %r0; redux.sync.max.s32 %r9, %r1, -1;", {4, 4, 4, 4}},
    {"mov.b32 %r9, 0; @%p0 activemask.b32 %r9;", {0xFF, 0xFF, 0, 0}},
    {"bar.red.popc.u32 %r9, 0, !%p0;", {24, 24, 24, 24}},
    {"mov.u32 %r9, %lanemask_lt;", {0, 0x1F, 0x1FFFF, 0x7FFFFFFF}},
    {"add.cc.u32 %r1, %r0, -6; addc.u32 %r9, 10, 0;", {10, 10, 11, 11}},
    {"sub.cc.u32 %r1, %r0, 6; subc.u32 %r9, 10, 0;", {9, 9, 10, 10}},
    {"sub.cc.u32 %r1, %r0, 6; addc.u32 %r9, 10, 0;", {10, 10, 11, 11}},
    {"mad.lo.cc.u32 %r1, %r0, 0x10000000, 0xC0000000; madc.hi.u32 %r9, %r0, 0x10000000, 0;",
     {0, 1, 1, 2}},
    {"lop3.b32 %r9, %r0, 12, 3, 0xEA;", {3, 7, 3, 15}},
    {"mov.b64 %d1, {%r0, %r0}; shr.u64 %d1, %d1, 16; mov.b64 {%r9, _}, %d1;",
     {0, 0x50000, 0x110000, 0x1F0000}},
    {".local .b8 byte; sub.s32 %r1, 0, %r0; st.local.b8 [byte], %r1; ld.local.s8 %r9, [byte];",
     {0, 0xFFFFFFFB, 0xFFFFFFEF, 0xFFFFFFE1}},
    {"mov.b32 %r9, 0; mov.b32 %r1, %r0; A: add.u32 %r9, %r9, %r1; sub.s32 %r1, %r1, 1; setp.gt.s32 "
     "%p1, %r1, 0; @%p1 bra A;",
     {0, 15, 153, 496}},
    {"rem.u32 %r1, %r0, 3; mov.b32 %r9, 0; T: .branchtargets A, B, C; brx.idx %r1, T; A: add.u32 "
     "%r9, %r9, 1; B: add.u32 %r9, %r9, 1; C:",
     {2, 0, 0, 1}},
};

START_TEST(each_lane_gets_the_written_value) {
    char body[400];
    snprintf(body, sizeof body,
             "setp.lt.u32 %%p0, %%r0, 8; %s mad.wide.u32 %%d0, %%r0, 4, %%d0; st.b32 [%%d0], %%r9;",
             sequences[_i].body);
    uint32_t results[32];
    run_body(body, COUNT_OF(results), results, sizeof results);
    for (size_t i = 0; i < COUNT_OF(watched_lanes); i++)
        ck_assert_msg(results[watched_lanes[i]] == sequences[_i].results[i], "%s\nlane %u has %#x",
                      sequences[_i].body, watched_lanes[i], results[watched_lanes[i]]);
}
END_TEST

/* Atomics on a word at %d0. Each leaves what it returned in %d9, widened. */

#define WORD(text) text "; cvt.u64.u32 %d9, %r9;"

static const struct {
    const char *body;
    uint64_t before, after, returned;
} atomics[] = {
    {WORD("atom.add.u32 %r9, [%d0], 2"), 0x7FFFFFFFF, 0x700000001, 0xFFFFFFFF},
    {"atom.add.u64 %d9, [%d0], 2;", 0x7FFFFFFFF, 0x800000001, 0x7FFFFFFFF},
    {WORD("atom.min.s32 %r9, [%d0], -1"), 5, 0xFFFFFFFF, 5},
    {WORD("atom.min.u32 %r9, [%d0], -1"), 5, 5, 5},
    {"atom.max.s64 %d9, [%d0], 1;", TOP, 1, TOP},
    {WORD("atom.inc.u32 %r9, [%d0], 5"), 4, 5, 4},
    {WORD("atom.inc.u32 %r9, [%d0], 5"), 5, 0, 5},
    {WORD("atom.dec.u32 %r9, [%d0], 5"), 0, 5, 0},
    {WORD("atom.dec.u32 %r9, [%d0], 5"), 9, 5, 9},
    {WORD("atom.and.b32 %r9, [%d0], 6"), 12, 4, 12},
    {WORD("atom.xor.b32 %r9, [%d0], 6"), 12, 10, 12},
    {"atom.exch.b64 %d9, [%d0], 6;", 12, 6, 12},
    {WORD("atom.cas.b32 %r9, [%d0], -1, 6"), 0xFFFFFFFF, 6, 0xFFFFFFFF},
    {WORD("atom.cas.b32 %r9, [%d0], 11, 6"), 12, 12, 12},
    {WORD("atom.add.f32 %r9, [%d0], 1.0"), TWO, THREE, TWO},
    {WORD("atom.add.f32 %r9, [%d0], 0f00000001"), 1, 0, 1},
    {WORD("mov.b32 %r1, 0x3C004000; atom.add.noftz.f16x2 %r9, [%d0], %r1"), 0x3C00, 0x3C004200,
     0x3C00},
    {"mov.f32 %r1, 1.0; mov.f32 %r2, 2.0; atom.global.add.v2.f32 {%r2, %r1}, [%d0], {%r1, %r2}; "
     "mov.b64 %d9, {%r2, %r1};",
     TWO, (uint64_t)TWO << 32 | THREE, TWO},
    {"red.or.b64 [%d0], 6; mov.b64 %d9, 0;", 12, 14, 0},
};

START_TEST(an_atomic_stores_and_returns_the_written_values) {
    char body[300];
    snprintf(body, sizeof body, "%s st.b64 [%%d0+8], %%d9;", atomics[_i].body);
    uint64_t words[] = {atomics[_i].before, 0};
    run_body(body, 1, words, sizeof words);
    ck_assert_msg(words[0] == atomics[_i].after && words[1] == atomics[_i].returned,
                  "%s\nstored %#" PRIx64 " and returned %#" PRIx64, body, words[0], words[1]);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("instructions");
    TCase *tcase = add_case(suite, "instructions");
    tcase_add_loop_test(tcase, it_gives_the_written_value, 0, COUNT_OF(cases));
    tcase_add_loop_test(tcase, it_rounds_as_the_host_does, 0, COUNT_OF(rounded));
    tcase_add_loop_test(tcase, each_lane_gets_the_written_value, 0, COUNT_OF(sequences));
    tcase_add_loop_test(tcase, an_atomic_stores_and_returns_the_written_values, 0,
                        COUNT_OF(atomics));
    return suite;
}
