// Attention in tensor memory, with the roles of FlashAttention-4. A block takes 128 queries of one
// head. Warps 0 to 3 do the softmax, a row to a thread; 4 to 7 rescale the output and store it; 8
// issues the MMAs; 9 loads. The scores have two buffers, so the next are made during a softmax.
//
// The maps are Q, K and V, and array 3 is the output. The numbers count the tiles of queries and
// of keys in a head. Scores are divided by 32, and are powers of 2.
enum { TILE = 32768, SLAB = TILE / 2, SCORES = 0, OUTPUT = 256, WEIGHTS = 384 };
enum { Q_FULL, K_FULL, V_FULL, K_FREE, DECAYED, READY, PV_DONE, S_FULL };
enum { S_FREE = S_FULL + 2, BARS = S_FREE + 2 };
enum : unsigned { QK = 0x08200490, PV = 0x08210490 };

__shared__ Word bars[BARS];
__shared__ unsigned slot;
__shared__ float decays[128], totals[128];

#define EIGHT(kind, v) \
    kind(v[0]), kind(v[1]), kind(v[2]), kind(v[3]), kind(v[4]), kind(v[5]), kind(v[6]), kind(v[7])
#define LIST "{%0, %1, %2, %3, %4, %5, %6, %7}"
#define MMA "{ .reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma.cta_group::1.kind::f16 [%0], "

DEVICE unsigned bar(int index) { return in_shared(bars + index); }
DEVICE void after() { RUN("tcgen05.fence::after_thread_sync;"); }
DEVICE void await(int index, int phase) { wait(bar(index), phase & 1), after(); }
DEVICE void arrive(int index) { ORDERED("mbarrier.arrive.shared.b64 _, [%0];", : "r"(bar(index))); }

DEVICE void settle() {
    RUN("tcgen05.wait::ld.sync.aligned; tcgen05.wait::st.sync.aligned;");
    RUN("tcgen05.fence::before_thread_sync;");
}

DEVICE void arrive_for_warp(int index) {
    settle();
    __syncwarp();
    if (elect()) arrive(index);
}

DEVICE void commit(int index) {
    ORDERED("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];",
            : "r"(bar(index)));
}

DEVICE void load(unsigned address, float (&v)[8]) {
    ORDERED("tcgen05.ld.sync.aligned.32x32b.x8.b32 " LIST ", [%8];", EIGHT("=f", v) : "r"(address));
}

DEVICE void store(unsigned address, float (&v)[8]) {
    ORDERED("tcgen05.st.sync.aligned.32x32b.x8.b32 [%8], " LIST ";", : EIGHT("f", v), "r"(address));
}

DEVICE float packed(float low, float high) {
    unsigned pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return __uint_as_float(pair);
}

DEVICE void fetch(const Job &job, int array, int tile, int head) {
    expect(bar(array), TILE);
    for (int slab = 0; slab < 2; slab++)
        ORDERED("cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes"
                " [%0], [%1, {%2, %3, %4}], [%5];",
                : "r"(in_shared(dynamic) + array * TILE + slab * SLAB), "l"(job.maps + array),
                  "r"(64 * slab), "r"(128 * tile), "r"(head), "r"(bar(array)));
}

DEVICE void produce(const Job &job) {
    int head = blockIdx.x / job.numbers[0];
    fetch(job, 0, blockIdx.x % job.numbers[0], head);
    fetch(job, 1, 0, head);
    for (int j = 0; j < job.numbers[1]; j++) {
        wait(bar(K_FREE), j & 1);
        if (j + 1 < job.numbers[1]) fetch(job, 1, j + 1, head);
        wait(bar(PV_DONE), ~j & 1);
        fetch(job, 2, j, head);
    }
}

DEVICE Word describe(int offset) {
    return 0x4000404000000000 | Word(SLAB / 16) << 16 | (in_shared(dynamic) + offset) / 16;
}

DEVICE void score(unsigned base, int j) {
    await(K_FULL, j), await(S_FREE + j % 2, j / 2 + 1);
    for (int k = 0; k < 8; k++) {
        int offset = k / 4 * SLAB + k % 4 * 32;
        ORDERED(MMA "%1, %2, %3, p; }", : "r"(base + SCORES + j % 2 * 128), "l"(describe(offset)),
                "l"(describe(TILE + offset)), "r"(QK), "r"(k));
    }
    commit(S_FULL + j % 2), commit(K_FREE);
}

DEVICE void issue(unsigned base, int steps) {
    await(Q_FULL, 0), score(base, 0);
    for (int j = 0; j < steps; j++) {
        if (j + 1 < steps) score(base, j + 1);
        await(V_FULL, j), await(READY, j);
        for (int k = 0; k < 8; k++)
            ORDERED(MMA "[%1], %2, %3, p; }", : "r"(base + OUTPUT), "r"(base + WEIGHTS + 8 * k),
                    "l"(describe(2 * TILE + k * 2048)), "r"(PV), "r"(j + k));
        commit(PV_DONE);
    }
}

DEVICE void soften(unsigned own, int steps) {
    float peak = -1e30f, total = 0;
    for (int j = 0; j < steps; j++) {
        float row[16][8], old_peak = peak;
        await(S_FULL + j % 2, j / 2);
        UNROLL for (int i = 0; i < 16; i++) load(own + SCORES + j % 2 * 128 + 8 * i, row[i]);
        arrive_for_warp(S_FREE + j % 2);
        UNROLL for (int i = 0; i < 128; i++) peak = fmaxf(peak, row[i / 8][i % 8] /= 32);
        await(PV_DONE, j + 1);
        total *= decays[T] = exp2f(old_peak - peak);
        UNROLL for (int i = 0; i < 128; i++)
            total += row[i / 8][i % 8] = exp2f(row[i / 8][i % 8] - peak);
        totals[T] = total;
        arrive(DECAYED);
        UNROLL for (int i = 0; i < 8; i++) {
            float pairs[8];
            UNROLL for (int n = 0; n < 8; n++)
                pairs[n] = packed(row[2 * i + n / 4][n % 4 * 2], row[2 * i + n / 4][n % 4 * 2 + 1]);
            store(own + WEIGHTS + 8 * i, pairs);
        }
        arrive_for_warp(READY);
    }
}

DEVICE void correct(unsigned own, int steps, float *output) {
    float part[8];
    for (int j = 0; j < steps; j++) {
        await(DECAYED, j); // which follows the softmax's wait for the previous product
        for (int i = 0; i < 128 && j > 0; i += 8) {
            load(own + OUTPUT + i, part);
            RUN("tcgen05.wait::ld.sync.aligned;");
            UNROLL for (float &sum : part) sum *= decays[T - 128];
            store(own + OUTPUT + i, part);
        }
        settle(), arrive(READY);
    }
    await(PV_DONE, steps - 1);
    for (int i = 0; i < 128; i += 8) {
        load(own + OUTPUT + i, part);
        UNROLL for (float &sum : part) sum /= totals[T - 128];
        UNROLL for (int n = 0; n < 8; n += 2) *output++ = packed(part[n], part[n + 1]);
    }
}

extern "C" __global__ void __launch_bounds__(384, 1) attend PARAMETERS {
    int warp = T / 32, steps = job.numbers[1];
    if (warp == 8)
        ORDERED("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 512;",
                : "r"(in_shared(&slot)));
    if (T < BARS)
        init(bar(T), T == READY ? 4 + 128 : T == DECAYED ? 128 : T >= S_FREE ? 4 : 1);
    __syncthreads();
    unsigned base = slot, own = base + (warp % 4 * 32 << 16);
    if (warp < 4) {
        RUN("setmaxnreg.inc.sync.aligned.u32 232;");
        soften(own, steps);
    } else if (warp < 8) {
        RUN("setmaxnreg.dec.sync.aligned.u32 96;");
        correct(own, steps, (float *)job.arrays[3] + (blockIdx.x * 128 + T - 128) * 64);
    } else if (warp == 8) {
        RUN("setmaxnreg.dec.sync.aligned.u32 56;");
        if (elect()) issue(base, steps);
    } else {
        RUN("setmaxnreg.dec.sync.aligned.u32 56; // the same count, in another instruction");
        if (warp == 9 && elect()) produce(job);
    }
    __syncwarp();
    settle(), __syncthreads(), after();
    if (warp == 8) ORDERED("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 512;", : "r"(base));
}
