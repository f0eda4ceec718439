/* The text of the helpers. No name here can be a kernel's, a parameter's or a value's. */
#include "codegen/cuda_helpers.h"

#define DEVICE "static __device__ __forceinline__ "
#define NARROW_PAIR(half)                                                                         \
    DEVICE "void f32_to_" half "_pair(" half " &low, " half " &high, float x, float y) {\n"       \
           "    asm(\"{ .reg .b32 w; cvt.rn." half "x2.f32 w, %3, %2; mov.b32 {%0, %1}, w; }\"\n" \
           "        : \"=h\"(low), \"=h\"(high) : \"f\"(x), \"f\"(y));\n"                         \
           "}\n"

static const char *const builtin_types[] = {
    [DTYPE_U8] = "unsigned char",
    [DTYPE_I8] = "signed char",
    [DTYPE_I16] = "short",
    [DTYPE_I32] = "int",
    [DTYPE_I64] = "long long",
    [DTYPE_F16] = "unsigned short",
    [DTYPE_BF16] = "unsigned short",
    [DTYPE_F32] = "float",
    [DTYPE_F64] = "double",
    [DTYPE_U32] = "unsigned",
    [DTYPE_U64] = "unsigned long long",
};

static const struct {
    const char *name, *definition;
} helpers[] = {
    [HELPER_VEC] =
        {"Vec",
         "template <typename T, int N> struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) "
         "Vec {\n"
         "    T lane[N];\n"
         "};\n"},
    [HELPER_PIECE] =
        {"Piece",
         "// What one access moves. Whole words keep a run of narrow elements in one access.\n"
         "template <int Bytes> struct alignas(Bytes) Piece { unsigned word[Bytes / 4]; };\n"
         "template <> struct Piece<2> { unsigned short word; };\n"
         "template <> struct Piece<1> { unsigned char word; };\n"},
    [HELPER_LOAD_RUN] = {"load_run",
                         "template <int Bytes, typename T, int N>\n" DEVICE
                         "void load_run(Vec<T, N> &run, const T *address) {\n"
                         "    #pragma unroll\n"
                         "    for (int i = 0; i < (int)sizeof run / Bytes; i++) {\n"
                         "        Piece<Bytes> piece = ((const Piece<Bytes> *)address)[i];\n"
                         "        memcpy((char *)&run + i * Bytes, &piece, Bytes);\n"
                         "    }\n"
                         "}\n"},
    [HELPER_STORE_RUN] = {"store_run", "template <int Bytes, typename T, int N>\n" DEVICE
                                       "void store_run(T *address, const Vec<T, N> &run) {\n"
                                       "    #pragma unroll\n"
                                       "    for (int i = 0; i < (int)sizeof run / Bytes; i++) {\n"
                                       "        Piece<Bytes> piece;\n"
                                       "        memcpy(&piece, (const char *)&run + i * Bytes, "
                                       "Bytes);\n"
                                       "        ((Piece<Bytes> *)address)[i] = piece;\n"
                                       "    }\n"
                                       "}\n"},
    [HELPER_TABLE] = {"Table", "template <typename T, int N> struct Table { T row[N]; };\n"},
    [HELPER_F16_TO_F32] = {"f16_to_f32",
                           DEVICE "float f16_to_f32(unsigned short x) {\n"
                                  "    float y;\n"
                                  "    asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(y) : \"h\"(x));\n"
                                  "    return y;\n"
                                  "}\n"},
    [HELPER_F32_TO_F16] = {"f32_to_f16",
                           DEVICE "unsigned short f32_to_f16(float x) {\n"
                                  "    unsigned short y;\n"
                                  "    asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(y) : \"f\"(x));\n"
                                  "    return y;\n"
                                  "}\n"},
    [HELPER_BF16_TO_F32] = {"bf16_to_f32",
                            DEVICE "float bf16_to_f32(unsigned short x) {\n"
                                   "    float y;\n"
                                   "    asm(\"mov.b32 %0, {0, %1};\" : \"=f\"(y) : \"h\"(x));\n"
                                   "    return y;\n"
                                   "}\n"},
    [HELPER_F32_TO_BF16] =
        {"f32_to_bf16",
         "// Converting a pair avoids the GPU's slow conversion unit.\n" DEVICE
         "unsigned short f32_to_bf16(float x) {\n"
         "    unsigned pair;\n"
         "    asm(\"cvt.rn.bf16x2.f32 %0, %1, %2;\" : \"=r\"(pair) : \"f\"(x), \"f\"(0.0f));\n"
         "    return (unsigned short)(pair >> 16);\n"
         "}\n"},
    [HELPER_F32_TO_F16_PAIR] = {"f32_to_f16_pair", NARROW_PAIR("f16")},
    [HELPER_F32_TO_BF16_PAIR] = {"f32_to_bf16_pair", NARROW_PAIR("bf16")},
    [HELPER_MIN_F32] = {"min_f32", DEVICE
                        "float min_f32(float a, float b) {\n"
                        "    float y;\n"
                        "    asm(\"min.NaN.f32 %0, %1, %2;\" : \"=f\"(y) : \"f\"(a), \"f\"(b));\n"
                        "    return y;\n"
                        "}\n"},
    [HELPER_MAX_F32] = {"max_f32", DEVICE
                        "float max_f32(float a, float b) {\n"
                        "    float y;\n"
                        "    asm(\"max.NaN.f32 %0, %1, %2;\" : \"=f\"(y) : \"f\"(a), \"f\"(b));\n"
                        "    return y;\n"
                        "}\n"},
    [HELPER_MIN_F64] = {"min_f64",
                        DEVICE "double min_f64(double a, double b) {\n"
                               "    if (a == b) return __double_as_longlong(a) < 0 ? a : b;\n"
                               "    return a < b || a != a ? a : b;\n"
                               "}\n"},
    [HELPER_MAX_F64] = {"max_f64",
                        DEVICE "double max_f64(double a, double b) {\n"
                               "    if (a == b) return __double_as_longlong(a) < 0 ? b : a;\n"
                               "    return a > b || a != a ? a : b;\n"
                               "}\n"},
    [HELPER_POW_I64] = {"pow_i64",
                        DEVICE "long long pow_i64(long long base, long long exponent) {\n"
                               "    if (exponent < 0 && base != 1 && base != -1) return 0;\n"
                               "    unsigned long long power = 1, square = base;\n"
                               "    for (unsigned long long e = exponent; e != 0; e >>= 1) {\n"
                               "        if (e & 1) power *= square;\n"
                               "        square *= square;\n"
                               "    }\n"
                               "    return (long long)power;\n"
                               "}\n"},
    [HELPER_GCD_I64] = {"gcd_i64", DEVICE
                        "long long gcd_i64(long long a, long long b) {\n"
                        "    unsigned long long x = a < 0 ? 0ull - a : a, y = b < 0 ? 0ull - b : "
                        "b;\n"
                        "    while (y != 0) {\n"
                        "        unsigned long long rest = x % y;\n"
                        "        x = y;\n"
                        "        y = rest;\n"
                        "    }\n"
                        "    return (long long)x;\n"
                        "}\n"},
    [HELPER_ARRIVE] =
        {"arrive",
         "// True for the last of `count` arrivals, which takes the counter back to zero.\n" DEVICE
         "bool arrive(unsigned *counter, unsigned count) {\n"
         "    unsigned earlier;\n"
         "    asm volatile(\"atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;\"\n"
         "                 : \"=r\"(earlier)\n"
         "                 : \"l\"(__cvta_generic_to_global(counter)), \"r\"(count - 1)\n"
         "                 : \"memory\");\n"
         "    return earlier == count - 1;\n"
         "}\n"},
    [HELPER_GRID_BARRIER] = {"grid_barrier",
                             "// Each block counts itself as it comes and as it goes, so the "
                             "counter ends at zero.\n" DEVICE
                             "void grid_barrier(unsigned *counter, unsigned blocks) {\n"
                             "    __syncthreads();\n"
                             "    if (threadIdx.x == 0) {\n"
                             "        arrive(counter, 2 * blocks);\n"
                             "        for (unsigned seen = 0; seen < blocks;)\n"
                             "            asm volatile(\"ld.acquire.gpu.global.u32 %0, [%1];\"\n"
                             "                         : \"=r\"(seen) : "
                             "\"l\"(__cvta_generic_to_global(counter)) : \"memory\");\n"
                             "        arrive(counter, 2 * blocks);\n"
                             "    }\n"
                             "    __syncthreads();\n"
                             "}\n"},
    [HELPER_STORE_ANY] =
        {"store_any",
         DEVICE "void store_any(long long *address, long long value) {\n"
                "    asm volatile(\"st.relaxed.gpu.global.s64 [%0], %1;\"\n"
                "                 :: \"l\"(__cvta_generic_to_global(address)), \"l\"(value));\n"
                "}\n"},
    [HELPER_LOAD_NEAR] =
        {"load_near",
         "// Has L2 fetch all 256 bytes round the element, which other warps are about to read.\n"
         "#define LOAD_NEAR(type, Word, kind) { \\\n"
         "    Word word; \\\n"
         "    asm volatile(\"ld.global.L2::256B.\" type \" %0, [%1];\" \\\n"
         "                 : kind(word) : \"l\"(__cvta_generic_to_global(address)) : \"memory\"); "
         "\\\n"
         "    memcpy(&value, &word, sizeof value); \\\n"
         "}\n"
         "template <typename T> " DEVICE "T load_near(const T *address) {\n"
         "    T value;\n"
         "    if constexpr (sizeof value == 1) LOAD_NEAR(\"u8\", unsigned short, \"=h\")\n"
         "    if constexpr (sizeof value == 2) LOAD_NEAR(\"u16\", unsigned short, \"=h\")\n"
         "    if constexpr (sizeof value == 4) LOAD_NEAR(\"u32\", unsigned, \"=r\")\n"
         "    if constexpr (sizeof value == 8) LOAD_NEAR(\"u64\", unsigned long long, \"=l\")\n"
         "    return value;\n"
         "}\n"},
    [HELPER_PREFETCH] = {"prefetch", DEVICE "void prefetch(const void *address) {\n"
                                            "    asm volatile(\"prefetch.global.L2 [%0];\" :: "
                                            "\"l\"(__cvta_generic_to_global(address)));\n"
                                            "}\n"},
    [HELPER_FETCH] =
        {"fetch",
         "template <int Bytes, int N, typename T> " DEVICE "void fetch(T *into, const T *from) {\n"
         "    #pragma unroll\n"
         "    for (int at = 0; at < N * (int)sizeof(T); at += Bytes) {\n"
         "        unsigned to = (unsigned)__cvta_generic_to_shared(into) + at;\n"
         "        unsigned long long source = __cvta_generic_to_global(from) + at;\n"
         "        if constexpr (Bytes == 16)\n"
         "            asm volatile(\"cp.async.cg.shared.global [%0], [%1], 16;\"\n"
         "                         :: \"r\"(to), \"l\"(source) : \"memory\");\n"
         "        else\n"
         "            asm volatile(\"cp.async.ca.shared.global [%0], [%1], %2;\"\n"
         "                         :: \"r\"(to), \"l\"(source), \"n\"(Bytes) : \"memory\");\n"
         "    }\n"
         "}\n"},
    [HELPER_MAIL] =
        {"send",
         "// A cluster's barrier could order these too, but its release waits for the whole GPU.\n"
         "template <int N> " DEVICE "void open_mailboxes(void *boxes) {\n"
         "    unsigned first = (unsigned)__cvta_generic_to_shared(boxes);\n"
         "    if (threadIdx.x == 0) {\n"
         "        for (int i = 0; i < N; i++)\n"
         "            asm volatile(\"mbarrier.init.shared::cta.b64 [%0], 1;\"\n"
         "                         :: \"r\"(first + 8 * i) : \"memory\");\n"
         "        asm volatile(\"fence.mbarrier_init.release.cluster;\" ::: \"memory\");\n"
         "    }\n"
         "    asm volatile(\"barrier.cluster.arrive.relaxed; barrier.cluster.wait;\" ::: "
         "\"memory\");\n"
         "}\n" DEVICE "unsigned in_block(void *place, unsigned block) {\n"
         "    unsigned there = (unsigned)__cvta_generic_to_shared(place);\n"
         "    asm(\"mapa.shared::cluster.u32 %0, %0, %1;\" : \"+r\"(there) : \"r\"(block));\n"
         "    return there;\n"
         "}\n"
         "#define SEND(type, word) \\\n"
         "    asm volatile(\"st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.\" type "
         "\\\n"
         "                 \" [%0], %1, [%2];\" \\\n"
         "                 :: \"r\"(in_block(place, block)), word, \"r\"(in_block(box, block)) : "
         "\"memory\")\n"
         "template <typename T> " DEVICE
         "void send(T *place, void *box, unsigned block, T value) {\n"
         "    unsigned long long bits = 0;\n"
         "    memcpy(&bits, &value, sizeof value);\n"
         "    if constexpr (sizeof value == 8) SEND(\"b64\", \"l\"(bits));\n"
         "    else SEND(\"b32\", \"r\"((unsigned)bits));\n"
         "}\n" DEVICE "void receive(void *box, unsigned bytes) {\n"
         "    unsigned at = (unsigned)__cvta_generic_to_shared(box);\n"
         "    if (threadIdx.x == 0)\n"
         "        asm volatile(\"mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\"\n"
         "                     :: \"r\"(at), \"r\"(bytes) : \"memory\");\n"
         "    for (unsigned full = 0; !full;)\n"
         "        asm volatile(\"{ .reg .pred p;\"\n"
         "                     \" mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, "
         "[%1], 0;\"\n"
         "                     \" selp.u32 %0, 1, 0, p; }\" : \"=r\"(full) : \"r\"(at) : "
         "\"memory\");\n"
         "}\n"},
    [HELPER_FAULT] =
        {"note_fault",
         "// A thread keeps its fault until it ends. So a check takes no branch, which\n"
         "// would hold back the loads after it.\n"
         "struct Fault { long long index, extent; unsigned op; };\n" DEVICE
         "void note_fault(Fault &fault, bool is_bad, Fault found) {\n"
         "    if (is_bad) fault = found;\n"
         "}\n"},
    [HELPER_REPORT_FAULT] =
        {"report_fault",
         "// One thread claims the record, which stays full until the host takes it.\n" DEVICE
         "void report_fault(unsigned *status, Fault fault) {\n"
         "    struct Record { long long index, extent; unsigned op, claims, taken; };\n"
         "    volatile Record *record = (Record *)status;\n"
         "    unsigned taken = record->taken;\n"
         "    if (record->claims != taken) return;\n"
         "    if (atomicCAS(&((Record *)status)->claims, taken, taken + 1) != taken) return;\n"
         "    record->index = fault.index;\n"
         "    record->extent = fault.extent;\n"
         "    __threadfence_system();\n"
         "    record->op = fault.op;\n"
         "}\n"},
    [HELPER_ASSERT_FAULT] =
        {"assert_fault",
         "extern \"C\" __device__ void __assertfail(const char *, const char *, unsigned,\n"
         "    const char *, decltype(sizeof 0));\n"
         "static __device__ unsigned has_asserted;\n"
         "static __device__ char assertion[128];\n" DEVICE
         "char *put_text(char *to, const char *text) {\n"
         "    #pragma unroll 1\n"
         "    while (*text) *to++ = *text++;\n"
         "    return to;\n"
         "}\n" DEVICE "char *put_number(char *to, long long number) {\n"
         "    unsigned long long left = number, unit = 1;\n"
         "    if (number < 0) *to++ = '-', left = -left;\n"
         "    #pragma unroll 1\n"
         "    while (left / 10 >= unit) unit *= 10;\n"
         "    #pragma unroll 1\n"
         "    for (; unit; unit /= 10, to++)\n"
         "        for (*to = '0'; left >= unit; left -= unit) ++*to;\n"
         "    return to;\n"
         "}\n"
         "// Only the first thread asserts, so that there is one line to read.\n"
         "static __device__ __noinline__ void assert_fault(long long index, long long extent,\n"
         "        const char *path, unsigned line, const char *text) {\n"
         "    if (atomicExch(&has_asserted, 1)) return;\n"
         "    char *end = put_number(put_text(assertion, \"an index was out of range: \"), "
         "index);\n"
         "    put_number(put_text(end, \", for an axis of size \"), extent);\n"
         "    __threadfence_system();\n"
         "    __assertfail(assertion, path, line, text, 1);\n"
         "}\n"},
};

const char *prelude_type(Prelude *prelude, DType dtype) {
    if (dtype != DTYPE_BOOL) prelude->types |= 1u << dtype;
    return dtype_name(dtype);
}

const char *prelude_helper(Prelude *prelude, Helper helper) {
    prelude->helpers |= 1u << helper;
    if (helper == HELPER_LOAD_RUN || helper == HELPER_STORE_RUN)
        prelude->helpers |= 1u << HELPER_VEC | 1u << HELPER_PIECE;
    if (helper == HELPER_GRID_BARRIER) prelude->helpers |= 1u << HELPER_ARRIVE;
    return helpers[helper].name;
}

void prelude_print(Text *text, const Prelude *prelude) {
    for (size_t i = 0; i < COUNT_OF(builtin_types); i++)
        if (builtin_types[i] && (prelude->types >> i & 1))
            text_printf(text, "typedef %s %s;\n", builtin_types[i], dtype_name((DType)i));
    for (size_t i = 0; i < COUNT_OF(helpers); i++)
        if (prelude->helpers >> i & 1) text_printf(text, "\n%s", helpers[i].definition);
}
