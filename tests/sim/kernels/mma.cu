// One warp's matrix instructions. Arrays 0 and 1 hold 256 halves each, which go to shared memory.
struct Tiles {
    alignas(16) short at[2][16][16];
    Word bar;
};

// Half of the lanes arrive by their copies alone.
DEVICE void fetch(Tiles &tiles, const Job &job) {
    unsigned bar = in_shared(&tiles.bar);
    if (T == 0) init(bar, 32);
    __syncwarp();
    for (int i = 0; i < 2; i++)
        ORDERED("{ .reg .b64 policy; createpolicy.fractional.L2::evict_last.b64 policy;"
                "cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, policy; }",
                : "r"(in_shared(tiles.at[i]) + 16 * T), "l"((char *)job.arrays[i] + 16 * T));
    if (T % 2)
        ORDERED("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", : "r"(bar));
    else
        ORDERED("cp.async.mbarrier.arrive.shared.b64 [%0]; mbarrier.arrive.shared.b64 _, [%0];",
                : "r"(bar));
    wait(bar, 0);
}

#define FOUR(r) "+r"(r[0]), "+r"(r[1]), "+r"(r[2]), "+r"(r[3])
#define LOAD(how, list, r, from)                                              \
    ORDERED("ldmatrix.sync.aligned.m8n8" how ".shared.b16 {" list "}, [%4];", \
            FOUR(r) : "r"(in_shared(from)))
#define STORE(how, list, r, to) \
    ORDERED("stmatrix.sync.aligned.m8n8" how ".b16 [%4], {" list "};", FOUR(r) : "l"(to))
#define EACH_COUNT(access, trans, r, row)                          \
    if (count == 1) access(".x1" trans, "%0", r, row);             \
    if (count == 2) access(".x2" trans, "%0, %1", r, row);         \
    if (count == 4) access(".x4" trans, "%0, %1, %2, %3", r, row)

// Loads from tile 0 and stores to tile 1, with each lane's row in reverse order. Array 2 gets the
// registers and their movmatrix, and array 3 gets tile 1. The numbers are the count of matrices,
// and whether the load and the store transpose.
KERNEL(move_matrices) {
    __shared__ Tiles tiles;
    fetch(tiles, job);
    int count = job.numbers[0];
    unsigned r[4] = {}, *out = (unsigned *)job.arrays[2];
    short *from = tiles.at[0][0] + 8 * (31 - T), *to = from + 256;
    if (job.numbers[1]) { EACH_COUNT(LOAD, ".trans", r, from); }
    else { EACH_COUNT(LOAD, "", r, from); }
    if (job.numbers[2]) { EACH_COUNT(STORE, ".trans", r, to); }
    else { EACH_COUNT(STORE, "", r, to); }
    UNROLL for (int i = 0; i < 4; i++) {
        out[32 * i + T] = r[i];
        ORDERED("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;",
                "=r"(out[128 + 32 * i + T]) : "r"(r[i]));
    }
    __syncwarp();
    ((int4 *)job.arrays[3])[T] = ((int4 *)tiles.at[1])[T];
}

#define MMA(shape, types, sums, factors)                                                      \
    ORDERED("mma.sync.aligned." shape ".row.col." types " " sums ", " factors ", " sums ";", \
            FOUR(d) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define EACH_DEPTH(types, sums)                                          \
    if (job.numbers[0] == 8) MMA("m16n8k8", types, sums, "{%4, %5}, {%8}"); \
    else MMA("m16n8k16", types, sums, "{%4, %5, %6, %7}, {%8, %9}")

// Adds tile 0 times the first 8 columns of tile 1 to array 2, which is 16 by 8. The numbers are the
// depth and the types: f16, bf16, or f16 with sums of f16.
KERNEL(multiply) {
    __shared__ Tiles tiles;
    fetch(tiles, job);
    unsigned a[4] = {}, b[4] = {}, d[4] = {}, *sums = (unsigned *)job.arrays[2];
    LOAD(".x4", "%0, %1, %2, %3", a, &tiles.at[0][T % 16][T / 16 * 8]);
    LOAD(".x2.trans", "%0, %1", b, tiles.at[1][T % 16]);
    if (job.numbers[1] == 2) {
        d[0] = sums[T], d[1] = sums[32 + T];
        EACH_DEPTH("f16.f16.f16.f16", "{%0, %1}");
        sums[T] = d[0], sums[32 + T] = d[1];
        return;
    }
    UNROLL for (int i = 0; i < 4; i++) d[i] = sums[i / 2 * 64 + 2 * T + i % 2];
    if (job.numbers[1] == 0) { EACH_DEPTH("f32.f16.f16.f32", "{%0, %1, %2, %3}"); }
    else { EACH_DEPTH("f32.bf16.bf16.f32", "{%0, %1, %2, %3}"); }
    UNROLL for (int i = 0; i < 4; i++) sums[i / 2 * 64 + 2 * T + i % 2] = d[i];
}
