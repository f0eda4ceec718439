// Copies between array 0 and shared memory, whose image is in array 1. The numbers are the rank,
// the offset in shared memory, the bytes of a load, and the coordinates. A rank of 0 is a plain
// bulk copy, and a rank of 6 is rank 2 with its map in array 2.
enum { IMAGE_WORDS = 2048 };

#define AT(axis) "r"(job.numbers[3 + axis])
#define OPERANDS                                                                             \
    "r"(in_shared(dynamic) + job.numbers[1]), "l"(map), "r"(in_shared(&bar)), AT(0), AT(1), AT(2), \
        AT(3), AT(4), "l"(policy)
#define FOR_RANK(copy)                           \
    if (rank == 1) copy("1d", "%3");             \
    if (rank == 2) copy("2d", "%3, %4");         \
    if (rank == 3) copy("3d", "%3, %4, %5");     \
    if (rank == 4) copy("4d", "%3, %4, %5, %6"); \
    if (rank == 5) copy("5d", "%3, %4, %5, %6, %7")
#define LOAD(shape, at)                                                              \
    ORDERED("cp.async.bulk.prefetch.tensor." shape ".L2.global.tile [%1, {" at "}];" \
            "cp.async.bulk.tensor." shape ".shared::cluster.global.tile"             \
            ".mbarrier::complete_tx::bytes.L2::cache_hint"                           \
            " [%0], [%1, {" at "}], [%2], %8;",                                      \
            : OPERANDS)
#define STORE(shape, at)                                                                  \
    ORDERED("cp.async.bulk.tensor." shape ".global.shared::cta.bulk_group.L2::cache_hint" \
            " [%1, {" at "}], [%0], %8;",                                                 \
            : OPERANDS)

template <bool Loads> DEVICE void copy(const Job &job) {
    __shared__ Word bar;
    int *image = (int *)job.arrays[1], rank = job.numbers[0];
    const void *map = &job.maps[0];
    Word policy;
    RUN("griddepcontrol.wait;");
    ORDERED("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;", "=l"(policy) :);
    if (rank == 6) {
        map = job.arrays[2], rank = 2;
        ORDERED("fence.proxy.tensormap::generic.acquire.sys [%0], 128;", : "l"(map));
    }
    if (rank == 0) map = job.arrays[0];
    for (int i = T; i < IMAGE_WORDS; i += 32)
        ORDERED("ld.global.L2::cache_hint.b32 %0, [%1], %2;",
                "=r"(((int *)dynamic)[i]) : "l"(image + i), "l"(policy));
    if (T == 0) init(in_shared(&bar), 1);
    RUN("fence.proxy.async;");
    __syncthreads();
    if (elect()) {
        if (Loads) {
            expect(in_shared(&bar), job.numbers[2]);
            FOR_RANK(LOAD);
            if (rank == 0)
                ORDERED("cp.async.bulk.prefetch.L2.global [%1], %9;"
                        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
                        " [%0], [%1], %9, [%2];",
                        : OPERANDS, "r"(job.numbers[2]));
        } else {
            FOR_RANK(STORE);
            if (rank == 0)
                ORDERED("cp.async.bulk.global.shared::cta.bulk_group [%1], [%0], %9;", : OPERANDS,
                        "r"(job.numbers[2]));
            RUN("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;");
        }
    }
    RUN("griddepcontrol.launch_dependents;");
    if (!Loads) return;
    wait(in_shared(&bar), 0);
    for (int i = T; i < IMAGE_WORDS; i += 32) image[i] = ((int *)dynamic)[i];
}

KERNEL(load_box) { copy<true>(job); }
KERNEL(store_box) { copy<false>(job); }
