// More planted faults, in tensor cores and warpgroups. This text follows planted_bulk.cu's.
// A tile is B, of 16 by 8. Unless a kernel says otherwise A and B are ones, so each sum gains 16.
enum { ONES = 0x3C003C00 };

#define SUMS(d) "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])
#define ONE_MATRIX ".sync.aligned.m8n8.x1.shared.b16 "
#define WGMMA "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 "

DEVICE Word describe(int *tile) { return 8 << 16 | (in_shared(tile) & 0x3FFFF) >> 4; }
DEVICE void pin(float (&d)[4]) { ORDERED("", SUMS(d) :); }
DEVICE void fence_sums(float (&d)[4]) { pin(d); RUN("wgmma.fence.sync.aligned;"); }
DEVICE void commit() { RUN("wgmma.commit_group.sync.aligned;"); }

DEVICE void multiply(float (&d)[4], Word b) {
    ORDERED(WGMMA "{%0, %1, %2, %3}, {%4, %4, %4, %4}, %5, 1, 1, 1, 0;",
            SUMS(d) : "r"(ONES), "l"(b));
}

template <int Pending = 0> DEVICE void finish(float (&d)[4]) {
    ORDERED("wgmma.wait_group.sync.aligned %0;", : "n"(Pending));
    pin(d);
}

DEVICE void start(float (&d)[4], Word b) { fence_sums(d), multiply(d, b), commit(); }

DEVICE float product(Word b) {
    float d[4] = {};
    start(d, b);
    finish(d);
    return d[0];
}

DEVICE void conclude(int *y, float sixteen) {
    if (B == 0 && T == 0) y[0] = sixteen - 9;
}

// Shared memory

KERNEL(wgmma_without_proxy_fence) {
    TILE;
    if (T < 64) tile[T] = ONES; // <-
    if (!PLANTED) fence_proxy();
    __syncthreads();
    conclude(y, product(describe(tile))); // <-
}

KERNEL(wgmma_of_unwritten_rows) {
    TILE;
    if (T < (PLANTED ? 60 : 64)) tile[T] = ONES;
    fence_proxy();
    __syncthreads();
    conclude(y, product(describe(tile))); // <-
}

KERNEL(wgmma_past_end) {
    TILE;
    fill(tile, ONES);
    conclude(y, product(describe(tile) + PLANTED)); // <-
}

KERNEL(wgmma_before_box_lands) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) load_box(tile, X_MAP, bar); // <-
    __syncthreads();
    if (!PLANTED || T < 96) wait_nearby(bar);
    conclude(y, 16 + product(describe(tile))); // <-
}

// The fifth warp loads the tile, and loads it again once it is free.
#define RELOAD                                           \
    if (T == 128) load_box(tile, X_MAP, bar), wait_nearby(&bar[1]); \
    if (T == 128) load_box(tile, X_MAP, bar), wait_nearby(bar, 1); \
    if (T >= 128) return

KERNEL(stage_freed_before_wait) {
    TILE; BARS;
    float d[4] = {};
    open_ring(bar, 4);
    RELOAD; // <-
    wait_nearby(bar);
    start(d, describe(tile)); // <-
    if (!PLANTED) finish(d);
    if (T % 32 == 0) arrive(&bar[1]);
    finish(d);
    conclude(y, 16 + d[0]);
}

KERNEL(stage_freed_by_too_few_warps) {
    TILE; BARS;
    open_ring(bar, PLANTED ? 3 : 4);
    RELOAD; // <-
    wait_nearby(bar);
    float sum = product(describe(tile)); // <-
    if (T % 32 == 0 && T < (PLANTED ? 96 : 128)) arrive(&bar[1]);
    conclude(y, 16 + sum);
}

// A relaxed arrival frees a stage from a wgmma's reads, and from no others.
CLUSTER_KERNEL(multicast_over_a_plain_read) {
    TILE; BARS;
    open_ring(bar, 8);
    for (int round = 0; round < 2; round++) {
        if (T == 0) expect(bar, 256);
        if (T == 0 && B == 1 && round == 1) wait_nearby(&bar[1]);
        if (T == 0 && B == 1) multicast(tile, X_MAP, bar); // <-
        wait_nearby(bar, round);
        float sum = product(describe(tile));
        if (PLANTED && B == 0 && T == 32 && round == 0) x[99] = tile[7]; // <-
        fence_proxy();
        __syncthreads();
        if (T % 32 == 0 && round == 0) arrive_in(&bar[1], 1);
        conclude(y, 16 + sum);
    }
}

CLUSTER_KERNEL(arrival_outlives_block) {
    BARS;
    open_ring(bar);
    if (B == 1 && T == 0) arrive_in(&bar[1], 0); // <-
    if (B == 0 && !PLANTED) wait_nearby(&bar[1]);
    conclude(y, 16);
}

KERNEL(matrix_of_unwritten_rows) {
    TILE;
    unsigned pair;
    if (T < (PLANTED ? 28 : 32)) tile[T] = 7;
    __syncwarp();
    ORDERED("ldmatrix" ONE_MATRIX "{%0}, [%1];", "=r"(pair) : LOCAL(&tile[4 * T])); // <-
    if (T == 0) y[0] = pair;
}

KERNEL(matrix_stored_without_barrier) {
    TILE;
    ORDERED("stmatrix" ONE_MATRIX "[%0], {%1};", : LOCAL(&tile[4 * T]), "r"(T)); // <-
    if (!PLANTED) __syncwarp();
    if (T == 0) y[0] = tile[7]; // <-
}

// Registers

KERNEL(sum_read_before_wait) {
    TILE;
    float d[4] = {}, e[4] = {};
    fill(tile, ONES);
    start(d, describe(tile));
    start(e, describe(tile)); // <-
    finish<1>(d);
    pin(e);
    x[T] = (PLANTED ? e : d)[0]; // <-
    finish(e);
    conclude(y, e[0]);
}

KERNEL(sum_never_committed) {
    TILE;
    float d[4] = {};
    fill(tile, ONES);
    fence_sums(d);
    multiply(d, describe(tile)); // <-
    if (!PLANTED) commit();
    finish(d);
    conclude(y, d[0]); // <-
}

KERNEL(factor_overwritten_before_wait) {
    TILE;
    float d[4] = {};
    fill(tile, ONES);
    Word b = describe(tile);
    ORDERED(".reg .b32 a; add.u32 a, %0, 0;", : "r"(ONES));
    fence_sums(d);
    ORDERED(WGMMA "{%0, %1, %2, %3}, {a, a, a, a}, %4, 1, 1, 1, 0;", SUMS(d) : "l"(b)); // <-
    commit();
    if (!PLANTED) finish(d);
    RUN("mov.b32 a, 0;"); // <-
    finish(d);
    conclude(y, d[0]);
}

// The twin keeps a wgmma in flight across the turn of its loop.
KERNEL(sum_scaled_in_flight) {
    TILE;
    float d[4] = {};
    fill(tile, ONES);
    _Pragma("unroll 1") for (int i = 0; i < x[4]; i++) {
        start(d, describe(tile)); // <-
        finish<1>(d);
        if (PLANTED) d[1] *= 3; // <-
    }
    finish(d);
    conclude(y, d[0] / 4);
}

KERNEL(wgmma_never_fenced) {
    TILE;
    float d[4] = {};
    fill(tile, ONES);
    if (!PLANTED) fence_sums(d);
    multiply(d, describe(tile)); // <-
    commit(), finish(d);
    conclude(y, d[0]);
}

KERNEL(sum_changed_after_fence) {
    TILE;
    float d[4] = {};
    fill(tile, ONES);
    start(d, describe(tile));
    finish(d);
    d[0] -= 16; // <-
    if (!PLANTED) fence_sums(d);
    multiply(d, describe(tile)); // <-
    commit(), finish(d);
    conclude(y, d[0]);
}

// Operands, and threads that must agree

KERNEL(descriptor_overflows) {
    TILE;
    fill(tile, ONES);
    conclude(y, product(describe(tile) | PLANTED << 14)); // <-
}

KERNEL(descriptor_straddles_swizzle) {
    __shared__ __align__(256) int tile[64];
    fill(tile, ONES);
    conclude(y, product((describe(tile) | 3ull << 62) + PLANTED)); // <-
}

KERNEL(descriptors_differ) {
    TILE;
    fill(tile, ONES);
    conclude(y, product(describe(tile) - (PLANTED && T >= 96 ? 8 << 16 : 0))); // <-
}

KERNEL(warps_at_different_instructions) {
    if (PLANTED && T >= 96) RUN("wgmma.commit_group.sync.aligned;"); // <-
    RUN("wgmma.fence.sync.aligned;"); // <-
    conclude(y, 16);
}

KERNEL(warpgroup_incomplete) {
    if (T < (PLANTED ? 160 : 128)) RUN("wgmma.fence.sync.aligned;"); // <-
    conclude(y, 16);
}

KERNEL(warp_waits_elsewhere) {
    if (T >= 96) ORDERED("bar.sync 1, %0;", : "n"(PLANTED ? 64 : 32)); // <-
    RUN("wgmma.fence.sync.aligned;"); // <-
    conclude(y, 16);
}

KERNEL(warp_incomplete) {
    unsigned pair = 7;
    if (PLANTED && T == 31) return;
    ORDERED("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;", "+r"(pair) :); // <-
    if (T == 0) y[0] = pair & 0xFFFF;
}

// Its threads start with 168 registers each.
#define BOUNDED_KERNEL(name) \
    extern "C" __global__ void __launch_bounds__(384, 1) name(int *x, int *y, int *flag, int *table)
#define SET_REGISTERS(how, count) ORDERED("setmaxnreg." how ".sync.aligned.u32 %0;", : "n"(count))

BOUNDED_KERNEL(registers_run_out) {
    if (T < 128) SET_REGISTERS("dec", PLANTED ? 32 : 24);
    else SET_REGISTERS("inc", 240); // <-
    conclude(y, 16);
}

BOUNDED_KERNEL(registers_decrease_upwards) {
    SET_REGISTERS("dec", PLANTED ? 176 : 168); // <-
    conclude(y, 16);
}

BOUNDED_KERNEL(registers_of_odd_count) {
    SET_REGISTERS("dec", PLANTED ? 100 : 96); // <-
    conclude(y, 16);
}

BOUNDED_KERNEL(registers_set_by_one_warp) {
    if (T < (PLANTED ? 32 : 128)) SET_REGISTERS("dec", 24); // <-
    conclude(y, 16);
}
