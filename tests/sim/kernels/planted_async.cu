// More planted faults, in asynchronous copies and in clusters. This text follows planted.cu's.
#define RUN(text) asm volatile(text ::: "memory")

DEVICE unsigned in_shared(const int *address) { return __cvta_generic_to_shared(address); }

template <int Bytes = 4> DEVICE void copy(int *to, const int *from, int source_bytes = Bytes) {
    ORDERED("cp.async.ca.shared.global [%0], [%1], %2, %3;",
            : "r"(in_shared(to)), "l"(__cvta_generic_to_global(from)), "n"(Bytes), "r"(source_bytes));
}

// Asynchronous copies

KERNEL(copy_never_awaited) {
    __shared__ int tile[32];
    copy(&tile[T], &x[T]); // <-
    if (!PLANTED) RUN("cp.async.wait_all;");
    if (T == 7) y[0] = tile[7]; // <-
}

KERNEL(copy_behind_barrier) {
    __shared__ int tile[64];
    copy(&tile[T], &x[T]); // <-
    if (!PLANTED) RUN("cp.async.wait_all;");
    __syncthreads();
    if (T == 40) y[0] = tile[7]; // <-
    __syncthreads();
    RUN("cp.async.wait_all;");
}

KERNEL(copy_never_committed) {
    __shared__ int tile[32];
    copy(&tile[T], &x[T]); // <-
    if (!PLANTED) RUN("cp.async.commit_group;");
    RUN("cp.async.wait_group 0;");
    if (T == 7) y[0] = tile[7]; // <-
}

KERNEL(copy_in_latest_group) {
    __shared__ int tile[64];
    copy(&tile[T], &x[T]);
    RUN("cp.async.commit_group;");
    copy(&tile[32 + T], &x[T]); // <-
    RUN("cp.async.commit_group;");
    RUN("cp.async.wait_group 1;");
    if (T == 7) y[0] = tile[PLANTED ? 39 : 7]; // <-
}

KERNEL(copy_of_another_thread) {
    __shared__ int tile[64];
    copy(&tile[T], &x[T]); // <-
    __syncthreads();
    RUN("cp.async.wait_all;");
    if (!PLANTED) __syncthreads();
    if (T == 40) y[0] = tile[7]; // <-
}

KERNEL(copy_over_a_read) {
    __shared__ int tile[64];
    tile[T] = 7;
    __syncthreads();
    if (T == 40) y[0] = tile[3]; // <-
    if (!PLANTED) __syncthreads();
    copy(&tile[T], &x[T]); // <-
    __syncthreads();
    RUN("cp.async.wait_all;");
}

KERNEL(copy_source_overwritten) {
    __shared__ int tile[32];
    copy(&tile[T], &x[T]); // <-
    if (!PLANTED) RUN("cp.async.wait_all;");
    if (T == 7) x[7] = 0; // <-
    RUN("cp.async.wait_all;");
    if (T == 7) y[0] = tile[7];
}

KERNEL(copies_to_one_place) {
    __shared__ int tile[1];
    if (T > 0) return;
    copy(tile, &x[3]); // <-
    RUN("cp.async.commit_group;");
    if (!PLANTED) RUN("cp.async.wait_group 0;");
    copy(tile, &x[7]); // <-
    RUN("cp.async.wait_all;");
    y[0] = tile[0];
}

KERNEL(copy_past_end) {
    __shared__ __align__(16) int tile[4];
    if (T > 0) return;
    tile[3] = 1;
    copy<16>(tile, &flag[4], PLANTED ? 16 : 8); // <-
    RUN("cp.async.wait_all;");
    y[0] = 7 + tile[3];
}

KERNEL(copy_past_shared_end) {
    extern __shared__ int dynamic[];
    if (T < 8 + PLANTED) copy<8>(&dynamic[2 * T], &x[2 * T]); // <-
    RUN("cp.async.wait_all;");
    if (T == 3) y[0] = dynamic[7];
}

KERNEL(copy_misaligned) {
    __shared__ __align__(16) int tile[4];
    if (T > 0) return;
    tile[3] = 0;
    copy<16>(tile, &x[PLANTED ? 6 : 4]); // <-
    RUN("cp.async.wait_all;");
    y[0] = tile[3];
}

KERNEL(copy_of_unwritten) {
    __shared__ __align__(8) int tile[2];
    if (T > 0) return;
    y[0] = 7;
    copy<8>(tile, y, PLANTED ? 8 : 4); // <-
}

// Clusters, of two blocks each

#define CLUSTER_KERNEL(name) \
    extern "C" __global__ void __cluster_dims__(2) name(int *x, int *y, int *flag, int *table)
#define R (B % 2)

DEVICE void meet() { RUN("barrier.cluster.arrive; barrier.cluster.wait;"); }
DEVICE void meet_relaxed() { RUN("barrier.cluster.arrive.relaxed; barrier.cluster.wait;"); }
DEVICE int *in_block(int *address, int rank) { return (int *)__cluster_map_shared_rank(address, rank); }

DEVICE unsigned mapped(int *address, int rank) {
    unsigned there;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(there) : "r"(in_shared(address)), "r"(rank));
    return there;
}

DEVICE void send(int *address, int rank, int value) {
    ORDERED("st.shared::cluster.u32 [%0], %1;", : "r"(mapped(address, rank)), "r"(value));
}

CLUSTER_KERNEL(send_without_barrier) {
    __shared__ int slot[64];
    slot[T] = 0;
    meet();
    if (R == 1 && T == 40) send(&slot[1], 0, 7); // <-
    if (PLANTED) __syncthreads();
    else meet();
    if (B == 0 && T == 0) y[0] = slot[1]; // <-
    meet();
}

CLUSTER_KERNEL(send_behind_relaxed_barrier) {
    __shared__ int slot[2];
    meet_relaxed();
    if (R == 1 && T == 40) send(&slot[1], 0, 7); // <-
    if (!PLANTED) RUN("fence.acq_rel.cluster;");
    meet_relaxed();
    if (B == 0 && T == 0) y[0] = slot[1]; // <-
}

CLUSTER_KERNEL(send_after_arriving) {
    __shared__ int slot[64];
    slot[T] = 0;
    meet();
    if (PLANTED) RUN("barrier.cluster.arrive.release.aligned;");
    if (R == 1 && T == 40) send(&slot[1], 0, 7); // <-
    if (!PLANTED) RUN("barrier.cluster.arrive.release.aligned;");
    RUN("barrier.cluster.wait.acquire.aligned;");
    if (B == 0 && T == 0) y[0] = slot[1]; // <-
    meet();
}

CLUSTER_KERNEL(send_before_start) {
    __shared__ int slot[2];
    if (!PLANTED) meet_relaxed();
    if (T == 0) send(&slot[1], 1 - R, 7); // <-
    meet();
    if (B == 0 && T == 0) y[0] = slot[1];
}

CLUSTER_KERNEL(read_after_exit) {
    __shared__ int slot[1];
    if (T == 0) slot[0] = 6 + R;
    meet();
    if (B == 0 && T == 40) y[0] = *in_block(slot, 1); // <-
    if (!PLANTED) meet_relaxed();
}

CLUSTER_KERNEL(read_of_unwritten_neighbour) {
    __shared__ int slot[2];
    if (T == 0) slot[1 - R] = 7;
    meet();
    if (B == 0 && T == 0) y[0] = *in_block(&slot[PLANTED], 1); // <-
    meet();
}

CLUSTER_KERNEL(send_beyond_cluster) {
    __shared__ int slot[2];
    meet();
    if (T < 2 + PLANTED) send(&slot[R], T, 3 + R); // <-
    meet();
    if (B == 0 && T == 0) y[0] = slot[0] + slot[1];
}

CLUSTER_KERNEL(send_as_own_memory) {
    __shared__ int slot[1];
    meet();
    if (T == 0) ORDERED("st.shared::cta.u32 [%0], 7;", : "r"(mapped(slot, R ^ PLANTED))); // <-
    meet();
    if (B == 0 && T == 0 && !PLANTED) y[0] = slot[0];
}

CLUSTER_KERNEL(block_scope_in_cluster) {
    __shared__ int slot[1];
    if (T == 0) slot[0] = 5;
    meet();
    unsigned first = mapped(slot, 0);
    if (T == 0 && PLANTED) ORDERED("red.cta.shared::cluster.add.u32 [%0], 1;", : "r"(first)); // <-
    if (T == 0 && !PLANTED) ORDERED("red.cluster.shared::cluster.add.u32 [%0], 1;", : "r"(first));
    meet();
    if (B == 0 && T == 0) y[0] = slot[0];
}

CLUSTER_KERNEL(cluster_scope_in_grid) {
    if (T == 0 && (PLANTED || B < 2)) ORDERED("red.cluster.add.u32 [%0], 1;", : "l"(&x[2])); // <-
    meet();
    if (B == 0 && T == 0) y[0] = PLANTED ? 7 : x[2] + 3;
}

CLUSTER_KERNEL(cluster_barrier_in_grid) {
    if (B == (PLANTED ? 2 : 1) && T == 40) x[9] = 7; // <-
    meet();
    if (B == 0 && T == 0) y[0] = x[9]; // <-
}

// The message also keeps its reader from ending before the writer is done.
CLUSTER_KERNEL(cluster_message_without_release) {
    __shared__ int slot[2];
    if (T == 0) slot[0] = 0;
    meet();
    if (B == 1 && T == 40) {
        *in_block(&slot[1], 0) = 7; // <-
        int *ready = in_block(slot, 0);
        if (PLANTED) ORDERED("st.relaxed.cluster.u32 [%0], 1;", : "l"(ready));
        else ORDERED("st.release.cluster.u32 [%0], 1;", : "l"(ready));
    }
    if (B == 0 && T == 0) {
        for (int seen = 0; !seen;) ORDERED("ld.acquire.cluster.u32 %0, [%1];", "=r"(seen) : "l"(slot));
        y[0] = slot[1]; // <-
    }
    if (PLANTED) meet();
}

CLUSTER_KERNEL(cluster_arrival_repeated) {
    RUN("barrier.cluster.arrive;");
    if (!PLANTED) RUN("barrier.cluster.wait;");
    RUN("barrier.cluster.arrive;"); // <-
    RUN("barrier.cluster.wait;");
    if (B == 0 && T == 0) y[0] = 7;
}

CLUSTER_KERNEL(cluster_wait_without_arrival) {
    if (B == 3) return;
    if (!PLANTED || B != 1) RUN("barrier.cluster.arrive;");
    RUN("barrier.cluster.wait;"); // <-
    if (B == 0 && T == 0) y[0] = 7;
}
