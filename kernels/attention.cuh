// What the attention kernels share: the problem, and a softmax that takes the keys block by block.
//
// Tensor cores leave a warp with 16 rows. A lane has rows lane / 4 and that plus 8, its two
// "halves". Its element i is of half i / 2 % 2, in column i / 4 * 8 + lane % 4 * 2 + i % 2.
namespace fw {

enum Causal { NONE, TOP_LEFT, BOTTOM_RIGHT };

// A tensor over [batch, head, position, ...], by its strides.
template <typename T> struct Rows {
    T *data;
    i64 batch, head, position;

    DEVICE T *at(int b, int h, int p) const { return data + b * batch + h * head + p * position; }
};

// `Length` is void where all sequences have all the keys.
template <Causal C, typename Length> struct Problem {
    static constexpr bool CAUSAL = C != NONE;
    int heads, group, queries, keys; // `group` query heads share a key head
    float scale;                     // positive, and times log2(e)
    Rows<u16> out;
    Rows<float> lse; // its `data` may be null
    const Length *lengths;
    i64 lengths_stride;

    template <typename T> DEVICE int clamped(const T *all, int batch) const {
        return max(i64(0), min(i64(all[batch * lengths_stride]), i64(keys)));
    }
    DEVICE int clamped(const void *, int) const { return keys; }
    DEVICE int length(int batch) const { return clamped(lengths, batch); }

    // Under a causal mask, query i sees the keys up to i + shift.
    DEVICE int shift(int length) const { return C == BOTTOM_RIGHT ? length - queries : 0; }
    // How many keys the queries before `query_end` see.
    DEVICE int seen(int length, int query_end) const {
        return CAUSAL ? max(0, min(length, query_end + shift(length))) : length;
    }
};

// Hides the columns before `first`.
template <int N> DEVICE void hide_before(float (&scores)[N], int first) {
    first -= lane() % 4 * 2;
    UNROLL
    for (int i = 0; i < N; i++)
        if (i / 4 * 8 + i % 2 < first) scores[i] = -infinity();
}

// Hides the columns after `last0` in one half, and after `last1` in the other.
template <int N> DEVICE void hide_after(float (&scores)[N], int last0, int last1) {
    const int last[] = {last0 - lane() % 4 * 2, last1 - lane() % 4 * 2};
    UNROLL
    for (int i = 0; i < N; i++) {
        if (i / 4 * 8 + i % 2 > last[i / 2 % 2]) scores[i] = -infinity();
    }
}

// As the first operand of the second product.
template <Format F, int N> DEVICE void round_all(u32 (&pairs)[N / 2], const float (&x)[N]) {
    UNROLL
    for (int i = 0; i < N / 2; i++) pairs[i] = round_pair<F>(x[2 * i], x[2 * i + 1]);
}

template <int N> DEVICE void clear(float (&x)[N]) {
    UNROLL
    for (int i = 0; i < N; i++) x[i] = 0;
}

// A row's weights are exp2(scale (score - top)). Its four lanes each sum their own.
struct Softmax {
    float top[2], sum[2];
    float shrink[2]; // of what was summed before the last block
    bool shrinks;    // in some row of the warp

    DEVICE Softmax() : top{-infinity(), -infinity()}, sum{0, 0} {}

    // Turns a block of scores into weights.
    template <int N> DEVICE void take(float (&x)[N], float scale) {
        float most[2], offset[2];
        UNROLL
        for (int h = 0; h < 2; h++) {
            float even = x[2 * h], odd = x[2 * h + 1];
            UNROLL
            for (int i = 4 + 2 * h; i < N; i += 4) {
                even = fmaxf(even, x[i]);
                odd = fmaxf(odd, x[i + 1]);
            }
            most[h] = fmaxf(even, odd);
        }
        UNROLL
        for (int h = 0; h < 2; h++) {
            most[h] = fmaxf(most[h], __shfl_xor_sync(ALL_LANES, most[h], 1));
            most[h] = fmaxf(most[h], __shfl_xor_sync(ALL_LANES, most[h], 2));
        }
        bool grows[2], far[2];
        UNROLL
        for (int h = 0; h < 2; h++) {
            float rise = (most[h] - top[h]) * scale;
            grows[h] = rise > 0;
            shrink[h] = grows[h] ? exp2_approx(-rise) : 1;
            top[h] = grows[h] ? most[h] : top[h];
            offset[h] = top[h] * scale;
            far[h] = !(fabsf(offset[h]) < 1024);
        }
        shrinks = __any_sync(ALL_LANES, grows[0] || grows[1]);
        // Far from 0, the rounding of `offset` would show in the weights, or overflow them.
        if (__any_sync(ALL_LANES, far[0] || far[1])) {
            UNROLL
            for (int h = 0; h < 2; h++) {
                most[h] = far[h] && top[h] != -infinity() ? top[h] : 0;
                offset[h] = far[h] ? 0 : offset[h];
            }
            UNROLL
            for (int i = 0; i < N; i++) x[i] -= most[i / 2 % 2];
        }
        UNROLL
        for (int i = 0; i < N; i++) x[i] = exp2_approx(fmaf(x[i], scale, -offset[i / 2 % 2]));
        UNROLL
        for (int i = 0; i < N; i++) {
            float &own = sum[i / 2 % 2];
            own = i == 0 || i == 2 ? fmaf(own, shrink[i / 2], x[i]) : own + x[i];
        }
    }

    // Brings the products of earlier blocks to the scale of the last.
    template <int N> DEVICE void rescale(float (&out)[N]) const {
        if (!shrinks) return;
        UNROLL
        for (int i = 0; i < N; i++) out[i] *= shrink[i / 2 % 2];
    }

    DEVICE float total(int half) const {
        float pair = sum[half] + __shfl_xor_sync(ALL_LANES, sum[half], 1);
        return pair + __shfl_xor_sync(ALL_LANES, pair, 2);
    }
};

DEVICE float log_sum_exp(float top, float total, float scale) {
    return fmaf(top, scale, __log2f(total)) * 0.69314718f;
}

// Divides one half of `out` by its total and stores it. The whole warp calls this.
template <Format F, typename P, int N>
DEVICE void store_half(const P &problem, const Softmax &softmax, const float (&out)[N], int half,
                       int batch, int head, int query) {
    const float total = softmax.total(half), inverse = __fdividef(1, total);
    const bool exists = u32(query) < u32(problem.queries), odd = lane() & 1;
    if (problem.lse.data && exists && lane() % 4 == 0)
        *problem.lse.at(batch, head, query) = log_sum_exp(softmax.top[half], total, problem.scale);
    // Neighbours trade, so that the four lanes of a row fill a sector with each store.
    uint2 pieces[N / 8];
    UNROLL
    for (int i = 2 * half; i < N; i += 8) {
        u32 left = round_pair<F>(out[i] * inverse, out[i + 1] * inverse);
        u32 right = round_pair<F>(out[i + 4] * inverse, out[i + 5] * inverse);
        u32 traded = __shfl_xor_sync(ALL_LANES, odd ? left : right, 1);
        pieces[i / 8] = {odd ? traded : left, odd ? right : traded};
    }
    uint2 *row = (uint2 *)problem.out.at(batch, head, query) + odd * 2 + lane() % 4 / 2;
    UNROLL
    for (int i = 0; i < N / 8; i++) store_if(exists && total != 0, row + 4 * i, pieces[i]);
    if (!__any_sync(ALL_LANES, total == 0)) return;
    UNROLL
    for (int i = 0; i < N / 8; i++) store_if(exists && total == 0, row + 4 * i, {0, 0});
}

} // namespace fw
