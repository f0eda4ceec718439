// More planted faults, in bulk copies. This text follows planted_mbarrier.cu's.
// Behind table lie maps of x and of y, as 8 rows of 32 with boxes of 2 rows.
#define X_MAP (table + 32)
#define Y_MAP (table + 64)
#define TILE __shared__ __align__(128) int tile[64]
#define BARS __shared__ Word bar[2]
#define TENSOR_LOAD "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"

DEVICE void fence_proxy() { RUN("fence.proxy.async.shared::cta;"); }

// The first barrier is for a load, and the second for `readers` to free its tile.
DEVICE void open_ring(Word *bar, int readers = 1) {
    if (T == 0) {
        init(&bar[0], 1), init(&bar[1], readers);
        RUN("fence.mbarrier_init.release.cluster;");
    }
    meet_relaxed();
}

DEVICE void load_box(int *tile, int *map, Word *bar, int bytes = 256, int column = 0) {
    expect(bar, bytes);
    ORDERED(TENSOR_LOAD " [%0], [%1, {%3, 0}], [%2];",
            : LOCAL(tile), "l"(map), LOCAL(bar), "r"(column));
}

DEVICE void multicast(int *tile, int *map, Word *bar, short blocks = 3) {
    ORDERED(TENSOR_LOAD ".multicast::cluster [%0], [%1, {0, 0}], [%2], %3;",
            : LOCAL(tile), "l"(map), LOCAL(bar), "h"(blocks));
}

DEVICE void load_run(int *tile, int *from, int bytes, Word *bar) {
    ORDERED("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1], %2, [%3];",
            : LOCAL(tile), "l"(from), "r"(bytes), LOCAL(bar));
}

DEVICE void store_box(int *map, int *tile, int row = 0) {
    ORDERED("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %2}], [%1];",
            : "l"(map), LOCAL(tile), "r"(row));
    RUN("cp.async.bulk.commit_group;");
}

DEVICE void await_sources() { RUN("cp.async.bulk.wait_group.read 0;"); }

DEVICE void wait_nearby(Word *bar, int parity = 0) {
    SPIN("try_wait.parity.shared", bar, "r"(parity));
}

DEVICE void arrive_in(Word *bar, int rank) {
    ORDERED("mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];", : REMOTE(bar, rank));
}

DEVICE void fill(int *tile, int value, bool fenced = true) {
    if (T < 64) tile[T] = value;
    if (fenced) fence_proxy();
    __syncthreads();
}

// Bulk loads

KERNEL(box_never_awaited) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) load_box(tile, X_MAP, bar); // <-
    __syncthreads();
    if (!PLANTED) wait_nearby(bar);
    if (T == 40) y[0] = tile[7]; // <-
    wait_nearby(bar);
}

KERNEL(box_expects_too_much) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) load_box(tile, X_MAP, bar, PLANTED ? 512 : 256);
    wait_nearby(bar); // <-
    if (T == 0) y[0] = tile[7];
}

KERNEL(runs_expected_too_few) {
    TILE; BARS;
    open_ring(bar);
    if (T < 2) load_run(&tile[32 * T], &x[32 * T], 128, bar); // <-
    __syncthreads();
    if (T == 0) expect(bar, PLANTED ? 128 : 256);
    wait_nearby(bar);
    if (T == 0) y[0] = tile[7]; // <-
    __syncthreads();
    if (PLANTED && T == 0) expect(bar, 128), wait_nearby(bar, 1);
}

KERNEL(box_outlives_block) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) load_box(tile, X_MAP, bar); // <-
    if (!PLANTED) wait_nearby(bar);
    if (T == 0) y[0] = 7;
}

KERNEL(box_source_overwritten) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) load_box(tile, X_MAP, bar); // <-
    __syncthreads();
    if (!PLANTED) wait_nearby(bar);
    if (T == 40) x[9] = 0; // <-
    wait_nearby(bar);
    if (T == 0) y[0] = tile[7];
}

KERNEL(box_over_unfenced_read) {
    TILE; BARS;
    open_ring(bar);
    fill(tile, 7);
    if (T == 40) y[0] = tile[3]; // <-
    if (!PLANTED) fence_proxy();
    __syncthreads();
    if (T == 0) load_box(tile, X_MAP, bar); // <-
    wait_nearby(bar);
}

KERNEL(box_over_unfenced_write) {
    TILE; BARS;
    open_ring(bar);
    if (T == 40) tile[3] = 1; // <-
    if (PLANTED) RUN("fence.proxy.async.global;");
    else RUN("fence.proxy.async.shared::cluster;");
    __syncthreads();
    if (T == 0) load_box(tile, X_MAP, bar); // <-
    wait_nearby(bar);
    if (T == 0) y[0] = tile[7];
}

KERNEL(box_misaligned) {
    __shared__ __align__(128) int tile[96];
    BARS;
    open_ring(bar);
    if (T == 0) load_box(tile + (PLANTED ? 16 : 32), X_MAP, bar); // <-
    wait_nearby(bar);
    if (T == 0) y[0] = tile[39];
}

KERNEL(box_starts_within_granule) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) load_box(tile, X_MAP, bar, 256, PLANTED ? 5 : 4); // <-
    wait_nearby(bar);
    if (T == 0) y[0] = tile[3];
}

KERNEL(box_without_map) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) load_box(tile, PLANTED ? table : X_MAP, bar); // <-
    wait_nearby(bar);
    if (T == 0) y[0] = tile[7];
}

DEVICE void store_row(int *map, int *tile) {
    ORDERED("cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%0, {0}], [%1];",
            : "l"(map), LOCAL(tile));
}

KERNEL(box_of_another_rank) {
    TILE;
    fill(tile, 7);
    if (T != 0) return;
    if (!PLANTED) store_box(Y_MAP, tile);
    else store_row(Y_MAP, tile); // <-
    await_sources();
}

KERNEL(run_of_odd_length) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) expect(bar, 32), load_run(tile, x, x[PLANTED ? 36 : 32], bar); // <-
    wait_nearby(bar);
    if (T == 0) y[0] = tile[7];
}

CLUSTER_KERNEL(multicast_beyond_cluster) {
    TILE; BARS;
    open_ring(bar);
    if (T == 0) expect(bar, 256);
    if (T == 0 && B == 1) multicast(tile, X_MAP, bar, PLANTED ? 7 : 3); // <-
    wait_nearby(bar);
    if (T == 0 && B == 0) y[0] = tile[7];
}

// Bulk stores

KERNEL(box_stored_without_fence) {
    TILE;
    tile[T] = 7; // <-
    if (!PLANTED || T != 40) fence_proxy();
    __syncthreads();
    fence_proxy();
    if (T == 0) store_box(Y_MAP, tile), await_sources(); // <-
}

KERNEL(box_source_reused) {
    TILE;
    fill(tile, 7);
    if (T == 0) store_box(Y_MAP, tile); // <-
    if (T == 0) ORDERED("cp.async.bulk.wait_group.read %0;", : "n"(PLANTED ? 1 : 0));
    __syncthreads();
    if (T == 40) tile[5] = 0; // <-
    await_sources();
}

KERNEL(box_read_back_too_early) {
    TILE;
    fill(tile, 7);
    if (T != 0) return;
    store_box(Y_MAP, tile); // <-
    if (PLANTED) await_sources();
    else RUN("cp.async.bulk.wait_group 0;");
    x[0] = y[5]; // <-
}

KERNEL(box_source_never_read) {
    TILE;
    fill(tile, 7);
    if (T == 0) store_box(Y_MAP, tile); // <-
    if (T == PLANTED) await_sources();
}

KERNEL(box_stored_before_tensor) {
    TILE;
    fill(tile, 7);
    if (T == 0) store_box(Y_MAP, tile, -PLANTED), await_sources(); // <-
}

// Copies that complete on an mbarrier

KERNEL(copy_after_its_arrival) {
    TILE; BARS;
    open_ring(bar, 32);
    if (T < 32) {
        copy(&tile[32 + T], &x[T]);
        if (PLANTED) ORDERED("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", : LOCAL(&bar[1]));
        copy(&tile[T], &x[T]); // <-
        if (!PLANTED) ORDERED("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", : LOCAL(&bar[1]));
    }
    meet_relaxed();
    wait_nearby(&bar[1]);
    if (T == 40) y[0] = tile[7]; // <-
}

KERNEL(signalled_copy_never_awaited) {
    TILE; BARS;
    open_ring(bar, 32);
    copy(&tile[T], &x[T]); // <-
    RUN("cp.async.commit_group;");
    copy(&tile[32 + T], &x[T]);
    RUN("cp.async.commit_group;");
    ORDERED("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", : LOCAL(&bar[1]));
    ORDERED("cp.async.wait_group %0;", : "n"(1 + PLANTED));
    if (T == 7) y[0] = tile[7]; // <-
}
