// The harness: it fills the storages, launches, and checks what the launches left.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <vector>

namespace harness {

enum Kind { BOOL, U8, I8, I16, I32, I64, F16, BF16, F32, F64, U16, U32, U64, F8E4M3, F8E5M2 };
constexpr int kind_bytes[] = {1, 1, 1, 2, 4, 8, 2, 2, 4, 8, 2, 4, 8, 1, 1};

struct Storage {
    size_t bytes;
    const char *pattern; // in hexadecimal; it repeats
};

// An element's right value. Rounding may leave it anywhere from `low` to `high`.
struct Sample {
    int64_t position;
    double right, low, high;
};

// A result, or an input that is updated.
struct Product {
    const char *name;
    Kind kind;
    size_t storage, byte_offset;
    std::vector<int64_t> shape, strides;
    int64_t chunk;                // elements to a hash
    std::vector<uint64_t> hashes; // of all its elements, if they must be exact
    std::vector<Sample> samples;
};

template <typename T> T from_bits(uint64_t bits) {
    T value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static double number(Kind kind, uint64_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    switch (kind) {
    case I8: return (int8_t)bits;
    case I16: return (int16_t)bits;
    case I32: return (int32_t)bits;
    case U64: return (double)bits;
    case F8E4M3:
        return (bits & 127) == 127 ? NAN : 256 * number(F16, (bits & 128) << 8 | (bits & 127) << 7);
    case F8E5M2: return number(F16, bits << 8);
    case F16:
        return (bits >> 15 ? -1 : 1) * (exponent == 31  ? (fraction ? NAN : INFINITY)
                                        : exponent == 0 ? ldexp(fraction, -24)
                                                        : ldexp(fraction + 1024, exponent - 25));
    case BF16: return from_bits<float>(bits << 16);
    case F32: return from_bits<float>(bits);
    case F64: return from_bits<double>(bits);
    default: return (double)(int64_t)bits;
    }
}

// In row-major order, with every NaN as all ones.
static std::vector<uint64_t> elements(const Product &product, const char *storage) {
    int64_t count = 1;
    for (int64_t extent : product.shape) count *= extent;
    std::vector<uint64_t> all(count);
    int bytes = kind_bytes[product.kind];
    for (int64_t position = 0; position < count; position++) {
        int64_t offset = 0, rest = position;
        for (size_t axis = product.shape.size(); axis-- > 0; rest /= product.shape[axis])
            offset += rest % product.shape[axis] * product.strides[axis];
        memcpy(&all[position], storage + product.byte_offset + offset * bytes, bytes);
        if (std::isnan(number(product.kind, all[position]))) all[position] = ~0ull;
    }
    return all;
}

static bool is_right(const Product &product, const std::vector<uint64_t> &all) {
    size_t wrong_chunks = 0, wrong_samples = 0;
    for (size_t chunk = 0; chunk < product.hashes.size(); chunk++) {
        uint64_t hash = 0;
        for (size_t i = chunk * product.chunk; i < all.size() && i / product.chunk == chunk; i++)
            hash = (hash ^ hash >> 32 ^ all[i]) * 0x9E3779B97F4A7C15ull + 1;
        wrong_chunks += hash != product.hashes[chunk];
    }
    for (const Sample &sample : product.samples) {
        double value = number(product.kind, all[sample.position]);
        if (value == sample.right || (sample.low <= value && value <= sample.high) ||
            (std::isnan(value) && std::isnan(sample.right)))
            continue;
        if (wrong_samples++ == 0)
            printf("%s: element %lld is %.17g, not %.17g\n", product.name,
                   (long long)sample.position, value, sample.right);
    }
    if (wrong_samples)
        printf("%s: %zu of %zu sampled elements are wrong\n", product.name, wrong_samples,
               product.samples.size());
    if (wrong_chunks)
        printf("%s: %zu of its %zu runs of %lld elements hold a wrong one\n", product.name,
               wrong_chunks, product.hashes.size(), (long long)product.chunk);
    return wrong_chunks == 0 && wrong_samples == 0;
}

static void require(cudaError_t status, int exit_status) {
    if (status == cudaSuccess) return;
    fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
    exit(exit_status);
}

static std::vector<char> fill(const Storage &storage) {
    std::vector<char> bytes(storage.bytes);
    size_t period = strlen(storage.pattern) / 2;
    for (size_t at = 0; at < period; at++) {
        const char digits[] = {storage.pattern[2 * at], storage.pattern[2 * at + 1], '\0'};
        bytes[at] = (char)strtol(digits, nullptr, 16);
    }
    for (size_t at = period; at < bytes.size(); at++) bytes[at] = bytes[at - period];
    return bytes;
}

// Blocks may run in any order, but an idle GPU starts a small grid all at once, which hides races.
// So every other run is crowded: another kernel holds all the SMs but one, and on that one a block
// claims so much shared memory that the next must wait for it.
static bool crowded;
static int shared_limit;

struct Signals {
    int leave, arrived[1024];
};

static Signals *signals;

__global__ void occupy(volatile Signals *shared) {
    shared->arrived[blockIdx.x] = 1;
    for (long long start = clock64(); !shared->leave && clock64() - start < 1ll << 31;) {
    }
}

// The dynamic shared memory to launch a kernel with, which needs `bytes` of it. Clusters and
// cooperative grids run `whole`, so the crowd must leave.
template <typename Kernel> size_t claim(Kernel *kernel, int bytes = 0, bool whole = false) {
    cudaFuncAttributes attributes;
    require(cudaFuncGetAttributes(&attributes, kernel), 3);
    if (crowded && whole) ((volatile Signals *)signals)->leave = 1;
    if (crowded && !whole) bytes = shared_limit - (int)attributes.sharedSizeBytes;
    if (bytes > 0)
        require(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
                3);
    return bytes;
}

// For a kernel whose blocks share out its work: as many as run at once, or as it can use.
template <typename Kernel> int fit(Kernel *kernel, int blocks, int threads, int bytes) {
    int sms, each;
    require(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0), 3);
    claim(kernel, bytes);
    require(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, threads, bytes), 3);
    return blocks < sms * each ? blocks : sms * each;
}

// A tensor map for TMA. The driver's function is looked up, so that nothing more need be linked.
template <typename Map>
Map map(char *address, int element_bytes, int swizzle_bytes, std::vector<cuuint64_t> extents,
        std::vector<cuuint64_t> strides, std::vector<cuuint32_t> box, bool clears_bit_85) {
    decltype(cuTensorMapEncodeTiled) *encode;
#if CUDART_VERSION >= 12050
    require(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, 0),
            3);
#else
    require(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", (void **)&encode, 0), 3);
#endif
    const CUtensorMapDataType types[] = {
        CU_TENSOR_MAP_DATA_TYPE_UINT8, CU_TENSOR_MAP_DATA_TYPE_UINT16,
        CU_TENSOR_MAP_DATA_TYPE_UINT32, CU_TENSOR_MAP_DATA_TYPE_UINT64};
    const cuuint32_t steps[] = {1, 1, 1, 1, 1};
    CUtensorMap encoded;
    if (encode(&encoded, types[__builtin_ctz(element_bytes)], box.size(), address, extents.data(),
               strides.data() + 1, box.data(), steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
               CUtensorMapSwizzle(swizzle_bytes ? __builtin_ctz(swizzle_bytes / 16) : 0),
               CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE))
        require(cudaErrorInvalidValue, 3);
    if (clears_bit_85) encoded.opaque[1] &= ~(1ull << (85 - 64)); // a driver fault on Blackwell
    Map result;
    memcpy(&result, &encoded, sizeof result);
    return result;
}

template <typename... Parameters, typename... Arguments>
void together(void (*kernel)(Parameters...), int blocks, int threads, int bytes,
              Arguments... given) {
    claim(kernel, bytes, true);
    [=](Parameters... values) {
        void *addresses[] = {(void *)&values...};
        require(cudaLaunchCooperativeKernel((void *)kernel, blocks, threads, addresses, bytes), 3);
    }(given...);
}

static void launch_in_crowd(void (*launch)(char *const *memory), char *const *memory) {
    static cudaStream_t stream;
    int sms;
    require(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0), 3);
    require(cudaDeviceGetAttribute(&shared_limit, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0), 3);
    if (!signals) require(cudaMallocHost(&signals, sizeof *signals), 3);
    if (!stream) require(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), 3);
    volatile Signals *shared = (Signals *)memset(signals, 0, sizeof *signals);
    crowded = true;
    if (sms > 1) occupy<<<sms - 1, 1, claim(occupy), stream>>>(signals);
    for (int block = 0; block < sms - 1; block++)
        while (!shared->arrived[block] && cudaStreamQuery(stream) == cudaErrorNotReady) {
        }
    launch(memory);
    require(cudaStreamSynchronize(nullptr), 1);
    shared->leave = 1;
    crowded = false;
}

// The exit status: 0 if every run is right, 1 if one is not, 2 for bad usage, 3 with no GPU.
static int run(int count, char **words, const std::vector<Storage> &storages,
               const std::vector<Product> &products, void (*launch)(char *const *memory)) {
    int runs = count > 1 ? atoi(words[1]) : 20;
    if (count > 2 || runs < 1) {
        fprintf(stderr, "usage: %s [RUNS]\n", words[0]);
        return 2;
    }
    std::vector<std::vector<char>> start;
    std::vector<char *> memory(storages.size());
    for (size_t i = 0; i < storages.size(); i++) {
        require(cudaMalloc(&memory[i], storages[i].bytes + 1), 3);
        start.push_back(fill(storages[i]));
    }
    std::vector<std::vector<uint64_t>> first;
    for (int run = 1; run <= runs; run++) {
        for (size_t i = 0; i < storages.size(); i++)
            require(cudaMemcpy(memory[i], start[i].data(), start[i].size(), cudaMemcpyDefault), 1);
        if (run % 2)
            launch(memory.data());
        else
            launch_in_crowd(launch, memory.data());
        require(cudaGetLastError(), 3);
        require(cudaDeviceSynchronize(), 1);
        bool right = true;
        for (size_t i = 0; i < products.size(); i++) {
            const Product &product = products[i];
            std::vector<char> end(storages[product.storage].bytes);
            const char *source = memory[product.storage];
            require(cudaMemcpy(end.data(), source, end.size(), cudaMemcpyDefault), 1);
            std::vector<uint64_t> all = elements(product, end.data());
            right &= is_right(product, all);
            if (run == 1) first.push_back(all);
            if (all == first[i]) continue;
            printf("%s differs from the first run\n", product.name);
            right = false;
        }
        if (right) continue;
        printf("mismatch in run %d%s\n", run, run % 2 ? "" : ", with one block at a time");
        return 1;
    }
    printf("%d runs were right\n", runs);
    return 0;
}

} // namespace harness
