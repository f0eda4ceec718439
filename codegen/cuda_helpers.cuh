// The definitions that generated CUDA may rely on. Each follows a line that begins with "//@", and
// is printed only if the kernels, or a later definition, contain the rest of that line.
// No name here may end in an underscore and a number, as the kernels' variables do.
//@
typedef unsigned char u8;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned short f16;
typedef unsigned short bf16;
typedef float f32;
typedef double f64;
typedef unsigned u32;
typedef unsigned long long u64;
//@u16
typedef unsigned short u16;
//@f8e
typedef unsigned char f8e4m3;
typedef unsigned char f8e5m2;

//@Vec<
template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vec {
    T lane[N];
};

//@Piece<
// What one access moves. Whole words keep a run of narrow elements in one access.
template <int Bytes> struct alignas(Bytes) Piece { unsigned word[Bytes / 4]; };
template <> struct Piece<2> { unsigned short word; };
template <> struct Piece<1> { unsigned char word; };

//@load_run<
template <int Bytes, typename T, int N>
static __device__ __forceinline__ void load_run(Vec<T, N> &run, const T *address) {
    #pragma unroll
    for (int i = 0; i < (int)sizeof run / Bytes; i++) {
        Piece<Bytes> piece = ((const Piece<Bytes> *)address)[i];
        memcpy((char *)&run + i * Bytes, &piece, Bytes);
    }
}

//@store_run<
template <int Bytes, typename T, int N>
static __device__ __forceinline__ void store_run(T *address, const Vec<T, N> &run) {
    #pragma unroll
    for (int i = 0; i < (int)sizeof run / Bytes; i++) {
        Piece<Bytes> piece;
        memcpy(&piece, (const char *)&run + i * Bytes, Bytes);
        ((Piece<Bytes> *)address)[i] = piece;
    }
}

//@Table<
template <typename T, int N> struct Table { T row[N]; };

//@f16_to_f32(
static __device__ __forceinline__ float f16_to_f32(unsigned short x) {
    float y;
    asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x));
    return y;
}

//@f32_to_f16(
// Converts a pair. Asked for the low byte of a single one, ptxas 13.0 gives its value as a u8.
static __device__ __forceinline__ unsigned short f32_to_f16(float x) {
    unsigned pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
    return (unsigned short)(pair >> 16);
}

//@bf16_to_f32(
static __device__ __forceinline__ float bf16_to_f32(unsigned short x) {
    float y;
    asm("mov.b32 %0, {0, %1};" : "=f"(y) : "h"(x));
    return y;
}

//@f32_to_bf16(
// Converting a pair avoids the GPU's slow conversion unit.
static __device__ __forceinline__ unsigned short f32_to_bf16(float x) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(x), "f"(0.0f));
    return (unsigned short)(pair >> 16);
}

//@f32_to_f16_pair(
static __device__ __forceinline__ void f32_to_f16_pair(f16 &low, f16 &high, float x, float y) {
    asm("{ .reg .b32 w; cvt.rn.f16x2.f32 w, %3, %2; mov.b32 {%0, %1}, w; }"
        : "=h"(low), "=h"(high) : "f"(x), "f"(y));
}

//@f32_to_bf16_pair(
static __device__ __forceinline__ void f32_to_bf16_pair(bf16 &low, bf16 &high, float x, float y) {
    asm("{ .reg .b32 w; cvt.rn.bf16x2.f32 w, %3, %2; mov.b32 {%0, %1}, w; }"
        : "=h"(low), "=h"(high) : "f"(x), "f"(y));
}

//@f8e4m3_to_f32_run(
template <int N> static __device__ __forceinline__ Vec<f32, N> f8e4m3_to_f32_run(Vec<f8e4m3, N> x) {
    Vec<f32, N> y;
#if __CUDA_ARCH__ >= 890
    u16 pairs[N / 2];
    memcpy(pairs, &x, N);
    #pragma unroll
    for (int i = 0; i < N; i += 2)
        asm("{ .reg .b32 w; .reg .b16 a, b; cvt.rn.f16x2.e4m3x2 w, %2; mov.b32 {a, b}, w;"
            " cvt.f32.f16 %0, a; cvt.f32.f16 %1, b; }"
            : "=f"(y.lane[i]), "=f"(y.lane[i + 1]) : "h"(pairs[i / 2]));
#else
    #pragma unroll
    for (int i = 0; i < N; i++) {
        u32 sign = (u32)(x.lane[i] & 0x80) << 24, size = x.lane[i] & 0x7F;
        y.lane[i] = size == 0x7F ? __uint_as_float(sign | 0x7FF00000)
                                 : __uint_as_float(sign | size << 20) * 0x1p120f;
    }
#endif
    return y;
}

//@f8e4m3_to_f32(
static __device__ __forceinline__ float f8e4m3_to_f32(f8e4m3 x) {
    return f8e4m3_to_f32_run(Vec<f8e4m3, 2>{x}).lane[0];
}

//@f8e5m2_to_f32(
static __device__ __forceinline__ float f8e5m2_to_f32(f8e5m2 x) { return f16_to_f32(x << 8); }

//@f32_to_f8_run<
// With 3 bits of fraction, what is too large saturates. With 2, it becomes infinite.
template <int Fraction> static __device__ __forceinline__ u16 f8_pair(float x, float y) {
#if __CUDA_ARCH__ >= 890
    u16 pair;
    if constexpr (Fraction == 3) {
        asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(x), "f"(y));
    } else {
        asm("cvt.rn.satfinite.e5m2x2.f32 %0, %2, %1;" : "=h"(pair) : "f"(x), "f"(y));
        if (fabsf(x) >= 61440.0f) pair += 1;
        if (fabsf(y) >= 61440.0f) pair += 1 << 8;
    }
    return pair;
#else
    auto magnitude = [](float value) -> u32 {
        constexpr u32 least = Fraction == 3 ? 127 - 6 : 127 - 14; // f32's exponent field
        u32 size = __float_as_uint(fminf(fabsf(value), Fraction == 3 ? 448.0f : 65536.0f));
        u32 exponent = max(size >> 23, least);
        // This power of two has the result's ulp, so the sum ends in the rounded significand.
        float sum = __uint_as_float(size) + __uint_as_float((exponent + 23 - Fraction) << 23);
        return value != value ? 0x7F : ((exponent - least) << Fraction) + (u8)__float_as_uint(sum);
    };
    return magnitude(x) | magnitude(y) << 8;
#endif
}
// The signs are set apart, since the instruction drops that of a NaN.
template <int Fraction, int N>
static __device__ __forceinline__ Vec<u8, N> f32_to_f8_run(Vec<f32, N> x) {
    u32 words[(N + 3) / 4];
    #pragma unroll
    for (int i = 0; i < N; i += 4) {
        float a = x.lane[i], b = x.lane[(i + 1) % N];
        float c = x.lane[(i + 2) % N], d = x.lane[(i + 3) % N];
        u32 low = __byte_perm(__float_as_uint(a), __float_as_uint(b), 0x73), word;
        u32 high = __byte_perm(__float_as_uint(c), __float_as_uint(d), 0x73);
        asm("mov.b32 %0, {%1, %2};"
            : "=r"(word) : "h"(f8_pair<Fraction>(a, b)), "h"(f8_pair<Fraction>(c, d)));
        words[i / 4] = word | (__byte_perm(low, high, 0x5410) & 0x80808080);
    }
    Vec<u8, N> y;
    memcpy(&y, words, N);
    return y;
}

//@f32_to_f8e4m3(
static __device__ __forceinline__ f8e4m3 f32_to_f8e4m3(float x) {
    return f32_to_f8_run<3>(Vec<f32, 1>{x}).lane[0];
}

//@f32_to_f8e5m2(
static __device__ __forceinline__ f8e5m2 f32_to_f8e5m2(float x) {
    return f32_to_f8_run<2>(Vec<f32, 1>{x}).lane[0];
}

//@divide_run(
// Gives the bits of x / y. From a correctly rounded reciprocal, one correction reaches the rounded
// quotient, unless something overflows or underflows. The signs below keep that of a zero.
template <int N> static __device__ __forceinline__ Vec<f32, N> divide_run(Vec<f32, N> x, float y) {
    float reciprocal = __frcp_rn(y), total = y;
    u32 least = ~0u; // zeros wrap round, and so do not count
    #pragma unroll
    for (int i = 0; i < N; i++) {
        total += fabsf(x.lane[i]);
        least = min(least, __float_as_uint(x.lane[i]) * 2 - 1);
    }
    if (y > 0x1p-60f && total < 0x1p60f && least > __float_as_uint(0x1p-60f) * 2) {
        #pragma unroll
        for (int i = 0; i < N; i++) {
            float guess = __fmul_rn(x.lane[i], reciprocal);
            x.lane[i] = fmaf(-fmaf(y, guess, -x.lane[i]), reciprocal, guess);
        }
    } else {
        #pragma unroll
        for (int i = 0; i < N; i++) x.lane[i] /= y;
    }
    return x;
}

//@EXTREME_PAIR(
#define EXTREME_PAIR(instruction, low, high, x0, x1, y0, y1) \
    asm("{ .reg .b32 a, b; mov.b32 a, {%2, %3}; mov.b32 b, {%4, %5}; " instruction " a, a, b;" \
        " mov.b32 {%0, %1}, a; }" : "=h"(low), "=h"(high) \
        : "h"((u16)x0), "h"((u16)x1), "h"((u16)y0), "h"((u16)y1))

//@HALF_PAIR(
// x * y - 0, y * 1 + x or y * -1 + x, rounded once.
#define HALF_PAIR(type, one) { \
    const unsigned short sign = Op == '-' ? 0x8000 : 0, zero = 0x8000; \
    const unsigned short b0 = Op == '*' ? x0 : one | sign, b1 = Op == '*' ? x1 : one | sign; \
    asm("{ .reg .b32 a, b, c; mov.b32 a, {%2, %3}; mov.b32 b, {%4, %5}; mov.b32 c, {%6, %7};" \
        " fma.rn." type " a, a, b, c; mov.b32 {%0, %1}, a; }" : "=h"(low), "=h"(high) \
        : "h"(y0), "h"(y1), "h"(b0), "h"(b1), \
          "h"(Op == '*' ? zero : x0), "h"(Op == '*' ? zero : x1)); \
}

//@compute_f16_pair<
template <char Op> static __device__ __forceinline__ void
compute_f16_pair(f16 &low, f16 &high, f16 x0, f16 x1, f16 y0, f16 y1) HALF_PAIR("f16x2", 0x3C00)

//@compute_bf16_pair<
template <char Op> static __device__ __forceinline__ void
compute_bf16_pair(bf16 &low, bf16 &high, bf16 x0, bf16 x1, bf16 y0, bf16 y1)
    HALF_PAIR("bf16x2", 0x3F80)

//@divide(
// Gives the bits of a / b, but keeps a dividend of zero, which is common, off the slow path.
static __device__ __forceinline__ float divide(float a, float b) {
    float y = (a == 0 ? 0x1p-30f : a) / b;
    return a == 0 ? a * y : y;
}

//@divide_nearly(
// Within 2 ulps. The exact quotient takes twice the instructions, and a branch.
static __device__ __forceinline__ float divide_nearly(float a, float b) {
    float y;
    asm("div.full.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
    return y;
}

//@min_f32(
static __device__ __forceinline__ float min_f32(float a, float b) {
    float y;
    asm("min.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
    return y;
}

//@max_f32(
static __device__ __forceinline__ float max_f32(float a, float b) {
    float y;
    asm("max.NaN.f32 %0, %1, %2;" : "=f"(y) : "f"(a), "f"(b));
    return y;
}

//@min_f64(
static __device__ __forceinline__ double min_f64(double a, double b) {
    if (a == b) return __double_as_longlong(a) < 0 ? a : b;
    return a < b || a != a ? a : b;
}

//@max_f64(
static __device__ __forceinline__ double max_f64(double a, double b) {
    if (a == b) return __double_as_longlong(a) < 0 ? b : a;
    return a > b || a != a ? a : b;
}

//@pow_u64(
static __device__ __forceinline__ u64 pow_u64(u64 base, u64 exponent) {
    u64 power = 1;
    for (; exponent != 0; exponent >>= 1) {
        if (exponent & 1) power *= base;
        base *= base;
    }
    return power;
}

//@gcd_u64(
static __device__ __forceinline__ u64 gcd_u64(u64 x, u64 y) {
    while (y != 0) {
        u64 rest = x % y;
        x = y;
        y = rest;
    }
    return x;
}

//@arrive(
// True for the last of `count` arrivals, which takes the counter back to zero.
static __device__ __forceinline__ bool arrive(unsigned *counter, unsigned count) {
    unsigned earlier;
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                 : "=r"(earlier)
                 : "l"(__cvta_generic_to_global(counter)), "r"(count - 1)
                 : "memory");
    return earlier == count - 1;
}

//@grid_barrier(
// Each block counts itself as it comes and as it goes, so the counter ends at zero.
static __device__ __forceinline__ void grid_barrier(unsigned *counter, unsigned blocks) {
    __syncthreads();
    if (threadIdx.x == 0) {
        arrive(counter, 2 * blocks);
        for (unsigned seen = 0; seen < blocks;)
            asm volatile("ld.acquire.gpu.global.u32 %0, [%1];"
                         : "=r"(seen) : "l"(__cvta_generic_to_global(counter)) : "memory");
        arrive(counter, 2 * blocks);
    }
    __syncthreads();
}

//@note_fault(
// A thread keeps its first fault until it ends. So a check takes no branch, which
// would hold back the loads after it.
struct Fault { long long index, extent; unsigned op; };
static __device__ __forceinline__ void note_fault(Fault &fault, bool is_bad, Fault found) {
    if (is_bad && !fault.op) fault = found;
}

//@report_fault(
// One thread claims the record, which stays full until the host takes it.
static __device__ __forceinline__ void report_fault(unsigned *status, Fault fault) {
    struct Record { long long index, extent; unsigned op, claims, taken; };
    volatile Record *record = (Record *)status;
    unsigned taken = record->taken;
    if (record->claims != taken) return;
    if (atomicCAS(&((Record *)status)->claims, taken, taken + 1) != taken) return;
    record->index = fault.index;
    record->extent = fault.extent;
    __threadfence_system();
    record->op = fault.op;
}

//@assert_fault(
extern "C" __device__ void __assertfail(const char *, const char *, unsigned,
    const char *, decltype(sizeof 0));
static __device__ unsigned has_asserted;
static __device__ char assertion[128];
static __device__ __forceinline__ char *put_text(char *to, const char *text) {
    #pragma unroll 1
    while (*text) *to++ = *text++;
    return to;
}
static __device__ __forceinline__ char *put_number(char *to, long long number) {
    unsigned long long left = number, unit = 1;
    if (number < 0) *to++ = '-';
    if (number < 0) left = -left;
    #pragma unroll 1
    while (left / 10 >= unit) unit *= 10;
    #pragma unroll 1
    for (; unit; unit /= 10, to++)
        for (*to = '0'; left >= unit; left -= unit) ++*to;
    return to;
}
// Only the first thread asserts, so that there is one line to read.
static __device__ __noinline__ void assert_fault(long long index, long long extent,
        const char *path, unsigned line, const char *text) {
    if (atomicExch(&has_asserted, 1)) return;
    char *end = put_number(put_text(assertion, "an index was out of range: "), index);
    put_number(put_text(end, ", for an axis of size "), extent);
    __threadfence_system();
    __assertfail(assertion, path, line, text, 1);
}

//@store_any(
static __device__ __forceinline__ void store_any(long long *address, long long value) {
    asm volatile("st.relaxed.gpu.global.s64 [%0], %1;"
                 :: "l"(__cvta_generic_to_global(address)), "l"(value));
}

//@load_near(
// Has L2 fetch all 256 bytes round the element, which other warps are about to read.
#define LOAD_NEAR(type, Word, kind) { \
    Word word; \
    asm volatile("ld.global.L2::256B." type " %0, [%1];" \
                 : kind(word) : "l"(__cvta_generic_to_global(address)) : "memory"); \
    memcpy(&value, &word, sizeof value); \
}
template <typename T> static __device__ __forceinline__ T load_near(const T *address) {
    T value;
    if constexpr (sizeof value == 1) LOAD_NEAR("u8", unsigned short, "=h")
    if constexpr (sizeof value == 2) LOAD_NEAR("u16", unsigned short, "=h")
    if constexpr (sizeof value == 4) LOAD_NEAR("u32", unsigned, "=r")
    if constexpr (sizeof value == 8) LOAD_NEAR("u64", unsigned long long, "=l")
    return value;
}

//@prefetch(
static __device__ __forceinline__ void prefetch(const void *address) {
    asm volatile("prefetch.global.L2 [%0];" :: "l"(__cvta_generic_to_global(address)));
}

//@fetch<
template <int Bytes, int N, typename T>
static __device__ __forceinline__ void fetch(T *into, const T *from) {
    #pragma unroll
    for (int at = 0; at < N * (int)sizeof(T); at += Bytes) {
        unsigned to = (unsigned)__cvta_generic_to_shared(into) + at;
        unsigned long long source = __cvta_generic_to_global(from) + at;
        if constexpr (Bytes == 16)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
                         :: "r"(to), "l"(source) : "memory");
        else
            asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                         :: "r"(to), "l"(source), "n"(Bytes) : "memory");
    }
}

//@open_mailboxes<
// A cluster's barrier could order these too, but its release waits for the whole GPU.
template <int N> static __device__ __forceinline__ void open_mailboxes(void *boxes) {
    unsigned first = (unsigned)__cvta_generic_to_shared(boxes);
    if (threadIdx.x == 0) {
        for (int i = 0; i < N; i++)
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;"
                         :: "r"(first + 8 * i) : "memory");
        asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
    }
    asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
}
static __device__ __forceinline__ unsigned in_block(void *place, unsigned block) {
    unsigned there = (unsigned)__cvta_generic_to_shared(place);
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(there) : "r"(block));
    return there;
}
#define SEND(type, word) \
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes." type \
                 " [%0], %1, [%2];" \
                 :: "r"(in_block(place, block)), word, "r"(in_block(box, block)) : "memory")
template <typename T>
static __device__ __forceinline__ void send(T *place, void *box, unsigned block, T value) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    if constexpr (sizeof value == 8) SEND("b64", "l"(bits));
    else SEND("b32", "r"((unsigned)bits));
}
static __device__ __forceinline__ void receive(void *box, unsigned bytes) {
    unsigned at = (unsigned)__cvta_generic_to_shared(box);
    if (threadIdx.x == 0)
        asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                     :: "r"(at), "r"(bytes) : "memory");
    for (unsigned full = 0; !full;)
        asm volatile("{ .reg .pred p;"
                     " mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], 0;"
                     " selp.u32 %0, 1, 0, p; }" : "=r"(full) : "r"(at) : "memory");
}
