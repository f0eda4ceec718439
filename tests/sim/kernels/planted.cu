// Kernels with one fault each where PLANTED is true, and none where it is false. An arrow marks
// each line that the finding must name. planted.c has the launches and what they must report.
//
// x holds 0 to 255, nothing has written y, flag holds zeros, and table holds 0 to 7, read-only.
// Each corrected kernel leaves 7 in y[0].
#define KERNEL(name) extern "C" __global__ void name(int *x, int *y, int *flag, int *table)
#define T ((int)threadIdx.x)
#define B ((int)blockIdx.x)
#define DEVICE static __device__ __forceinline__
#define ORDERED(text, ...) asm volatile(text : __VA_ARGS__ : "memory")

DEVICE int peek(int *address) { return *(volatile int *)address; }

DEVICE void post(int *flag, bool release) {
    if (release) ORDERED("st.release.gpu.u32 [%0], 1;", : "l"(flag));
    else ORDERED("st.relaxed.gpu.u32 [%0], 1;", : "l"(flag));
}

DEVICE void await(int *flag, bool acquire) {
    for (int seen = 0; !seen;) {
        if (acquire) ORDERED("ld.acquire.gpu.u32 %0, [%1];", "=r"(seen) : "l"(flag));
        else ORDERED("ld.relaxed.gpu.u32 %0, [%1];", "=r"(seen) : "l"(flag));
    }
}

// Races within a block

KERNEL(shared_read_after_write) {
    __shared__ int tile[64];
    tile[T] = 0;
    __syncthreads();
    if (T == 5) tile[5] = x[7]; // <-
    if (!PLANTED) __syncthreads();
    if (T == 58) y[0] = tile[63 - T]; // <-
}

KERNEL(shared_write_after_read) {
    __shared__ int tile[64];
    tile[T] = x[T];
    __syncthreads();
    if (T == 40) y[0] = tile[T - 33]; // <-
    if (!PLANTED) __syncthreads();
    if (T == 7) tile[7] = 0; // <-
    __syncthreads();
    x[T] = tile[T];
}

KERNEL(shared_two_writers) {
    __shared__ int winner;
    if (PLANTED || T == 7) winner = T; // <-
    __syncthreads();
    y[T] = winner;
}

KERNEL(one_value_from_two_warps) {
    if (T < 32 || PLANTED) y[0] = x[7]; // <-
}

KERNEL(one_value_after_a_read) {
    if (T == 0) y[0] = x[7]; // <-
    if (!PLANTED) __syncwarp();
    x[7] = 0; // <-
}

KERNEL(warp_in_lockstep) {
    __shared__ int tile[32];
    tile[T] = 0;
    __syncwarp();
    if (T == 3) tile[3] = x[7]; // <-
    if (!PLANTED) __syncwarp();
    if (T == 4) y[0] = tile[T - 1]; // <-
}

KERNEL(shuffle_as_barrier) {
    if (T == 3) x[3] = 7; // <-
    int other = __shfl_xor_sync(~0u, T, 1);
    if (!PLANTED) __syncwarp();
    if (T == 2) y[0] = x[other]; // <-
}

KERNEL(warp_barrier_across_warps) {
    if (T == 1) x[1] = 7; // <-
    if (PLANTED) __syncwarp();
    else __syncthreads();
    if (T == 33) y[0] = x[T - 32]; // <-
}

KERNEL(half_warp_barrier) {
    if (T == 1) x[1] = 7; // <-
    __syncwarp(!PLANTED ? ~0u : T < 16 ? 0xFFFFu : 0xFFFF0000u);
    if (T == 17) y[0] = x[T - 16]; // <-
}

KERNEL(arrive_too_early) {
    if (T < 32) {
        if (PLANTED) asm volatile("bar.arrive 1, 64;" ::: "memory");
        if (T == 2) x[2] = 7; // <-
        if (!PLANTED) asm volatile("bar.arrive 1, 64;" ::: "memory");
    } else {
        asm volatile("bar.sync 1, 64;" ::: "memory");
        if (T == 34) y[0] = x[T - 32]; // <-
    }
}

KERNEL(buffer_reused_in_loop) {
    __shared__ int slot;
    int sum = 0;
#pragma unroll 1
    for (int i = 3; i < table[5]; i++) {
        if (T == 0) slot = x[i]; // <-
        __syncthreads();
        sum += slot; // <-
        if (!PLANTED) __syncthreads();
    }
    y[T] = sum;
}

KERNEL(byte_within_word) {
    if (T == 0) ((char *)x)[PLANTED ? 38 : 40] = 1; // <-
    if (T == 32) y[0] = x[T - 23] - 2;              // <-
}

// Races between blocks

KERNEL(broadcast_updated_in_place) {
    int step = x[6] + 1; // <-
    y[B * 32 + T] = step;
    __syncthreads();
    if (B == 0 && T == 0) x[PLANTED ? 6 : 5] = step; // <-
}

KERNEL(plain_increment) {
    if (T > 0) return;
    if (PLANTED && B == 1) x[5] = 6; // <-
    else atomicAdd(&x[5], 1);        // <-
    if (!PLANTED && B == 0) y[0] = 7;
}

KERNEL(block_scope_atomic) {
    if (T == 0) PLANTED ? atomicAdd_block(&x[2], 1) : atomicAdd(&x[2], 1); // <-
    if (B == 0) y[T] = 7;
}

KERNEL(halo_in_place) {
    int next = x[B * 32 + T + 1]; // <-
    __syncthreads();
    (PLANTED ? x : y)[B * 32 + T] = next + 6; // <-
}

KERNEL(vectors_overlap) {
    if (T == 0 && B == 0) ((int4 *)x)[2] = make_int4(1, 2, 3, 4); // <-
    if (T == 0 && B == 1) y[0] = x[PLANTED ? 11 : 7];             // <-
}

KERNEL(message_without_release) {
    if (T > 0) return;
    if (B == 0) {
        x[9] = 7; // <-
        post(flag, !PLANTED);
    } else {
        await(flag, true);
        y[0] = x[9]; // <-
    }
}

KERNEL(message_without_acquire) {
    if (T > 0) return;
    if (B == 0) {
        x[9] = 7; // <-
        post(flag, true);
    } else {
        await(flag, !PLANTED);
        y[0] = x[9]; // <-
    }
}

KERNEL(fence_of_block_scope) {
    if (T > 0) return;
    if (B == 0) {
        x[9] = 7; // <-
        PLANTED ? __threadfence_block() : __threadfence();
        atomicExch(flag, 1);
    } else {
        while (!peek(flag)) {}
        __threadfence();
        y[0] = x[9]; // <-
    }
}

KERNEL(write_after_release) {
    if (T > 0) return;
    if (B == 0) {
        if (PLANTED) post(flag, true);
        x[9] = 7; // <-
        if (!PLANTED) post(flag, true);
    } else {
        await(flag, true);
        y[0] = x[9]; // <-
    }
}

KERNEL(release_without_barrier) {
    if (B == 0) {
        if (T == 40) x[9] = 7; // <-
        if (!PLANTED) __syncthreads();
        if (T == 0) post(flag, true);
    } else if (T == 0) {
        await(flag, true);
        y[0] = x[9]; // <-
    }
}

KERNEL(lock_without_fence) {
    if (T != 3) return;
    while (atomicCAS(flag, 0, 1) != 0) {}
    __threadfence();
    x[4] = B; // <-
    if (!PLANTED) __threadfence();
    atomicExch(flag, 0);
    if (B == 0) y[0] = 7;
}

KERNEL(gather_without_fence) {
    if (T > 0) return;
    if (B == 0) x[3] = 7; // <-
    if (B == 1) atomicAdd(&flag[1], 1);
    if (!PLANTED) __threadfence();
    if (B == 0) atomicAdd(flag, 1);
    if (B != 2) return;
    while (peek(flag) + peek(flag + 1) < 2) {}
    __threadfence();
    y[0] = x[3]; // <-
}

KERNEL(read_after_own_atomic) {
    atomicMax(x, T % 8); // <-
    if (!PLANTED) __syncwarp();
    if (T == 31) y[0] = x[0]; // <-
}

KERNEL(reset_after_own_atomic) {
    if (T > 0) return;
    int earlier = atomicAdd(flag, 1);         // <-
    if ((PLANTED ? B : earlier) == 2) *flag = 0; // <-
    if (B == 0) y[0] = 7;
}

KERNEL(noncoherent_load) {
    if (T == 0) y[0] = PLANTED ? __ldg(&x[7]) : x[7]; // <-
    __syncthreads();
    if (T == 1) x[7] = 0; // <-
}

// Faulty accesses

KERNEL(read_past_end) {
    y[T] = x[T + PLANTED] + 7; // <-
}

KERNEL(write_before_start) {
    y[T - PLANTED] = 7; // <-
}

KERNEL(vector_past_end) {
    if (T == 0) ((int4 *)flag)[PLANTED] = make_int4(1, 2, 3, 4); // <-
    y[T] = 7;
}

KERNEL(shared_past_end) {
    __shared__ int tile[32], next[32];
    next[T] = tile[T] = x[T];
    __syncthreads();
    int last = tile[T + PLANTED]; // <-
    y[T] = last + next[T ^ 7];
}

KERNEL(dynamic_shared_past_end) {
    extern __shared__ int dynamic[];
    if (T < 16 + PLANTED) dynamic[T] = T; // <-
    __syncthreads();
    y[T] = dynamic[7];
}

KERNEL(local_past_end) {
    int values[8];
    for (int i = 0; i < 8; i++) values[i] = x[i];
    y[T] = values[table[7] + PLANTED]; // <-
}

KERNEL(misaligned_vector) {
    int4 v = *(int4 *)(x + 4 + PLANTED); // <-
    y[T] = v.x * v.y + v.z + v.w - 26;
}

KERNEL(unwritten_global) {
    if (T < 32 - PLANTED) y[T + 1] = 7;
    __syncthreads();
    if (T == 0) y[0] = y[32]; // <-
}

KERNEL(unwritten_shared) {
    __shared__ int tile[32];
    if (T != 9 || !PLANTED) tile[T] = T;
    __syncthreads();
    y[T] = tile[T ^ 7]; // <-
}

KERNEL(atomic_on_unwritten) {
    if (!PLANTED && T == 0) y[0] = 0;
    __syncthreads();
    if (T < 7) atomicAdd(y, 1); // <-
}

KERNEL(write_to_read_only) {
    if (T == 3) (PLANTED ? table : x)[T] = 0; // <-
    y[T] = 7;
}

// Barriers and progress

KERNEL(barrier_in_branch) {
    if (T < 16 || !PLANTED) __syncthreads(); // <-
    y[T] = 7;                                // <-
}

KERNEL(barriers_in_both_branches) {
    if (PLANTED ? T < 32 : B == 0) {
        asm volatile("bar.sync 0; // one" ::: "memory"); // <-
        y[T] = 7;
    } else {
        x[T] = 0;
        asm volatile("bar.sync 0; // other" ::: "memory"); // <-
    }
}

KERNEL(lane_outside_mask) {
    y[T] = __shfl_sync(PLANTED ? 0xFFFFu : ~0u, T, 7); // <-
}

KERNEL(barrier_count_too_high) {
    asm volatile("bar.sync 1, %0;" ::"n"(PLANTED ? 96 : 64) : "memory"); // <-
    y[T] = 7;
}

KERNEL(flag_never_set) {
    if (B == 1 && T == 0) atomicExch(&flag[PLANTED], 1);
    if (B == 0) {
        while (!peek(flag)) {} // <-
        y[T] = 7;
    }
}

KERNEL(failed_assertion) {
    assert(x[T] < 32 - PLANTED); // <-
    y[T] = 7;
}
