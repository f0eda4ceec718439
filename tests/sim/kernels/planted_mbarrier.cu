// More planted faults, in mbarriers and asynchronous stores. This text follows planted_async.cu's.
typedef unsigned long long Word;

#define WIDE_KERNEL(name) \
    extern "C" __global__ void __cluster_dims__(4) name(int *x, int *y, int *flag, int *table)
#define LOCAL(address) "r"(in_shared((int *)(address)))
#define REMOTE(address, rank) "r"(mapped((int *)(address), rank))
#define ST_ASYNC "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes"
#define SPIN(wait, bar, operand)                                                          \
    for (int done = 0; !done;)                                                            \
    ORDERED("{ .reg .pred p; mbarrier." wait ".b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }", \
            "=r"(done) : LOCAL(bar), operand)

DEVICE void init(Word *bar, int count) {
    ORDERED("mbarrier.init.shared::cta.b64 [%0], %1;", : LOCAL(bar), "r"(count));
}

DEVICE void inval(Word *bar) { ORDERED("mbarrier.inval.shared.b64 [%0];", : LOCAL(bar)); }

DEVICE Word arrive(Word *bar, int count = 1) {
    Word state;
    ORDERED("mbarrier.arrive.shared.b64 %0, [%1], %2;", "=l"(state) : LOCAL(bar), "r"(count));
    return state;
}

DEVICE void expect(Word *bar, int bytes) {
    ORDERED("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", : LOCAL(bar), "r"(bytes));
}

DEVICE void wait(Word *bar, int parity = 0) {
    SPIN("try_wait.parity.acquire.cluster.shared::cta", bar, "r"(parity));
}

DEVICE void store(int *slot, int rank, int value, Word *bar) {
    ORDERED(ST_ASYNC ".b32 [%0], %1, [%2];", : REMOTE(slot, rank), "r"(value), REMOTE(bar, rank));
}

DEVICE void store(Word *slot, int rank, Word value, Word *bar) {
    ORDERED(ST_ASYNC ".b64 [%0], %1, [%2];", : REMOTE(slot, rank), "l"(value), REMOTE(bar, rank));
}

DEVICE void set_up(Word *bars, int count = 1) {
    if (T == 0) {
        for (int i = 0; i < count; i++) init(&bars[i], 1);
        RUN("fence.mbarrier_init.release.cluster;");
    }
    meet_relaxed();
}

// Asynchronous stores

// Each round sums over four blocks. Two barriers take turns, and no cluster barrier follows.
WIDE_KERNEL(reduction_expects_too_much) {
    __shared__ Word bar[2], wide[2][4];
    __shared__ int slot[2][4];
    set_up(bar, 2);
    for (int round = 0; round < 5; round++) {
        int side = round % 2, rank = B % 4, sum = 0;
        if (T < 4) store(&slot[side][rank], T, rank + round, &bar[side]);
        if (T < 4) store(&wide[side][rank], T, (Word)rank << 32, &bar[side]);
        if (T == 0) expect(&bar[side], PLANTED ? 52 : 48);
        wait(&bar[side], round / 2 % 2); // <-
        for (int i = 0; i < 4; i++) sum += slot[side][i] + (int)(wide[side][i] >> 32);
        if (sum != 12 + 4 * round) __trap();
        __syncthreads();
    }
    if (B == 0 && T == 0) y[0] = 7;
}

CLUSTER_KERNEL(stores_expected_too_few) {
    __shared__ Word bar[1];
    __shared__ int slot[2];
    set_up(bar);
    if (B == 1 && T < 2) store(&slot[T], 0, 7, bar); // <-
    meet();
    if (B == 1) return;
    if (T == 0) expect(bar, PLANTED ? 4 : 8);
    wait(bar);
    if (T == 0) y[0] = slot[0]; // <-
    __syncthreads();
    if (PLANTED && T == 0) expect(bar, 4), wait(bar, 1);
}

CLUSTER_KERNEL(store_never_awaited) {
    __shared__ Word bar[1];
    __shared__ int slot[2];
    set_up(bar);
    if (T == 40) store(&slot[1], 1 - R, 7, bar); // <-
    if (T == 0) expect(bar, 4);
    meet();
    if (!PLANTED) wait(bar);
    if (B == 0 && T == 0) y[0] = slot[1]; // <-
    wait(bar);
}

CLUSTER_KERNEL(store_awaited_by_another_thread) {
    __shared__ Word bar[1];
    __shared__ int slot[2];
    set_up(bar);
    if (T == 40) store(&slot[1], R, 7, bar); // <-
    if (T == 0) expect(bar, 4), wait(bar);
    if (PLANTED) meet_relaxed();
    else __syncthreads();
    if (B == 0 && T == 40) y[0] = slot[1]; // <-
}

CLUSTER_KERNEL(store_awaited_in_block_scope) {
    __shared__ Word bar[1];
    __shared__ int slot[2];
    set_up(bar);
    if (T == 40) store(&slot[1], PLANTED ? 1 - R : R, 7, bar); // <-
    if (T == 0) expect(bar, 4);
    SPIN("try_wait.parity.shared", bar, "r"(0));
    if (B == 0 && T == 0) y[0] = slot[1]; // <-
}

CLUSTER_KERNEL(store_awaited_without_acquire) {
    __shared__ Word bar[1];
    __shared__ int slot[2];
    set_up(bar);
    if (T == 40) store(&slot[1], 1 - R, 7, bar); // <-
    if (T == 0) expect(bar, 4);
    SPIN("test_wait.parity.relaxed.cluster.shared", bar, "r"(0));
    if (!PLANTED) RUN("fence.acq_rel.cluster;");
    if (B == 0 && T == 0) y[0] = slot[1]; // <-
}

CLUSTER_KERNEL(store_over_a_read) {
    __shared__ Word bar[1];
    __shared__ int slot[64];
    slot[T] = 7;
    meet();
    if (B == 0 && T == 0) y[0] = slot[1]; // <-
    if (!PLANTED) RUN("fence.acq_rel.cluster;");
    set_up(bar);
    if (T == 40) store(&slot[1], 1 - R, 0, bar); // <-
    if (T == 0) expect(bar, 4), wait(bar);
}

CLUSTER_KERNEL(store_outlives_block) {
    __shared__ Word bar[1];
    __shared__ int slot[2];
    set_up(bar);
    if (T == 40) store(&slot[1], 1 - R, 7, bar); // <-
    if (T == 0) expect(bar, 4);
    meet();
    if (T == 0 && (!PLANTED || R == 0)) wait(bar);
    if (B == 0 && T == 0) y[0] = slot[1];
}

CLUSTER_KERNEL(store_apart_from_mbarrier) {
    __shared__ Word bar[1];
    __shared__ __align__(16) int slot[4];
    set_up(bar);
    if (T > 0) return;
    unsigned to = mapped(slot, 1 - R), signal = mapped((int *)bar, PLANTED ? R : 1 - R);
    ORDERED(ST_ASYNC ".v4.b32 [%0], {4, 5, 6, 7}, [%1];", : "r"(to), "r"(signal)); // <-
    expect(bar, 16), wait(bar);
    if (B == 0) y[0] = slot[3];
}

KERNEL(store_without_cluster) {
    __shared__ Word bar[1];
    __shared__ int slot[1];
    if (T > 0) return;
    init(bar, 1);
    if (PLANTED) store(slot, 0, 7, bar); // <-
    y[0] = 7;
}

CLUSTER_KERNEL(store_outlives_mbarrier) {
    __shared__ Word bar[1];
    __shared__ int slot[1];
    set_up(bar);
    if (T > 0) return;
    store(slot, R, 7, bar), expect(bar, 4);
    if (!PLANTED) wait(bar);
    inval(bar); // <-
    if (B == 0) y[0] = slot[0];
}

// Mbarriers

CLUSTER_KERNEL(mbarrier_of_another_block) {
    __shared__ Word bar[1];
    meet();
    int *there = in_block((int *)bar, PLANTED ? 1 - R : R);
    if (T == 0) ORDERED("mbarrier.init.b64 [%0], 1;", : "l"(there)); // <-
    meet();
    if (B == 0 && T == 0) y[0] = 7;
}

KERNEL(mbarrier_count_of_zero) {
    __shared__ Word bar[1];
    if (T == 0) init(bar, PLANTED ? 0 : 1), y[0] = 7; // <-
}

KERNEL(mbarrier_past_end) {
    __shared__ Word bar[1];
    if (T > 0) return;
    init(bar, 1);
    arrive(&bar[x[PLANTED]]); // <-
    y[0] = 7;
}

CLUSTER_KERNEL(mbarrier_init_not_fenced) {
    __shared__ Word bar[1];
    __shared__ int slot[2];
    if (T == 0) init(bar, 1); // <-
    if (!PLANTED && T == 0) RUN("fence.mbarrier_init.release.cluster;");
    meet_relaxed();
    if (T == 40) store(&slot[1], 1 - R, 7, bar); // <-
    if (T == 0) expect(bar, 4), wait(bar);
    if (B == 0 && T == 0) y[0] = slot[1];
}

CLUSTER_KERNEL(init_fence_as_full_fence) {
    __shared__ Word bar[1];
    if (B == 1 && T == 0) x[9] = 7; // <-
    set_up(bar);
    if (!PLANTED) meet();
    if (B == 0 && T == 0) y[0] = x[9]; // <-
}

CLUSTER_KERNEL(remote_arrival_in_block_scope) {
    __shared__ Word bar[1];
    set_up(bar);
    if (B == 1 && T == 40) {
        x[9] = 7; // <-
        if (PLANTED) ORDERED("mbarrier.arrive.shared::cluster.b64 _, [%0];", : REMOTE(bar, 0));
        else ORDERED("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];", : REMOTE(bar, 0));
    }
    if (B == 0 && T == 0) wait(bar), y[0] = x[9]; // <-
    if (PLANTED) meet();
}

KERNEL(mbarrier_never_initialized) {
    __shared__ Word bar[2];
    if (T < (PLANTED && B == 1 ? 1 : 2)) init(&bar[T], 32);
    __syncthreads();
    arrive(&bar[1]); // <-
    if (B == 0 && T == 0) y[0] = 7;
}

KERNEL(mbarrier_initialized_twice) {
    __shared__ Word bar[1];
    if (T > 0) return;
    init(bar, 1);
    if (!PLANTED) inval(bar);
    init(bar, 2); // <-
    if (B == 0) y[0] = 7;
}

KERNEL(mbarrier_overwritten) {
    __shared__ Word bar[1];
    if (T > 0) return;
    init(bar, 1);
    if (!PLANTED) inval(bar);
    *(volatile Word *)bar = 0; // <-
    y[0] = 7;
}

KERNEL(mbarrier_invalidated_in_use) {
    __shared__ Word bar[1];
    if (T == 0) init(bar, 2);
    __syncthreads();
    if (T == 40) arrive(bar); // <-
    if (PLANTED) meet_relaxed();
    else __syncthreads();
    if (T == 0) inval(bar), y[0] = 7; // <-
}

KERNEL(mbarrier_arrivals_too_many) {
    __shared__ Word bar[1];
    if (T > 0) return;
    init(bar, 3);
    arrive(bar, PLANTED ? 4 : 3); // <-
    wait(bar);
    y[0] = 7;
}

KERNEL(mbarrier_phase_not_awaited) {
    __shared__ Word bar[1];
    if (T > 0) return;
    init(bar, 1);
    wait(bar, 1);
    arrive(bar);
    if (!PLANTED) wait(bar);
    arrive(bar); // <-
    y[0] = 7;
}

KERNEL(mbarrier_bytes_never_completed) {
    __shared__ Word bar[1];
    if (T > 0) return;
    init(bar, 1);
    ORDERED("mbarrier.complete_tx.relaxed.cta.b64 [%0], %1;", : "l"(bar), "n"(PLANTED ? 8 : 16));
    ORDERED("mbarrier.expect_tx.relaxed.cta.b64 [%0], 16;", : "l"(bar));
    arrive(bar);
    wait(bar); // <-
    y[0] = 7;
}

KERNEL(write_after_mbarrier_arrival) {
    __shared__ Word bar[1];
    if (T == 0) init(bar, 64);
    __syncthreads();
    for (int phase = 0; phase < 3; phase++) {
        if (!PLANTED && phase == 2 && T == 40) x[9] = 7;
        Word state = arrive(bar);
        if (PLANTED && phase == 2 && T == 40) x[9] = 7; // <-
        SPIN("test_wait.shared", bar, "l"(state));
    }
    if (T == 0) y[0] = x[9]; // <-
}
