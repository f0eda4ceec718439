// Attention on sm_80 and later, with cp.async and mma.sync.
//
// The queries of all heads that share a key head are the rows of one matrix, so that its keys are
// read once. A block has ROW_WARPS groups of 16 rows, and for each KEY_WARPS warps that share out
// the keys. With few rows, a sequence's keys are also split between blocks, and a second kernel
// merges them in order. The splits follow from that sequence's own length, so its bits do too.
namespace fw {

// For each batch entry, head, query and split, `partials` has D sums, a top and a total.
struct Splitting {
    int most, least_keys; // splits of any sequence; keys in a split
    float *partials;      // null if `most` is 1

    DEVICE int count(int keys) const { return partials ? max(1, keys / least_keys) : 1; }
    template <int D> DEVICE float *at(i64 row, int split) const {
        return partials + (row * most + split) * (D + 2);
    }
};

// What brings sums under `own` to the scale of `top`.
DEVICE float merge_weight(float own, float top, float scale) {
    return own == top ? 1 : exp2_approx((own - top) * scale);
}

template <Format F, int D, int ROW_WARPS, int KEY_WARPS, int BLOCK, int STAGES, typename P>
struct Mma {
    static constexpr int THREADS = 32 * ROW_WARPS * KEY_WARPS, ROWS = 16 * ROW_WARPS;
    static constexpr int KEYS = BLOCK * KEY_WARPS, SLAB_BYTES = KEYS * 128; // in a stage
    static constexpr int MATRIX_BYTES = D / 64 * SLAB_BYTES;
    static_assert(ROW_WARPS == 1 || KEY_WARPS == 1);

    const P &problem;
    const int warp = uniform(threadIdx.x / 32);
    const int first_key = warp / ROW_WARPS * BLOCK; // of this warp, in a stage
    int batch, head[2], query[2];                   // by half
    Softmax softmax;
    u32 q[D / 4];
    float out[D / 2];

    static DEVICE u32 stage(int step) {
        return shared_address(block_memory) + u32(step) % STAGES * 2 * MATRIX_BYTES;
    }
    static DEVICE u32 place(u32 matrix, int row, int chunk) {
        return matrix + chunk / 8 * SLAB_BYTES + swizzled(row, chunk % 8);
    }

    // Rows from `end` on are zeros.
    DEVICE void fetch_rows(u32 matrix, const Rows<const u16> &from, int key_head, int key,
                           int end) const {
        constexpr int CHUNKS = D / 8, AT_ONCE = THREADS / CHUNKS;
        const int row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
        const u16 *source = from.at(batch, key_head, key + row) + 8 * chunk;
        UNROLL
        for (int i = 0; i < KEYS; i += AT_ONCE) {
            fetch(place(matrix, row + i, chunk), source + i * from.position, key + row + i < end);
        }
    }

    DEVICE void load_queries(const Rows<const u16> &from) {
        UNROLL
        for (int half = 0; half < 2; half++) {
            const u32 *row = (const u32 *)from.at(batch, head[half], query[half]) + lane() % 4;
            UNROLL
            for (int i = 0; i < D / 8; i++) {
                q[2 * i + half] = query[half] < problem.queries ? row[4 * i] : 0;
            }
        }
    }

    // `last` is by half, and counts from the stage's first key.
    DEVICE void take_stage(u32 keys, int last0, int last1) {
        float scores[BLOCK / 2];
        u32 b[4], weights[BLOCK / 4];
        clear(scores);
        UNROLL
        for (int i = 0; i < D / 16; i++) {
            UNROLL
            for (int key = 0; key < BLOCK; key += 16) {
                load_matrices(b, place(keys, first_key + key + lane() / 16 * 8 + lane() % 8,
                                       2 * i + lane() / 8 % 2));
                multiply_add<F>(scores + key / 2, q + 4 * i, b);
                multiply_add<F>(scores + key / 2 + 4, q + 4 * i, b + 2);
            }
        }
        if (__any_sync(ALL_LANES, min(last0, last1) < first_key + BLOCK - 1))
            hide_after(scores, last0 - first_key, last1 - first_key);
        softmax.take(scores, problem.scale);
        softmax.rescale(out);
        round_all<F>(weights, scores);
        UNROLL
        for (int key = 0; key < BLOCK; key += 16) {
            UNROLL
            for (int i = 0; i < D / 16; i++) {
                load_matrices<true>(b, place(keys + MATRIX_BYTES, first_key + key + lane() % 16,
                                             2 * i + lane() / 16));
                multiply_add<F>(out + 8 * i, weights + key / 4, b);
                multiply_add<F>(out + 8 * i + 4, weights + key / 4, b + 2);
            }
        }
    }

    DEVICE void take_keys(const Rows<const u16> &queries, const Rows<const u16> &k,
                          const Rows<const u16> &v, int key_head, int begin, int end, int shift) {
        const auto fetch_stage = [&](int step) {
            const int key = begin + step * KEYS;
            if (key < end) {
                fetch_rows(stage(step), k, key_head, key, end);
                fetch_rows(stage(step) + MATRIX_BYTES, v, key_head, key, end);
            }
            commit_fetches();
        };
        UNROLL
        for (int step = 0; step < STAGES - 1; step++) fetch_stage(step);
        load_queries(queries);
        clear(out);
        int last[2];
        UNROLL
        for (int half = 0; half < 2; half++) {
            last[half] = P::CAUSAL ? min(end - 1, query[half] + shift) : end - 1;
        }
        for (int step = 0, key = begin; key < end; step++, key += KEYS) {
            await_fetches<STAGES - 2>();
            __syncthreads();
            fetch_stage(step + STAGES - 1);
            take_stage(stage(step), last[0] - key, last[1] - key);
        }
    }

    // The first warp takes in the others, in order.
    DEVICE void merge_warps() {
        struct Sums {
            float out[D / 2][32], top[2][32], sum[2][32];
        };
        static_assert((KEY_WARPS - 1) * sizeof(Sums) <= 2 * STAGES * MATRIX_BYTES);
        Sums *const others = (Sums *)block_memory;
        __syncthreads();
        if (warp > 0) {
            Sums &own = others[warp - 1];
            UNROLL
            for (int i = 0; i < D / 2; i++) own.out[i][lane()] = out[i];
            UNROLL
            for (int half = 0; half < 2; half++) {
                own.top[half][lane()] = softmax.top[half];
                own.sum[half][lane()] = softmax.sum[half];
            }
        }
        __syncthreads();
        for (const Sums *other = others; warp == 0 && other < others + KEY_WARPS - 1; other++) {
            UNROLL
            for (int half = 0; half < 2; half++) {
                const float top = fmaxf(softmax.top[half], other->top[half][lane()]);
                const float ours = merge_weight(softmax.top[half], top, problem.scale);
                const float theirs = merge_weight(other->top[half][lane()], top, problem.scale);
                softmax.top[half] = top;
                softmax.sum[half] =
                    fmaf(softmax.sum[half], ours, other->sum[half][lane()] * theirs);
                UNROLL
                for (int i = 0; i < D / 2; i++) {
                    if (i / 2 % 2 == half)
                        out[i] = fmaf(out[i], ours, other->out[i][lane()] * theirs);
                }
            }
        }
    }

    DEVICE void store_partial(const Splitting &splitting, int split, int half) const {
        const float total = softmax.total(half);
        if (query[half] >= problem.queries) return;
        const i64 row = (i64(batch) * problem.heads + head[half]) * problem.queries + query[half];
        float2 *to = (float2 *)splitting.at<D>(row, split);
        UNROLL
        for (int i = 2 * half; i < D / 2; i += 4) {
            to[i / 4 * 4 + lane() % 4] = {out[i], out[i + 1]};
        }
        if (lane() % 4 == 0) to[D / 2] = {softmax.top[half], total};
    }

    // Blocks go by tile of rows, the last first, then by split, key head and batch entry.
    DEVICE void run(const Splitting &splitting, const Rows<const u16> &queries,
                    const Rows<const u16> &k, const Rows<const u16> &v) {
        const u32 group = problem.group, tiles = (group * problem.queries + ROWS - 1) / ROWS;
        const u32 first_row = (tiles - 1 - blockIdx.x % tiles) * ROWS;
        const u32 split = blockIdx.x / tiles % splitting.most;
        const u32 pair = blockIdx.x / tiles / splitting.most, key_heads = problem.heads / group;
        const int key_head = pair % key_heads;
        batch = pair / key_heads;
        UNROLL
        for (int half = 0; half < 2; half++) {
            const u32 row = first_row + warp % ROW_WARPS * 16 + 8 * half + lane() / 4;
            head[half] = key_head * group + row % group;
            query[half] = row / group;
        }
        const int length = problem.length(batch), keys = problem.seen(length, problem.queries);
        const u32 splits = splitting.count(keys), steps = u32(keys + KEYS - 1) / KEYS;
        if (split >= splits) return;
        const int share = (steps + splits - 1) / splits * KEYS;
        const int query_end = min(u32(problem.queries), (first_row + ROWS - 1) / group + 1);
        take_keys(queries, k, v, key_head, split * share,
                  min(int(split + 1) * share, problem.seen(length, query_end)),
                  problem.shift(length));
        if constexpr (KEY_WARPS > 1) merge_warps();
        if (warp >= ROW_WARPS) return;
        UNROLL
        for (int half = 0; half < 2; half++) {
            if (splitting.partials)
                store_partial(splitting, split, half);
            else
                store_half<F>(problem, softmax, out, half, batch, head[half], query[half]);
        }
    }
};

template <Format F, int D, int ROW_WARPS, int KEY_WARPS, int BLOCK, int STAGES, typename P>
DEVICE void attention_mma(const P &problem, const Splitting &splitting, const Rows<const u16> &q,
                          const Rows<const u16> &k, const Rows<const u16> &v) {
    Mma<F, D, ROW_WARPS, KEY_WARPS, BLOCK, STAGES, P>{problem}.run(splitting, q, k, v);
}

// A block of D / 2 threads has one row.
template <Format F, int D, typename P>
DEVICE void attention_merge(const P &problem, const Splitting &splitting) {
    const u32 query = blockIdx.x % problem.queries, pair = blockIdx.x / problem.queries;
    const int batch = pair / problem.heads, head = pair % problem.heads;
    const int splits = splitting.count(problem.seen(problem.length(batch), problem.queries));
    constexpr int AT_ONCE = 16; // so that their loads are in flight together
    float top = -infinity(), total = 0, left = 0, right = 0;
    for (int first = 0; first < splits; first += AT_ONCE) {
        float2 sums[AT_ONCE], own[AT_ONCE];
        const float earlier = top;
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const float2 *partial = (const float2 *)splitting.at<D>(blockIdx.x, first + i);
            sums[i] = first + i < splits ? partial[threadIdx.x] : float2{0, 0};
            own[i] = first + i < splits ? partial[D / 2] : float2{-infinity(), 0};
            top = fmaxf(top, own[i].x);
        }
        const float shrink = merge_weight(earlier, top, problem.scale);
        total *= shrink;
        left *= shrink;
        right *= shrink;
        UNROLL
        for (int i = 0; i < AT_ONCE; i++) {
            const float weight = merge_weight(own[i].x, top, problem.scale);
            total = fmaf(own[i].y, weight, total);
            left = fmaf(sums[i].x, weight, left);
            right = fmaf(sums[i].y, weight, right);
        }
    }
    const float inverse = __fdividef(1, total);
    ((u32 *)problem.out.at(batch, head, query))[threadIdx.x] =
        total == 0 ? 0 : round_means<F>(left, right, inverse);
    if (problem.lse.data && threadIdx.x == 0)
        *problem.lse.at(batch, head, query) = log_sum_exp(top, total, problem.scale);
}

} // namespace fw
