// (q k^T) v, where the weights are the scores themselves, rounded.
namespace fw {

template <Format F, typename Plan>
DEVICE void tmem_chain(const Plan &plan, int heads, int queries, int keys, const Rows<float> &out,
                       const TensorMap &q, const TensorMap &k, const TensorMap &v) {
    using Block = TwoProducts<1, Plan>;
    const Block block{plan, keys};
    const u32 tiles = (queries + 127) / 128;
    const int query = blockIdx.x % tiles * 128;
    const int head = blockIdx.x / tiles % heads, batch = blockIdx.x / tiles / heads;
    if (block.warp >= 4) return block.serve(q, k, v, batch, head, head, query);
    for (int round = 0; round < block.rounds; round++) {
        float scores[Block::BLOCK];
        u32 weights[Block::BLOCK / 2];
        block.take_scores(scores, round);
        // An infinite query times a key that is not there would be NaN.
        if (const int first = -block.first_key(round); first > 0) {
            UNROLL
            for (int i = 0; i < Block::BLOCK; i++) scores[i] = i < first ? 0 : scores[i];
        }
        round_all<F>(weights, scores);
        block.await_sums(round);
        block.give_weights(weights);
    }
    block.await_sums(block.rounds);
    const int own = query + threadIdx.x, width = plan.sums[0].size;
    store_sums(out.at(batch, head, own), own < queries, width, block.own(plan.sums), width);
    block.shop.close(Block::WORKERS);
}

} // namespace fw
