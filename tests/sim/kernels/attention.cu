// Attention in bf16 with a head dimension of 128, scheduled as FlashAttention-3 is. A producer
// fills rings of K and V by TMA. Each of two consumers has 64 queries, and runs one block's softmax
// under the previous block's product with V. The arrays and maps are Q, K, V and O; the numbers are
// the tiles of queries in a head, and the blocks of keys.
enum { SLAB = 128 * 128, TILE = 2 * SLAB, STAGES = 2 }; // in bytes: 128 rows of 64, and of 128

struct Ring {
    unsigned tiles, bars;
    __device__ unsigned tile(int use) const { return tiles + use % STAGES * TILE; }
    __device__ unsigned full(int use) const { return bars + use % STAGES * 16; }
    __device__ unsigned empty(int use) const { return full(use) + 8; }
};

#define LOAD "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"

DEVICE void load(unsigned tile, const Map &map, int slab, int row, int head, unsigned bar) {
    ORDERED(LOAD " [%0], [%1, {%2, %3, %4}], [%5];",
            : "r"(tile + slab * SLAB), "l"(&map), "r"(slab * 64), "r"(row), "r"(head), "r"(bar));
}

// In a pair of blocks, each fetches one slab for both.
template <int Blocks> DEVICE void fill(Ring ring, const Map &map, int use, int head) {
    wait(ring.empty(use), use / STAGES % 2 ^ 1);
    expect(ring.full(use), TILE);
    int slab = blockIdx.x % 2;
    if (Blocks == 2)
        ORDERED(LOAD ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], 3;",
                : "r"(ring.tile(use) + slab * SLAB), "l"(&map), "r"(slab * 64), "r"(use * 128),
                  "r"(head), "r"(ring.full(use)));
    else
        for (slab = 0; slab < 2; slab++)
            load(ring.tile(use), map, slab, use * 128, head, ring.full(use));
}

template <int Blocks> DEVICE void release(Ring ring, int use) {
    if (T % 32 < Blocks)
        ORDERED("{ .reg .b32 bar; mapa.shared::cluster.u32 bar, %0, %1;"
                "mbarrier.arrive.shared::cluster.b64 _, [bar]; }",
                : "r"(ring.empty(use)), "r"(T % 32));
}

DEVICE Word describe(unsigned address) {
    return 0x4000004000000000 | (Word)SLAB >> 4 << 16 | (address & 0x3FFFF) >> 4;
}

#define EIGHT(d, i)                                                                     \
    "+f"(d[i]), "+f"(d[i + 1]), "+f"(d[i + 2]), "+f"(d[i + 3]), "+f"(d[i + 4]), "+f"(d[i + 5]), \
        "+f"(d[i + 6]), "+f"(d[i + 7])
#define ACCUMULATORS(d)                                                               \
    EIGHT(d, 0), EIGHT(d, 8), EIGHT(d, 16), EIGHT(d, 24), EIGHT(d, 32), EIGHT(d, 40), \
        EIGHT(d, 48), EIGHT(d, 56)
#define TEN(n) \
    "%" #n "0,%" #n "1,%" #n "2,%" #n "3,%" #n "4,%" #n "5,%" #n "6,%" #n "7,%" #n "8,%" #n "9,"
#define WGMMA                                                                \
    "wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 {" TEN() TEN(1) TEN(2) TEN(3) TEN(4) \
        TEN(5) "%60,%61,%62,%63}, "

DEVICE void pin(float (&d)[64]) {
    UNROLL for (int i = 0; i < 64; i++) ORDERED("", "+f"(d[i]) :);
}

DEVICE void start_scores(float (&s)[64], unsigned q, Ring keys, int use) {
    wait(keys.full(use), use / STAGES % 2);
    pin(s);
    RUN("wgmma.fence.sync.aligned;");
    UNROLL for (int k = 0; k < 8; k++) {
        int offset = k / 4 * SLAB + k % 4 * 32;
        ORDERED("{ .reg .pred p; setp.ne.b32 p, %66, 0;" WGMMA "%64, %65, p, 1, 1, 0, 0; }",
                ACCUMULATORS(s) : "l"(describe(q + offset)), "l"(describe(keys.tile(use) + offset)),
                "r"(k));
    }
    RUN("wgmma.commit_group.sync.aligned;");
    pin(s);
}

DEVICE void start_output(float (&o)[64], unsigned (&p)[32], Ring values, int use) {
    wait(values.full(use), use / STAGES % 2);
    pin(o);
    UNROLL for (int i = 0; i < 32; i++) ORDERED("", "+r"(p[i]) :);
    RUN("wgmma.fence.sync.aligned;");
    UNROLL for (int k = 0; k < 8; k++)
        ORDERED(WGMMA "{%64, %65, %66, %67}, %68, 1, 1, 1, 1;", ACCUMULATORS(o) : "r"(p[4 * k]),
                "r"(p[4 * k + 1]), "r"(p[4 * k + 2]), "r"(p[4 * k + 3]),
                "l"(describe(values.tile(use) + 2048 * k)));
    RUN("wgmma.commit_group.sync.aligned;");
    pin(o);
}

template <int Pending> DEVICE void finish(float (&d)[64]) {
    ORDERED("wgmma.wait_group.sync.aligned %0;", : "n"(Pending));
    pin(d);
}

DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

DEVICE unsigned pack(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

// A thread has parts of two rows. Scores count in 32nds of a power of two.
struct Softmax {
    float most[2] = {-1e30f, -1e30f}, sum[2] = {}, rescale[2];

    __device__ __forceinline__ void add(float (&s)[64]) {
        float next[2] = {most[0], most[1]};
        UNROLL for (int i = 0; i < 64; i++) next[i / 2 % 2] = fmaxf(next[i / 2 % 2], s[i]);
        UNROLL for (int row = 0; row < 2; row++) {
            for (int step = 1; step <= 2; step++)
                next[row] = fmaxf(next[row], __shfl_xor_sync(~0u, next[row], step));
            rescale[row] = power_of_two((most[row] - next[row]) / 32);
            sum[row] *= rescale[row];
            most[row] = next[row];
        }
        UNROLL for (int i = 0; i < 64; i++) {
            s[i] = power_of_two(fmaf(s[i], 1.f / 32, most[i / 2 % 2] * (-1.f / 32)));
            sum[i / 2 % 2] += s[i];
        }
    }
};

// O goes out through the shared memory of the consumer's queries.
DEVICE void store_output(float (&o)[64], float (&sum)[2], unsigned tile, const Map &map, int row,
                         int head) {
    UNROLL for (int i = 0; i < 4; i++) sum[i / 2] += __shfl_xor_sync(~0u, sum[i / 2], 1 + i % 2);
    UNROLL for (int i = 0; i < 64; i++) o[i] *= 1 / sum[i / 2 % 2];
    int line = T / 32 % 4 * 16 + T % 16;
    UNROLL for (int i = 0; i < 64; i += 8) {
        int granule = i / 4 % 8 + T % 32 / 16;
        ORDERED("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};",
                : "r"(tile + i / 32 * SLAB + line * 128 + (granule ^ line % 8) * 16),
                  "r"(pack(o[i], o[i + 1])), "r"(pack(o[i + 2], o[i + 3])),
                  "r"(pack(o[i + 4], o[i + 5])), "r"(pack(o[i + 6], o[i + 7])));
    }
    RUN("fence.proxy.async.shared::cta;");
    ORDERED("bar.sync %0, 128;", : "r"(T / 128));
    if (T % 128 != 0) return;
    for (int slab = 0; slab < 2; slab++)
        ORDERED("cp.async.bulk.tensor.3d.global.shared::cta.tile.bulk_group [%0, {%1, %2, %3}], [%4];",
                : "l"(&map), "r"(slab * 64), "r"(row), "r"(head), "r"(tile + slab * SLAB));
    RUN("cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;");
}

template <int Blocks> DEVICE void attend(const Job &job) {
    unsigned q = in_shared(dynamic), q_full = q + (1 + 2 * STAGES) * TILE;
    Ring keys = {q + TILE, q_full + 16},
         values = {q + (1 + STAGES) * TILE, q_full + 16 + STAGES * 16};
    int head = blockIdx.x / job.numbers[0], row = blockIdx.x % job.numbers[0] * 128;
    int uses = job.numbers[1];
    if (T == 0) {
        ORDERED("prefetch.tensormap [%0];", : "l"(&job.maps[0]));
        init(q_full, 1);
        for (int i = 0; i < STAGES; i++) {
            init(keys.full(i), 1), init(keys.empty(i), 8 * Blocks);
            init(values.full(i), 1), init(values.empty(i), 8 * Blocks);
        }
        RUN("fence.mbarrier_init.release.cluster;");
    }
    RUN("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;");

    if (T < 128) {
        RUN("setmaxnreg.dec.sync.aligned.u32 24;");
        if (T >= 32 || !elect()) return;
        expect(q_full, TILE);
        for (int slab = 0; slab < 2; slab++) load(q, job.maps[0], slab, row, head, q_full);
        for (int use = 0; use < uses; use++) {
            fill<Blocks>(keys, job.maps[1], use, head);
            fill<Blocks>(values, job.maps[2], use, head);
        }
        // The block stays until the other has made its last arrivals here.
        for (int use = uses; use < uses + STAGES; use++) {
            wait(keys.empty(use), use / STAGES % 2 ^ 1);
            wait(values.empty(use), use / STAGES % 2 ^ 1);
        }
        return;
    }

    RUN("setmaxnreg.inc.sync.aligned.u32 240;");
    int own_rows = (T / 128 - 1) * 64;
    q += own_rows * 128;
    float s[64] = {}, o[64] = {};
    unsigned p[32];
    Softmax softmax;
    wait(q_full, 0);
    start_scores(s, q, keys, 0);
    finish<0>(s);
    release<Blocks>(keys, 0);
    softmax.add(s);
    UNROLL for (int i = 0; i < 32; i++) p[i] = pack(s[2 * i], s[2 * i + 1]);
    _Pragma("unroll 1") for (int use = 1; use < uses; use++) {
        start_scores(s, q, keys, use);
        start_output(o, p, values, use - 1);
        finish<1>(s);
        release<Blocks>(keys, use);
        softmax.add(s);
        finish<0>(o);
        release<Blocks>(values, use - 1);
        UNROLL for (int i = 0; i < 32; i++) p[i] = pack(s[2 * i], s[2 * i + 1]);
        UNROLL for (int i = 0; i < 64; i++) o[i] *= softmax.rescale[i / 2 % 2];
    }
    start_output(o, p, values, uses - 1);
    finish<0>(o);
    release<Blocks>(values, uses - 1);
    store_output(o, softmax.sum, q, job.maps[3], row + own_rows, head);
}

#define BOUNDED extern "C" __global__ void __launch_bounds__(384, 1)

BOUNDED attend_alone PARAMETERS { attend<1>(job); }
BOUNDED __cluster_dims__(2) attend_in_pairs PARAMETERS { attend<2>(job); }
