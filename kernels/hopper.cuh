// Hopper's asynchronous units: mbarriers, the tensor memory accelerator and warpgroup products.
// Addresses are in shared memory.
namespace fw {

// True in one lane of the warp, the same each time.
DEVICE bool elected() {
    int chosen;
    asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }"
                 : "=r"(chosen));
    return chosen;
}

DEVICE void mbarrier_init(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

DEVICE void mbarrier_arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void mbarrier_arrive_expecting(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

DEVICE void mbarrier_wait(u32 barrier, u32 parity) {
    asm volatile("{ .reg .pred done;\n"
                 "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again; }" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

// Orders this thread's accesses to shared memory before later ones by TMA and wgmma.
DEVICE void proxy_fence() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

DEVICE void barrier_sync(int id, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}
DEVICE void barrier_arrive(int id, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

template <int COUNT> DEVICE void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT> DEVICE void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}

DEVICE void prefetch_map(const TensorMap &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// Loads a box of a map over [batch, head, slab, row, 64]. Rows outside it, negative ones too, are
// 0.
DEVICE void load_box(u32 to, const TensorMap &map, int batch, int head, int row, u32 barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.tile.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %2, %4, %5}], [%6];" ::"r"(to),
                 "l"(&map), "r"(0), "r"(row), "r"(head), "r"(batch), "r"(barrier)
                 : "memory");
}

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

// Keeps the compiler from moving work on these registers across a fence or a wait.
template <int N> DEVICE void pin(float (&x)[N]) {
    UNROLL
    for (int i = 0; i < N; i++) asm volatile("" : "+f"(x[i])::"memory");
}
template <int N> DEVICE void pin(u32 (&x)[N]) {
    UNROLL
    for (int i = 0; i < N; i++) asm volatile("" : "+r"(x[i])::"memory");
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
