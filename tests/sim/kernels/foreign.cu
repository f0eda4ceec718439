// Ordinary CUDA, with the toolkit's headers, as nvcc compiles it. Each kernel runs in 3 blocks of
// 64 threads, reads x and fills y. foreign.c computes on the host what each must give.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cub/block/block_radix_sort.cuh>
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>
#include <cuda/atomic>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

namespace cg = cooperative_groups;

#define KERNEL(name) extern "C" __global__ void name(const int *x, double *y, int *scratch)
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * blockDim.x + threadIdx.x))

enum { THREADS = 64, COUNT = 192 };

KERNEL(grid_sync) {
    cg::grid_group grid = cg::this_grid();
    scratch[I] = x[I];
    grid.sync();
    int opposite = scratch[COUNT - 1 - I];
    grid.sync();
    scratch[I] = opposite;
    grid.sync();
    y[I] = scratch[(I + THREADS) % COUNT];
}

KERNEL(tile_reduce) {
    auto tile = cg::tiled_partition<16>(cg::this_thread_block());
    y[I] =
        cg::reduce(tile, x[I], cg::plus<int>()) + cg::reduce(tile, x[I] * .5f, cg::plus<float>());
}

KERNEL(wide_tile_sync) {
    auto tile = cg::tiled_partition<THREADS>(cg::this_thread_block());
    scratch[I] = x[I];
    tile.sync();
    y[I] = scratch[I ^ 32];
}

KERNEL(wide_tile_reduce) {
    auto tile = cg::tiled_partition<THREADS>(cg::this_thread_block());
    y[I] = cg::reduce(tile, x[I], cg::plus<int>());
}

KERNEL(labeled_scan) {
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    y[I] = cg::inclusive_scan(cg::labeled_partition(warp, x[I] & 3), x[I]);
}

KERNEL(cub_reduce) {
    using Reduce = cub::BlockReduce<double, THREADS>;
    __shared__ Reduce::TempStorage storage;
    __shared__ double total;
    double sum = Reduce(storage).Sum(x[I]);
    if (T == 0) total = sum;
    __syncthreads();
    y[I] = total;
}

KERNEL(cub_scan) {
    using Scan = cub::BlockScan<int, THREADS>;
    __shared__ Scan::TempStorage storage;
    int sum;
    Scan(storage).InclusiveSum(x[I], sum);
    y[I] = sum;
}

KERNEL(cub_sort) {
    using Sort = cub::BlockRadixSort<int, THREADS, 1>;
    __shared__ Sort::TempStorage storage;
    int keys[] = {x[I]};
    Sort(storage).Sort(keys);
    y[I] = keys[0];
}

KERNEL(halves) {
    __half2 pair = __floats2half2_rn(x[I], -x[I]);
    pair = __hmax2(__hfma2(pair, __float2half2_rn(2), __float2half2_rn(1)), __hneg2(pair));
    __nv_bfloat162 other = __bfloat162bfloat162(__int2bfloat16_rn(x[I]));
    other = __habs2(other) * __float2bfloat162_rn(2) - __hgt2(other, __float2bfloat162_rn(0));
    y[I] = (float)(__low2half(pair) + __high2half(pair)) + (float)(other.y / __nv_bfloat16(4));
}

KERNEL(half_functions) {
    __half h = __float2half(x[I] / 64.f);
    __nv_bfloat16 b = __float2bfloat16(x[I] / 64.f);
    y[I] = (float)hexp(h) + (float)hsqrt(__habs(h)) + (float)hcos(h) + (float)hexp(b);
}

// Large arguments take the slow path of the range reduction, which has tables and local memory.
KERNEL(double_functions) {
    double v = x[I];
    y[I] = sin(v * 1e20) + pow(1.01, v) + erf(v / 50) + log1p(v * v) + atan2(v, 3.0) + cbrt(v) +
           fmod(v, 7.5) + tgamma(2 + v / 101);
}

KERNEL(float_functions) {
    float v = x[I];
    y[I] = sinf(v / 32) + powf(1.01f, v) + erff(v / 50) + log1pf(v * v) + tanhf(v / 40) + cbrtf(v) +
           fmodf(v, 7.5f) + rsqrtf(1 + v * v);
}

KERNEL(wide_integers) {
    __int128 wide = (__int128)x[I] * 0x123456789ABCDEFll * 1000003;
    y[I] = (int)(wide / (x[0] * 2 + 1001) % 9973) + __popcll(wide >> 20) + __clz(x[I]);
}

struct Triple {
    char tag;
    double value;
    short parts[3];
};

static __device__ __noinline__ Triple turn(Triple t, int by, int *calls) {
    ++*calls;
    return {(char)(t.tag + 1), t.value * 2, {t.parts[by % 3], t.parts[(by + 1) % 3], 0}};
}

KERNEL(function_calls) {
    int calls = 0;
    Triple t = turn({1, (double)x[I], {10, 20, 30}}, I, &calls);
    if (I % 2) t = turn(t, 0, &calls);
    y[I] = t.tag + t.value + t.parts[0] + calls;
}

__constant__ int primes[] = {2, 3, 5, 7, 11};
__device__ const char *words[] = {"fuse", "wire"};
__managed__ int offset = 9;

KERNEL(module_variables) {
    static const short squares[] = {0, 1, 4, 9, 16, 25, 36};
    y[I] = primes[I % 5] + words[I % 2][I % 4] + squares[I % 7] + offset;
}

KERNEL(histogram) {
    __shared__ float bins[8];
    if (T < 8) bins[T] = 0;
    __syncthreads();
    atomicAdd(&bins[x[I] & 7], 1.f);
    int positive = __syncthreads_count(x[I] > 0);
    y[I] = bins[x[I] & 7] + positive;
}

// Each block waits for the total of those that took a ticket before it.
KERNEL(chained_total) {
    cuda::atomic_ref<int, cuda::thread_scope_device> tickets(scratch[0]), turn(scratch[1]);
    __shared__ int total;
    if (T == 0) {
        int ticket = tickets.fetch_add(1, cuda::memory_order_relaxed);
        while (turn.load(cuda::memory_order_acquire) != ticket) {
        }
        for (int i = 0; i < THREADS; i++) scratch[2] += x[I + i];
        turn.store(ticket + 1);
        while (turn.load() != gridDim.x) {
        }
        total = scratch[2];
    }
    __syncthreads();
    y[I] = total;
}
