// Each hand-written kernel as plain C++ for a GPU, so that clang-tidy can read it with no toolkit.
// NOLINTBEGIN(bugprone-reserved-identifier): these stand for CUDA's own.
#define __device__
#define __forceinline__ inline
#define __shared__
#define __align__(bytes) __attribute__((aligned(bytes)))

struct uint2 {
    unsigned x, y;
};
struct float2 {
    float x, y;
};
struct uint4 {
    unsigned x, y, z, w;
};
struct float4 {
    float x, y, z, w;
};
extern const uint2 threadIdx, blockIdx, gridDim;

template <typename T> T __shfl_sync(unsigned, T, int);
template <typename T> T __shfl_xor_sync(unsigned, T, int);
template <typename A, typename B> auto min(A a, B b) -> decltype(a + b);
template <typename A, typename B> auto max(A a, B b) -> decltype(a + b);
bool __any_sync(unsigned, bool);
void __syncthreads(), __syncwarp();
unsigned long __cvta_generic_to_shared(const void *);
unsigned atomicInc(unsigned *, unsigned), __float_as_uint(float);
float __int_as_float(int), __log2f(float), __fdividef(float, float);
float fabsf(float), fminf(float, float), fmaxf(float, float), fmaf(float, float, float);
// NOLINTEND(bugprone-reserved-identifier)

// clang-format off
#include "kernels/warp.cuh"
#include "kernels/tma.cuh"
#include "kernels/wgmma.cuh"
#include "kernels/tcgen05.cuh"
#include "kernels/two_products.cuh"
#include "kernels/attention.cuh"
#include "kernels/attention_tiles.cuh"
#include "kernels/attention_hopper.cu"
#include "kernels/attention_mma.cu"
#include "kernels/attention_tmem.cu"
#include "kernels/tmem_probe.cu"
#include "kernels/tmem_matmul.cu"
#include "kernels/tmem_chain.cu"
// clang-format on

using namespace fw;

template <int TILES> struct Plan {
    unsigned allocation, shared_bytes;
    Region part[3], a[1], b[1], q[1], k[1], v[1], scores[TILES], weights[TILES], sums[TILES];
    Product multiply[1], score[TILES], sum[TILES];
};

void multiply(const Plan<1> &plan, const TensorMap &map, const Rows<float> &out, int n) {
    tmem_probe(plan, out.data, n, 1, out.data, n, 1);
    tmem_matmul<4>(plan, n, n, n, n, out, map, map);
    tmem_chain<F16>(plan, n, n, n, out, map, map, map);
}

void attend(const Plan<2> &plan, const Problem<BOTTOM_RIGHT, int> &problem, const Tiling &tiling,
            const Splitting &splitting, const TensorMap &map, const Rows<const u16> &rows) {
    attention_hopper<BF16, 128, 2, 128, 3>(problem, tiling, nullptr, map, map, map);
    attention_hopper<F16, 256, 2, 80, 2>(problem, tiling, nullptr, map, map, map);
    attention_mma<F16, 64, 1, 4, 32, 3>(problem, splitting, rows, rows, rows);
    attention_tmem<BF16, 64>(problem, plan, tiling, map, map, map);
    attention_merge<F16, 64>(problem, splitting);
}
