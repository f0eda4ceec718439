// Attention on sm_90a. A block stays on its multiprocessor and works through tiles of queries.
//
// One thread, the producer, picks the tiles and has TMA load them. Each consumer is a warpgroup
// with 64 of a tile's queries. In one step it starts the scores of a block of keys and the product
// of the block before with its values, and does the softmax under that product. Consumers take
// turns to start, so that the tensor cores work for one while the others do their softmax. The
// steps run on from one tile into the next.
namespace fw {

template <int STAGES> struct Ring {
    int stage = 0;
    u32 parity = 0;

    DEVICE void advance() {
        if (++stage < STAGES) return;
        stage = 0;
        parity ^= 1;
    }
};

template <Format F, int D, int CONSUMERS, int BLOCK, int STAGES, typename P> struct Hopper {
    static constexpr int ROWS = 64 * CONSUMERS, WARPS = 4 * CONSUMERS;
    static constexpr bool Q_IN_REGISTERS = CONSUMERS == 2 && D <= 128; // where there is room
    // Under the first product, unless that would hold up the second for longer.
    static constexpr bool RESCALE_LATE = D <= 128;
    static constexpr int Q_BYTES = ROWS * D * 2, STAGE_BYTES = BLOCK * D * 2;
    // Shared memory: a ring of keys, a ring of values and the queries, then for each of those
    // buffers an mbarrier that says "full" and one that says "empty", then the tile.
    enum { KEYS = 0, VALUES = STAGES, QUERIES = 2 * STAGES, BUFFERS };
    static constexpr int BARRIERS = Q_BYTES + 2 * STAGES * STAGE_BYTES;

    static DEVICE u32 buffer(int number) {
        return shared_address(block_memory) + number * STAGE_BYTES;
    }
    static DEVICE u32 full(int number) { return buffer(0) + BARRIERS + 16 * number; }
    static DEVICE u32 empty(int number) { return full(number) + 8; }
    static DEVICE Tile &posted() { return *(Tile *)(block_memory + BARRIERS + 16 * BUFFERS); }

    struct Producer {
        const P &problem;
        const Tiling &tiling;
        u32 *taken; // counts the tiles that blocks have asked for, and is zero between launches
        const TensorMap &q, &k, &v;

        DEVICE void load(int number, u32 parity, const TensorMap &map, int batch, int head,
                         int key) const {
            mbarrier_wait(empty(number), parity ^ 1);
            mbarrier_arrive_expecting(full(number), STAGE_BYTES);
            load_box(buffer(number), map, batch, head, key, full(number));
        }

        DEVICE void post(const Tile &tile, u32 parity) const {
            mbarrier_wait(empty(QUERIES), parity ^ 1);
            posted() = tile;
            if (tile.key_end < 0) return mbarrier_arrive(full(QUERIES));
            mbarrier_arrive_expecting(full(QUERIES), Q_BYTES);
            load_box(buffer(QUERIES), q, tile.batch, tile.head, tile.query, full(QUERIES));
        }

        DEVICE void run() const {
            Ring<STAGES> ring;
            u32 parity = 0;
            for (int number = blockIdx.x; number < tiling.tiles; parity ^= 1) {
                const Tile tile = tiling.locate<ROWS>(problem, number);
                const int head = u32(tile.head) / problem.group;
                int key = tile.key_end - BLOCK;
                if (Q_IN_REGISTERS) post(tile, parity);
                load(KEYS + ring.stage, ring.parity, k, tile.batch, head, key);
                if (!Q_IN_REGISTERS) post(tile, parity);
                ROLLED
                for (; key > 0; key -= BLOCK) {
                    const Ring<STAGES> last = ring;
                    ring.advance();
                    load(KEYS + ring.stage, ring.parity, k, tile.batch, head, key - BLOCK);
                    load(VALUES + last.stage, last.parity, v, tile.batch, head, key);
                }
                // Each tile asks for one more, so the count comes round to zero with the last.
                number = gridDim.x + atomicInc(taken, tiling.tiles - 1);
                load(VALUES + ring.stage, ring.parity, v, tile.batch, head, key);
                ring.advance();
            }
            post({0, 0, 0, -1}, parity); // tells the consumers to stop
        }
    };

    struct Consumer {
        const P &problem;
        const int warp; // among the consumers'
        Ring<STAGES> keys, values;
        u32 tile_parity = 0;
        Tile tile; // from this warp's first row, whose last key is `shift`
        int key;   // the first of the block in hand
        Softmax softmax;
        u32 q[D / 4], weights[BLOCK / 4];
        float scores[BLOCK / 2], out[D / 2];

        static DEVICE void release(int number) {
            if (lane() == 0) mbarrier_arrive(empty(number));
        }

        DEVICE void await_turn() const { barrier_sync(1 + warp / 4, 256); }
        DEVICE void pass_turn() const { barrier_arrive(1 + (warp / 4 + 1) % CONSUMERS, 256); }

        DEVICE bool next_tile() {
            mbarrier_wait(full(QUERIES), tile_parity);
            tile_parity ^= 1;
            tile = posted();
            tile.query += 16 * warp;
            tile.shift = uniform(tile.query + tile.shift);
            tile.key_end = uniform(tile.key_end);
            key = tile.key_end - BLOCK;
            if (tile.key_end < 0) return false;
            if constexpr (Q_IN_REGISTERS) {
                UNROLL
                for (int i = 0; i < D / 16; i++) {
                    load_matrices(q + 4 * i,
                                  buffer(QUERIES) + i / 4 * Slabs<ROWS>::BYTES +
                                      swizzled(16 * warp + lane() % 16, i % 4 * 2 + lane() / 16));
                }
                proxy_fence();
            }
            __syncwarp();
            if (Q_IN_REGISTERS) release(QUERIES);
            return true;
        }

        template <bool ADD> DEVICE void start_scores_from(int column) {
            const u64 b = Slabs<BLOCK>(buffer(KEYS + keys.stage)).columns(column);
            if constexpr (Q_IN_REGISTERS)
                start_product<F, BLOCK, ADD, false>(scores, q + column / 4, b);
            else
                start_product<F, BLOCK, ADD>(
                    scores, Slabs<ROWS>(buffer(QUERIES) + warp / 4 * 64 * 128).columns(column), b);
        }

        DEVICE void start_scores() {
            mbarrier_wait(full(KEYS + keys.stage), keys.parity);
            await_turn();
            pin(scores);
            begin_products();
            start_scores_from<false>(0);
            UNROLL
            for (int column = 16; column < D; column += 16) start_scores_from<true>(column);
            commit_products();
        }

        // `sums` has just taken the block.
        DEVICE void start_values(const Softmax &sums) {
            constexpr int WIDTH = D < 128 ? D : 128;
            const Slabs<BLOCK> v(buffer(VALUES + values.stage));
            if (RESCALE_LATE) sums.rescale(out);
            mbarrier_wait(full(VALUES + values.stage), values.parity);
            pin(out);
            pin(weights);
            begin_products();
            UNROLL
            for (int row = 0; row < BLOCK; row += 16) {
                UNROLL
                for (int column = 0; column < D; column += WIDTH) {
                    start_product<F, WIDTH, true, true>(out + column / 2, weights + row / 4,
                                                        v.rows(row, column));
                }
            }
            commit_products();
        }

        template <int PENDING> DEVICE void finish_scores() {
            await_products<PENDING>();
            pin(scores);
            release(KEYS + keys.stage);
            keys.advance();
            if (!Q_IN_REGISTERS && key <= 0) release(QUERIES);
            if (key < 0) hide_before(scores, -key);
            if (P::CAUSAL && key + BLOCK - 1 > tile.shift) {
                const int last = tile.shift + lane() / 4 - key;
                hide_after(scores, last, last + 8);
            }
            softmax.take(scores, problem.scale);
            pin(scores);
        }

        DEVICE void finish_values() {
            await_products<0>();
            pin(out);
            pin(weights);
            release(VALUES + values.stage);
            values.advance();
        }

        DEVICE void step(const Softmax &sums) {
            start_scores();
            start_values(sums);
            pass_turn();
            finish_scores<1>();
            finish_values();
            round_all<F>(weights, scores);
        }

        DEVICE void store(const Tile &done, const Softmax &sums) const {
            UNROLL
            for (int half = 0; half < 2; half++) {
                store_half<F>(problem, sums, out, half, done.batch, done.head,
                              done.query + lane() / 4 + 8 * half);
            }
        }

        DEVICE void run() {
            if (warp / 4 == CONSUMERS - 1) pass_turn();
            next_tile();
            start_scores();
            pass_turn();
            finish_scores<0>();
            round_all<F>(weights, scores);
            for (;;) {
                clear(out);
                while (key > 0) {
                    key -= BLOCK;
                    step(softmax);
                    if (!RESCALE_LATE) softmax.rescale(out);
                }
                const Tile done = tile;
                const Softmax sums = softmax;
                softmax = Softmax();
                if (!next_tile()) {
                    start_values(sums);
                    finish_values();
                    store(done, sums);
                    break;
                }
                step(sums);
                store(done, sums);
            }
            if (warp < 4) await_turn(); // the one that nobody takes
        }
    };
};

template <Format F, int D, int CONSUMERS, int BLOCK, int STAGES, typename P>
DEVICE void attention_hopper(const P &problem, const Tiling &tiling, u32 *taken, const TensorMap &q,
                             const TensorMap &k, const TensorMap &v) {
    using Block = Hopper<F, D, CONSUMERS, BLOCK, STAGES, P>;
    const int warp = uniform(threadIdx.x / 32);
    if (threadIdx.x == 0) {
        prefetch_map(q);
        prefetch_map(k);
        prefetch_map(v);
        UNROLL
        for (int i = 0; i < Block::BUFFERS; i++) {
            mbarrier_init(Block::full(i), 1);
            mbarrier_init(Block::empty(i), Block::WARPS);
        }
        publish_mbarriers();
    }
    __syncthreads();
    if (warp < 4) {
        give_up_registers<CONSUMERS == 2 ? 24 : 32>();
        if (warp == 0 && elected()) typename Block::Producer{problem, tiling, taken, q, k, v}.run();
    } else {
        take_registers<CONSUMERS == 2 ? 240 : 160>();
        typename Block::Consumer{problem, warp - 4}.run();
    }
}

} // namespace fw
