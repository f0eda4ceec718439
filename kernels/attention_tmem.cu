// Attention on sm_100a. A block has two tiles of 128 queries, so that one's softmax runs under the
// other's products. A thread has a whole row, so its softmax needs no other thread.
namespace fw {

template <Format F, int D, typename Plan, typename P> struct TmemRow {
    using Block = TwoProducts<2, Plan>;
    static constexpr int N = Block::BLOCK, CHUNK = 32;

    const Block &block;
    const P &problem;
    const Tile &tile;
    const int query = tile.query + threadIdx.x;
    float top = -infinity(), total = 0;

    DEVICE void hide(float (&scores)[N], int key) const {
        const int last = P::CAUSAL ? query + tile.shift - key : N;
        if (!__any_sync(ALL_LANES, key < 0 || last < N - 1)) return;
        UNROLL
        for (int i = 0; i < N; i++)
            if (i < -key || i > last) scores[i] = -infinity();
    }

    // As Softmax::take. Gives what the earlier sums shrink by.
    DEVICE float weigh(float (&x)[N]) {
        float most[] = {x[0], x[1], x[2], x[3]}, sum[] = {0, 0, 0, 0};
        UNROLL
        for (int i = 4; i < N; i++) most[i % 4] = fmaxf(most[i % 4], x[i]);
        const float shrink =
            raise(top, fmaxf(fmaxf(most[0], most[1]), fmaxf(most[2], most[3])), problem.scale);
        const Offset offset(top, problem.scale);
        if (__any_sync(ALL_LANES, offset.is_far)) {
            UNROLL
            for (int i = 0; i < N; i++) x[i] -= offset.before_scale();
        }
        UNROLL
        for (int i = 0; i < N; i++) {
            x[i] = exp2_approx(fmaf(x[i], problem.scale, -offset.after_scale()));
            sum[i % 4] += x[i];
        }
        total = fmaf(total, shrink, (sum[0] + sum[1]) + (sum[2] + sum[3]));
        return shrink;
    }

    DEVICE void rescale(float shrink) const {
        if (!__any_sync(ALL_LANES, shrink != 1)) return;
        UNROLL
        for (int first = 0; first < D; first += CHUNK) {
            float sums[CHUNK];
            u32 cells[CHUNK];
            load_cells(sums, block.own(block.plan.sums) + first);
            UNROLL
            for (int i = 0; i < CHUNK; i++) cells[i] = __float_as_uint(sums[i] * shrink);
            start_store(block.own(block.plan.sums) + first, cells);
        }
    }

    DEVICE void store() const {
        const float inverse = __fdividef(1, total);
        if (problem.lse.data && query >= 0)
            *problem.lse.at(tile.batch, tile.head, query) = log_sum_exp(top, total, problem.scale);
        uint4 *row = (uint4 *)problem.out.at(tile.batch, tile.head, query);
        ROLLED
        for (int first = 0; first < D; first += CHUNK) {
            float sums[CHUNK];
            u32 pairs[CHUNK / 2];
            load_cells(sums, block.own(block.plan.sums) + first);
            UNROLL
            for (int i = 0; i < CHUNK / 2; i++)
                pairs[i] = total == 0 ? 0 : round_means<F>(sums[2 * i], sums[2 * i + 1], inverse);
            UNROLL
            for (int i = 0; i < CHUNK / 2 && query >= 0; i += 4)
                row[first / 8 + i / 4] = {pairs[i], pairs[i + 1], pairs[i + 2], pairs[i + 3]};
        }
    }

    DEVICE void run() {
        for (int round = 0; round < block.rounds; round++) {
            float scores[N];
            u32 weights[N / 2];
            block.take_scores(scores, round);
            hide(scores, block.first_key(round));
            const float shrink = weigh(scores);
            round_all<F>(weights, scores);
            block.await_sums(round);
            if (round > 0) rescale(shrink);
            block.give_weights(weights);
        }
        block.await_sums(block.rounds);
        store();
        block.shop.close(Block::WORKERS);
    }
};

template <Format F, int D, typename P, typename Plan>
DEVICE void attention_tmem(const P &problem, const Plan &plan, const Tiling &tiling,
                           const TensorMap &q, const TensorMap &k, const TensorMap &v) {
    using Row = TmemRow<F, D, Plan, P>;
    const Tile tile = tiling.locate<Row::Block::WORKERS>(problem, blockIdx.x);
    const typename Row::Block block{plan, tile.key_end};
    if (block.warp < Row::Block::WORKERS / 32) {
        take_registers<232>();
        Row{block, problem, tile}.run();
    } else {
        give_up_registers<40>();
        block.serve(q, k, v, tile.batch, tile.head, tile.head / problem.group, tile.query);
    }
}

} // namespace fw
