// Scores from queries and keys, weights from those, and sums from weights and values: all three in
// tensor memory. A block has TILES tiles of 128 queries, and goes through the keys from the last,
// 128 to a round.
//
// Each tile has a warpgroup of workers, with a row to each thread, that turns scores into weights.
// Of the warps after them, the first loads and the second multiplies. A worker takes all its scores
// into registers at once, so the tiles can take turns in one region for them. The rule in
// kernels/blackwell.c tells the planner of each wait here.
namespace fw {

template <int TILES, typename Plan> struct TwoProducts {
    static constexpr int BLOCK = 128, STAGES = 2, WORKERS = 128 * TILES;
    enum { // mbarriers
        QUERIES = 0,
        KEYS = 1, // for each stage "full", and then for each "empty"
        VALUES = KEYS + 2 * STAGES,
        SCORED = VALUES + 2 * STAGES, // these four are for each tile
        SUMMED = SCORED + TILES,
        LOADED = SUMMED + TILES,
        WEIGHED = LOADED + TILES,
        BARRIERS = WEIGHED + TILES
    };

    const Plan &plan;
    const int key_end, rounds = max(1, (key_end + BLOCK - 1) / BLOCK);
    const int warp = uniform(threadIdx.x / 32);
    const Workshop shop{plan, BARRIERS, LOADED};

    DEVICE int first_key(int round) const { return key_end - (round + 1) * BLOCK; }

    // The loader

    DEVICE void fill(int ring, const Region &region, const TensorMap &map, int batch, int head,
                     int round) const {
        const int stage = round % STAGES;
        if (round >= STAGES) shop.await(ring + STAGES + stage, round / STAGES - 1);
        mbarrier_arrive_expecting(shop.barrier(ring + stage), region.size);
        load_box(region.stage(stage), map, batch, head, first_key(round),
                 shop.barrier(ring + stage));
    }

    DEVICE void load(const TensorMap &q, const TensorMap &k, const TensorMap &v, int batch,
                     int head, int key_head, int query) const {
        mbarrier_arrive_expecting(shop.barrier(QUERIES), TILES * plan.q[0].size);
        UNROLL
        for (int tile = 0; tile < TILES; tile++)
            load_box(plan.q[0].stage(tile), q, batch, head, query + 128 * tile,
                     shop.barrier(QUERIES));
        for (int round = 0; round <= rounds; round++) {
            if (round < rounds) fill(KEYS, plan.k[0], k, batch, key_head, round);
            if (round > 0) fill(VALUES, plan.v[0], v, batch, key_head, round - 1);
        }
    }

    // The multiplier

    DEVICE void free_stage(int ring, int tile, int round) const {
        if (tile == TILES - 1 && round + STAGES < rounds)
            arrive_after_products(shop.barrier(ring + STAGES + round % STAGES));
    }

    DEVICE void score(int tile, int round) const {
        if (tile == 0) shop.await(KEYS + round % STAGES, round / STAGES);
        if (tile > 0) shop.await(LOADED + tile - 1, round);
        if (tile == 0 && round > 0) shop.await(LOADED + TILES - 1, round - 1);
        start_product(plan.score[tile], shop.base, plan.q[0].stage(tile),
                      plan.k[0].stage(round % STAGES), false);
        free_stage(KEYS, tile, round);
        arrive_after_products(shop.barrier(SCORED + tile));
    }

    DEVICE void sum(int tile, int round) const {
        if (tile == 0) shop.await(VALUES + round % STAGES, round / STAGES);
        shop.await(WEIGHED + tile, round);
        start_product(plan.sum[tile], shop.base, plan.v[0].stage(round % STAGES), round > 0);
        free_stage(VALUES, tile, round);
        arrive_after_products(shop.barrier(SUMMED + tile));
    }

    DEVICE void multiply() const {
        shop.await(QUERIES, 0);
        for (int round = 0; round <= rounds; round++) {
            UNROLL
            for (int tile = 0; tile < TILES; tile++) {
                if (round < rounds) score(tile, round);
                if (round > 0) sum(tile, round - 1);
            }
        }
    }

    // What the warps after the workers do.
    DEVICE void serve(const TensorMap &q, const TensorMap &k, const TensorMap &v, int batch,
                      int head, int key_head, int query) const {
        if (warp == WORKERS / 32 && elected()) load(q, k, v, batch, head, key_head, query);
        if (warp == WORKERS / 32 + 1 && elected()) multiply();
    }

    // A worker

    DEVICE u32 own(const Region (&regions)[TILES]) const {
        return own_lanes(shop.base) + (warp < 4 ? regions[0].start : regions[TILES - 1].start);
    }

    DEVICE void take_scores(float (&scores)[BLOCK], int round) const {
        shop.await(SCORED + warp / 4, round);
        load_cells(scores, own(plan.scores));
        shop.signal(LOADED + warp / 4);
    }

    // After this the sums hold so many rounds, and the columns of the weights are free.
    DEVICE void await_sums(int count) const {
        if (count > 0) shop.await(SUMMED + warp / 4, count - 1);
    }

    DEVICE void give_weights(const u32 (&weights)[BLOCK / 2]) const {
        start_store(own(plan.weights), weights);
        await_stores();
        shop.signal(WEIGHED + warp / 4);
    }
};

} // namespace fw
