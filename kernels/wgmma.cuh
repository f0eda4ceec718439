// Hopper's warpgroup products.
namespace fw {

// A matrix in slabs of ROWS by 64 halves, with the 128-byte swizzle, as wgmma takes it.
template <int ROWS> struct Slabs {
    static constexpr int BYTES = ROWS * 128; // of one
    u32 low;                                 // half of its descriptor

    DEVICE explicit Slabs(u32 address) : low(address >> 4 | (BYTES >> 4) << 16) {}
    DEVICE u64 at(int offset) const { return u64(0x40000040) << 32 | (low + (offset >> 4)); }
    DEVICE u64 columns(int first) const { return at(first / 64 * BYTES + first % 64 * 2); }
    DEVICE u64 rows(int first, int column) const { return at(column / 64 * BYTES + first * 128); }
};

DEVICE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// clang-format off
#define D8(i) "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), \
              "+f"(d[i + 4]), "+f"(d[i + 5]), "+f"(d[i + 6]), "+f"(d[i + 7])
#define D_64 D8(0), D8(8), D8(16), D8(24)
#define D_80 D_64, D8(32)
#define D_128 D_80, D8(40), D8(48), D8(56)
#define TEN(t) "%" #t "0, %" #t "1, %" #t "2, %" #t "3, %" #t "4, " \
               "%" #t "5, %" #t "6, %" #t "7, %" #t "8, %" #t "9"
#define LIST_64 TEN() ", " TEN(1) ", " TEN(2) ", %30, %31"
#define LIST_80 TEN() ", " TEN(1) ", " TEN(2) ", " TEN(3)
#define LIST_128 LIST_80 ", " TEN(4) ", " TEN(5) ", %60, %61, %62, %63"
#define WGMMA_OF(type, n, rest, ...) \
    asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type \
                 " {" LIST_##n "}, " rest ";" : D_##n : __VA_ARGS__ : "memory")
#define WGMMA(n, ...) \
    if constexpr (N == n && F == F16) WGMMA_OF("f16", n, __VA_ARGS__); \
    if constexpr (N == n && F == BF16) WGMMA_OF("bf16", n, __VA_ARGS__)

// Starts d = a b, or d += a b, for 64 by 16 times 16 by N. Here `a` is in registers. The rows of `b`
// in memory are its columns, unless it is TRANSPOSED.
template <Format F, int N, bool ADD, bool TRANSPOSED>
DEVICE void start_product(float *d, const u32 *a, u64 b) {
    static_assert(N == 64 || N == 128);
#define OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(+ADD), "n"(+TRANSPOSED)
    WGMMA(64, "{%32, %33, %34, %35}, %36, %37, 1, 1, %38", OPERANDS);
    WGMMA(128, "{%64, %65, %66, %67}, %68, %69, 1, 1, %70", OPERANDS);
#undef OPERANDS
}

// The same with `a` in shared memory.
template <Format F, int N, bool ADD> DEVICE void start_product(float *d, u64 a, u64 b) {
    static_assert(N == 80 || N == 128);
    WGMMA(80, "%40, %41, %42, 1, 1, 0, 0", "l"(a), "l"(b), "n"(+ADD));
    WGMMA(128, "%64, %65, %66, 1, 1, 0, 0", "l"(a), "l"(b), "n"(+ADD));
}
// clang-format on

} // namespace fw
