// What a warp can do on sm_80 and later.
namespace fw {

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

enum Format { F16, BF16 };

constexpr u32 ALL_LANES = 0xffffffff;

// A tensor over [batch, head, position, ...], by its strides.
template <typename T> struct Rows {
    T *data;
    i64 batch, head, position;

    DEVICE T *at(int b, int h, int p) const { return data + b * batch + h * head + p * position; }
};

extern __shared__ __align__(1024) char block_memory[];

DEVICE int lane() { return threadIdx.x % 32; }
// The shuffle tells ptxas that the whole warp has one value.
DEVICE int uniform(int x) { return __shfl_sync(ALL_LANES, x, 0); }
DEVICE u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }
DEVICE float infinity() { return __int_as_float(0x7f800000); }

DEVICE float exp2_approx(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

template <Format F> DEVICE u32 round_pair(float low, float high) {
    u32 pair;
    if constexpr (F == F16)
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// As the first operand of a product.
template <Format F, int N> DEVICE void round_all(u32 (&pairs)[N / 2], const float (&x)[N]) {
    UNROLL
    for (int i = 0; i < N / 2; i++) pairs[i] = round_pair<F>(x[2 * i], x[2 * i + 1]);
}

// Where the 16-byte `chunk` of a row lies, in a slab with rows of 128 bytes and TMA's widest
// swizzle.
DEVICE u32 swizzled(int row, int chunk) { return row * 128 + (chunk ^ (row & 7)) * 16; }

// Four 8 by 8 matrices. Each lane names one row of one.
template <bool TRANSPOSED = false> DEVICE void load_matrices(u32 *to, u32 row) {
#define LDMATRIX(how)                                                                      \
    asm volatile("ldmatrix.sync.aligned.m8n8.x4" how ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])                      \
                 : "r"(row)                                                                \
                 : "memory")
    if constexpr (TRANSPOSED)
        LDMATRIX(".trans");
    else
        LDMATRIX("");
#undef LDMATRIX
}

// d += a b, for 16 by 16 times 16 by 8.
template <Format F> DEVICE void multiply_add(float *d, const u32 *a, const u32 *b) {
#define MMA(type)                                                         \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "    \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
        : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])                  \
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
    if constexpr (F == F16)
        MMA("f16");
    else
        MMA("bf16");
#undef MMA
}

// With no branch.
DEVICE void store_if(bool wanted, uint2 *to, uint2 value) {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }" ::"r"(
            int(wanted)),
        "l"(to), "r"(value.x), "r"(value.y)
        : "memory");
}

// Starts to copy 16 bytes. Unless they are `present`, it reads nothing and writes zeros. It takes
// no cache policy, since ptxas 13.0 can turn a cp.async that has one into an illegal instruction.
DEVICE void fetch(u32 to, const void *from, bool present) {
    asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                 :
                 : "r"(to), "l"(from), "r"(present ? 16 : 0)
                 : "memory");
}
DEVICE void commit_fetches() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <int PENDING> DEVICE void await_fetches() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

} // namespace fw
