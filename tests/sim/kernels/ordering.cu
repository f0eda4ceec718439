// s = a @ b; out[i, j] = s[i, j] + max(s[j, :]), on square matrices. Block i computes row i of s,
// but needs the maximum of every row. `state` holds the maxima, and then a grid barrier's counter.
#define KERNEL(name) extern "C" __global__ void name(const int *ab, int *s, int *state, int *out)
#define N ((int)blockDim.x)
#define I ((int)blockIdx.x)
#define J ((int)threadIdx.x)

static __device__ void multiply(const int *ab, int *s, int *row_max) {
    const int *a = ab, *b = ab + N * N;
    int sum = 0;
    for (int k = 0; k < N; k++) sum += a[I * N + k] * b[k * N + J];
    s[I * N + J] = sum;
    atomicMax(&row_max[I], sum);
}

static __device__ void add_maximum(const int *s, const int *row_max, int *out) {
    out[I * N + J] = s[I * N + J] + row_max[J];
}

static __device__ void grid_barrier(int *arrived) {
    __syncthreads();
    if (J == 0) {
        __threadfence();
        atomicAdd(arrived, 1);
        while (*(volatile int *)arrived < gridDim.x) {
        }
        __threadfence();
    }
    __syncthreads();
}

KERNEL(with_block_barrier) {
    multiply(ab, s, state);
    __syncthreads();
    add_maximum(s, state, out);
}

KERNEL(with_grid_barrier) {
    multiply(ab, s, state);
    grid_barrier(&state[N]);
    add_maximum(s, state, out);
}

KERNEL(first_of_two) { multiply(ab, s, state); }
KERNEL(second_of_two) { add_maximum(s, state, out); }
