// Kernels with one fault each in tensor memory where PLANTED is true, and none where it is false.
// An arrow marks each line that the finding must name. planted_tmem.c has what they must report.
//
// A block has 128 threads. A and B are ones, of 128 by 16 and 16 by 16, so each sum gains 16. Each
// corrected kernel leaves 16 in y[0].
#define KERNEL(name) extern "C" __global__ void name(float *y, const unsigned long long *changes)
#define T ((int)threadIdx.x)
#define DEVICE static __device__ __forceinline__
#define RUN(text) asm volatile(text ::: "memory")
#define ORDERED(text, ...) asm volatile(text : __VA_ARGS__ : "memory")
#define ONE_BLOCK ".cta_group::1.sync.aligned"
#define MMA "{ .reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], "

typedef unsigned long long Word;

enum : unsigned { ONES = 0x3C003C00, SIXTEEN = 0x41800000, M128_N16 = 0x08040010, LANE = 1 << 16 };

__shared__ __align__(128) unsigned tile[64];
__shared__ unsigned slots[2];
__shared__ Word bars[2];

DEVICE unsigned in_shared(const void *address) { return __cvta_generic_to_shared(address); }
DEVICE void before() { RUN("tcgen05.fence::before_thread_sync;"); }
DEVICE void after() { RUN("tcgen05.fence::after_thread_sync;"); }
DEVICE void meet() { before(), __syncthreads(), after(); }
DEVICE void wait_loads() { RUN("tcgen05.wait::ld.sync.aligned;"); }
DEVICE void wait_stores() { RUN("tcgen05.wait::st.sync.aligned;"); }
DEVICE void fence_proxy() { RUN("fence.proxy.async.shared::cta;"); }

DEVICE void request(int columns, int slot = 0) {
    if (T < 32)
        ORDERED("tcgen05.alloc" ONE_BLOCK ".b32 [%0], %1;", : "l"(slots + slot), "r"(columns));
}

DEVICE void release(unsigned address, int columns = 64) {
    if (T < 32) ORDERED("tcgen05.dealloc" ONE_BLOCK ".b32 %0, %1;", : "r"(address), "r"(columns));
}

DEVICE unsigned begin(int columns = 64) {
    request(columns);
    if (T < 64) tile[T] = ONES;
    if (T < 2) ORDERED("mbarrier.init.shared.b64 [%0], 1;", : "r"(in_shared(bars + T)));
    fence_proxy();
    __syncthreads();
    return slots[0];
}

DEVICE unsigned own(unsigned address) { return address + T / 32 * 32 * LANE; }

// Each of these moves 8 columns.
DEVICE void store(unsigned address, unsigned value) {
    ORDERED("tcgen05.st.sync.aligned.32x32b.x8.b32 [%0], {%1, %1, %1, %1, %1, %1, %1, %1};",
            : "r"(address), "r"(value));
}

DEVICE void load(unsigned address, float *y) {
    float first;
    ORDERED("{ .reg .b32 v;"
            "tcgen05.ld.sync.aligned.32x32b.x8.b32 {%0, v, v, v, v, v, v, v}, [%1]; }",
            "=f"(first) : "r"(address));
    if (T == 0) y[0] = first;
}

// With no strides, every row of A and of B is the tile's first 128 bytes.
DEVICE Word factor() { return 1ULL << 46 | in_shared(tile) >> 4; }

DEVICE void multiply(unsigned d, bool keeps = false, unsigned how = M128_N16, int thread = 0) {
    if (T == thread)
        ORDERED(MMA "%1, %2, %3, p; }",
                : "r"(d), "l"(factor()), "l"(factor()), "r"(how), "r"(+keeps));
}

DEVICE void multiply_from(unsigned a, unsigned d, unsigned how = M128_N16, Word b = factor()) {
    if (T == 0) ORDERED(MMA "[%1], %2, %3, p; }", : "r"(d), "r"(a), "l"(b), "r"(how), "r"(0));
}

DEVICE void commit(int bar = 0, int thread = 0) {
    if (T == thread)
        ORDERED("tcgen05.commit.cta_group::1.mbarrier::arrive::one.b64 [%0];", : "l"(bars + bar));
}

DEVICE void wait(int bar = 0, int parity = 0) {
    ORDERED("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.relaxed.cta.shared.b64 p, [%0], %1;"
            "@!p bra AGAIN; }",
            : "r"(in_shared(bars + bar)), "r"(parity));
}

DEVICE void finish(int bar = 0, int thread = 0) { commit(bar, thread), wait(bar), after(); }
DEVICE void fill(unsigned address, unsigned value) { store(own(address), value), wait_stores(); }
DEVICE void end(unsigned base, int columns = 64) { wait_loads(), meet(), release(base, columns); }
DEVICE void conclude(unsigned base, float *y) { load(own(base), y), end(base); }

// Allocations

KERNEL(allocation_of_320) {
    end(begin(PLANTED ? 320 : 512), 512); // <-
    if (T == 0) y[0] = 16;
}

KERNEL(allocation_grows) {
    unsigned base = begin(); // <-
    request(PLANTED ? 128 : 64, 1); // <-
    if (T < 32) release(slots[1]);
    fill(base, SIXTEEN), conclude(base, y);
}

KERNEL(allocation_after_relinquish) {
    if (PLANTED && T < 32) RUN("tcgen05.relinquish_alloc_permit" ONE_BLOCK ";"); // <-
    unsigned base = begin(); // <-
    if (T < 32) RUN("tcgen05.relinquish_alloc_permit" ONE_BLOCK ";");
    fill(base, SIXTEEN), conclude(base, y);
}

KERNEL(allocations_exceed_the_sm) {
    request(PLANTED ? 512 : 256, 1);
    unsigned base = begin(256); // <-
    release(slots[1], 256);
    fill(base, SIXTEEN), load(own(base), y), end(base, 256);
}

KERNEL(dealloc_of_a_part) {
    unsigned base = begin();
    fill(base, SIXTEEN), load(own(base), y);
    end(base, PLANTED ? 32 : 64); // <-
}

KERNEL(dealloc_missing) {
    unsigned base = begin(); // <-
    fill(base, SIXTEEN), load(own(base), y);
    if (!PLANTED) end(base);
}

KERNEL(slot_read_without_barrier) {
    unsigned base = begin();
    request(32, 1); // <-
    if (!PLANTED) __syncthreads();
    if (T == 40) y[1] = slots[1]; // <-
    fill(base, SIXTEEN), conclude(base, y);
    release(slots[1], 32);
}

// Lanes, columns and descriptors

KERNEL(lanes_of_another_warp) {
    unsigned base = begin();
    store(PLANTED && T / 32 == 2 ? base + 8 : own(base + 8), 0); // <-
    fill(base, SIXTEEN), conclude(base, y);
}

KERNEL(lane_in_each_address) {
    unsigned base = begin();
    store(PLANTED ? base + T * LANE : own(base), SIXTEEN); // <-
    wait_stores(), conclude(base, y);
}

KERNEL(accumulator_at_lane_16) {
    unsigned base = begin();
    multiply(base + 16 + PLANTED * 16 * LANE); // <-
    multiply(base), finish(), conclude(base, y);
}

KERNEL(factor_in_other_lanes) {
    unsigned base = begin();
    fill(base + 32, ONES), meet();
    multiply_from(base + 32 + 16 * LANE, base + 16 + !PLANTED * 16 * LANE, 0x04040010); // <-
    multiply(base), finish(), conclude(base, y);
}

KERNEL(columns_from_zero) {
    unsigned base = begin();
    fill(PLANTED ? 8 : base + 8, 0); // <-
    fill(base, SIXTEEN), conclude(base, y);
}

KERNEL(accumulator_past_end) {
    unsigned base = begin();
    multiply(base + 48 + PLANTED); // <-
    multiply(base), finish(), conclude(base, y);
}

KERNEL(load_of_unwritten) {
    unsigned base = begin();
    fill(base + 2 * PLANTED, SIXTEEN);
    conclude(base, y); // <-
}

KERNEL(first_mma_accumulates) {
    unsigned base = begin();
    multiply(base, PLANTED); // <-
    finish(), conclude(base, y);
}

KERNEL(factor_of_three_warps) {
    unsigned base = begin();
    if (!PLANTED || T < 96) fill(base + 32, ONES);
    meet(), multiply_from(base + 32, base); // <-
    finish(), conclude(base, y);
}

KERNEL(factor_stored_unpacked) {
    unsigned base = begin();
    ORDERED("tcgen05.st.sync.aligned.32x32b.x4.unpack::16b.b32 [%0], {%1, %1, %1, %1};",
            : "r"(own(base + 32)), "r"(ONES));
    wait_stores();
    if (!PLANTED) fill(base + 32, ONES);
    meet(), multiply_from(base + 32, base); // <-
    finish(), conclude(base, y);
}

KERNEL(descriptors_changed) {
    unsigned base = begin();
    fill(base + 32, ONES), meet();
    multiply_from(base + 32, base, M128_N16 ^ changes[0], factor() ^ changes[1]); // <-
    finish(), conclude(base, y);
}

// Waits

KERNEL(load_before_commit_is_awaited) {
    unsigned base = begin();
    multiply(base), commit(), meet(); // <-
    if (!PLANTED) wait(), after();
    load(own(base), y); // <-
    wait(), end(base);
}

KERNEL(commit_by_another_thread) {
    unsigned base = begin();
    multiply(base), meet(); // <-
    finish(0, PLANTED), load(own(base), y); // <-
    finish(1), end(base);
}

KERNEL(wait_for_the_wrong_phase) {
    unsigned base = begin();
    multiply(base), commit(), meet(); // <-
    wait(0, PLANTED), after(), load(own(base), y); // <-
    __syncthreads(), wait(), end(base);
}

KERNEL(store_not_awaited_for_mma) {
    unsigned base = begin();
    store(own(base + 32), ONES); // <-
    if (!PLANTED) wait_stores();
    meet(), multiply_from(base + 32, base); // <-
    wait_stores(), finish(), conclude(base, y);
}

KERNEL(store_not_awaited_for_load) {
    unsigned base = begin();
    store(own(base), SIXTEEN); // <-
    if (!PLANTED) wait_stores();
    load(own(base), y); // <-
    wait_stores(), end(base);
}

KERNEL(load_not_awaited_for_store) {
    unsigned base = begin();
    fill(base, SIXTEEN), load(own(base), y); // <-
    if (!PLANTED) wait_loads();
    fill(base, 0), end(base); // <-
}

KERNEL(load_not_awaited_for_mma) {
    unsigned base = begin();
    fill(base, SIXTEEN), load(own(base), y); // <-
    if (!PLANTED) wait_loads();
    meet(), multiply(base); // <-
    finish(), end(base);
}

KERNEL(load_not_awaited_for_dealloc) {
    unsigned base = begin();
    fill(base, SIXTEEN), load(own(base), y); // <-
    if (!PLANTED) wait_loads();
    meet(), release(base); // <-
}

KERNEL(factor_overwritten_by_next_mma) {
    unsigned base = begin();
    fill(base + 32, ONES), meet();
    multiply_from(base + 32, base); // <-
    if (!PLANTED) finish(1);
    multiply(base + 32); // <-
    finish(), conclude(base, y);
}

KERNEL(accumulator_changes_shape) {
    unsigned base = begin();
    multiply(base); // <-
    multiply(base, false, PLANTED ? 0x08060010 : M128_N16); // <-
    finish(), conclude(base, y);
}

KERNEL(accumulator_shared_without_fence) {
    unsigned base = begin();
    multiply(base); // <-
    if (!PLANTED) before();
    __syncthreads(), after(), multiply(base, false, M128_N16, 64); // <-
    finish(0, 64), conclude(base, y);
}

KERNEL(tile_overwritten_before_commit) {
    unsigned base = begin();
    multiply(base), commit(), meet(); // <-
    if (!PLANTED) wait();
    if (T == 70) tile[3] = 0; // <-
    wait(), after(), conclude(base, y);
}

KERNEL(mbarrier_invalidated_before_commit) {
    unsigned base = begin();
    multiply(base), finish(), multiply(base + 16), commit(1);
    if (!PLANTED && T == 0) wait(1);
    if (T == 0) ORDERED("mbarrier.inval.shared.b64 [%0];", : "r"(in_shared(bars + 1))); // <-
    conclude(base, y);
}

// Fences

KERNEL(tile_without_proxy_fence) {
    unsigned base = begin();
    if (T == 70) tile[3] = ONES; // <-
    if (!PLANTED) fence_proxy();
    meet(), multiply(base); // <-
    finish(), conclude(base, y);
}

KERNEL(load_without_after_fence) {
    unsigned base = begin();
    multiply(base), commit(); // <-
    after(), wait();
    if (!PLANTED) after();
    conclude(base, y); // <-
}

KERNEL(store_without_before_fence) {
    unsigned base = begin();
    fill(base + 32, ONES); // <-
    if (!PLANTED) before();
    __syncthreads(), after(), multiply_from(base + 32, base); // <-
    finish(), conclude(base, y);
}

KERNEL(mma_without_after_fence) {
    unsigned base = begin();
    fill(base + 32, ONES), before(), __syncthreads(); // <-
    if (!PLANTED) after();
    multiply_from(base + 32, base); // <-
    finish(), conclude(base, y);
}

KERNEL(dealloc_without_before_fence) {
    unsigned base = begin();
    fill(base, SIXTEEN), meet();
    load(own(base), y), wait_loads(); // <-
    if (!PLANTED) before();
    __syncthreads(), after(), release(base); // <-
}
