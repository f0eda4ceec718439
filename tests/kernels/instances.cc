// Each hand-written kernel as plain C++ for a GPU, so that clang-tidy can read it with no toolkit.
// NOLINTBEGIN(bugprone-reserved-identifier): these stand for CUDA's own.
#define __CUDA_ARCH_FEAT_SM90_ALL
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
extern const uint2 threadIdx, blockIdx, gridDim;

template <typename T> T __shfl_sync(unsigned, T, int);
template <typename T> T __shfl_xor_sync(unsigned, T, int);
template <typename A, typename B> auto min(A a, B b) -> decltype(a + b);
template <typename A, typename B> auto max(A a, B b) -> decltype(a + b);
bool __any_sync(unsigned, bool);
void __syncthreads(), __syncwarp();
unsigned long __cvta_generic_to_shared(const void *);
unsigned atomicInc(unsigned *, unsigned);
float __int_as_float(int), __log2f(float), __fdividef(float, float);
float fabsf(float), fmaxf(float, float), fmaf(float, float, float);
// NOLINTEND(bugprone-reserved-identifier)

struct TensorMap;

// clang-format off
#include "kernels/warp.cuh"
#include "kernels/hopper.cuh"
#include "kernels/attention.cuh"
#include "kernels/attention_hopper.cu"
#include "kernels/attention_mma.cu"
// clang-format on

using namespace fw;

void attend(const Problem<BOTTOM_RIGHT, int> &problem, const Tiling &tiling,
            const Splitting &splitting, const TensorMap &map, const Rows<const u16> &rows) {
    attention_hopper<BF16, 128, 2, 128, 3>(problem, tiling, map, map, map);
    attention_hopper<F16, 256, 2, 80, 2>(problem, tiling, map, map, map);
    attention_mma<F16, 64, 1, 4, 32, 3>(problem, splitting, rows, rows, rows);
    attention_merge<F16, 64>(problem, splitting);
}
