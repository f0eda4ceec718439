// What the kernels that take a Job share. Their text follows this.
struct alignas(64) Map {
    char bytes[128];
};

struct Job {
    void *arrays[4];
    int numbers[8];
    Map maps[4];
};

#define PARAMETERS (const __grid_constant__ Job job)
#define KERNEL(name) extern "C" __global__ void name PARAMETERS
#define T ((int)threadIdx.x)
#define DEVICE static __device__ __forceinline__
#define RUN(text) asm volatile(text ::: "memory")
#define ORDERED(text, ...) asm volatile(text : __VA_ARGS__ : "memory")
#define UNROLL _Pragma("unroll")

typedef unsigned long long Word;

extern __shared__ __align__(1024) char dynamic[];

DEVICE unsigned in_shared(const void *address) { return __cvta_generic_to_shared(address); }

DEVICE bool elect() {
    int chosen;
    ORDERED("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p; }", "=r"(chosen) :);
    return chosen;
}

DEVICE void init(unsigned bar, int count) {
    ORDERED("mbarrier.init.shared::cta.b64 [%0], %1;", : "r"(bar), "r"(count));
}

DEVICE void expect(unsigned bar, int bytes) {
    ORDERED("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", : "r"(bar), "r"(bytes));
}

DEVICE void wait(unsigned bar, int parity) {
    ORDERED("{ .reg .pred p; AGAIN: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1;"
            "@!p bra AGAIN; }",
            : "r"(bar), "r"(parity));
}
