// What the attention kernels share: the problem, and a softmax that takes the keys block by block.
//
// Tensor cores leave a warp with 16 rows. A lane has rows lane / 4 and that plus 8, its two
// "halves". Its element i is of half i / 2 % 2, in column i / 4 * 8 + lane % 4 * 2 + i % 2.
namespace fw {

enum Causal { NONE, TOP_LEFT, BOTTOM_RIGHT };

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

template <int N> DEVICE void clear(float (&x)[N]) {
    UNROLL
    for (int i = 0; i < N; i++) x[i] = 0;
}

// Raises a row's top score to `most`, if that is more. Gives what its earlier sums shrink by.
DEVICE float raise(float &top, float most, float scale) {
    const float rise = (most - top) * scale;
    top = rise > 0 ? most : top;
    return rise > 0 ? exp2_approx(-rise) : 1;
}

// What to take off a row's scores. After the scale that is free, but far from 0 its rounding would
// show in the weights, or overflow them.
struct Offset {
    float top, scaled;
    bool is_far;

    DEVICE Offset(float row_top, float scale)
        : top(row_top), scaled(row_top * scale), is_far(!(fabsf(scaled) < 1024)) {}
    DEVICE float before_scale() const { return is_far && top != -infinity() ? top : 0; }
    DEVICE float after_scale() const { return is_far ? 0 : scaled; }
};

// A row's weights are exp2(scale (score - top)). Its four lanes each sum their own.
struct Softmax {
    float top[2], sum[2];
    float shrink[2]; // of what was summed before the last block
    bool shrinks;    // in some row of the warp

    DEVICE Softmax() : top{-infinity(), -infinity()}, sum{0, 0} {}

    // Turns a block of scores into weights.
    template <int N> DEVICE void take(float (&x)[N], float scale) {
        float most[2];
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
        UNROLL
        for (int h = 0; h < 2; h++) shrink[h] = raise(top[h], most[h], scale);
        shrinks = __any_sync(ALL_LANES, shrink[0] != 1 || shrink[1] != 1);
        const Offset offset[] = {{top[0], scale}, {top[1], scale}};
        float rest[] = {offset[0].scaled, offset[1].scaled};
        if (__any_sync(ALL_LANES, offset[0].is_far || offset[1].is_far)) {
            UNROLL
            for (int i = 0; i < N; i++) x[i] -= offset[i / 2 % 2].before_scale();
            UNROLL
            for (int h = 0; h < 2; h++) rest[h] = offset[h].after_scale();
        }
        UNROLL
        for (int i = 0; i < N; i++) x[i] = exp2_approx(fmaf(x[i], scale, -rest[i / 2 % 2]));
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
    constexpr float LN_2 = 0.69314718f;
    return fmaf(top, scale * LN_2, __log2f(total) * LN_2);
}

// Two of a row's sums over its total. Rounded weights can lift a mean just past the largest f16.
template <Format F> DEVICE u32 round_means(float low, float high, float inverse) {
    const auto mean = [=](float sum) {
        const float x = sum * inverse;
        return F == F16 && fabsf(x) < infinity() ? fmaxf(-65504, fminf(x, 65504)) : x;
    };
    return round_pair<F>(mean(low), mean(high));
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
        u32 left = round_means<F>(out[i], out[i + 1], inverse);
        u32 right = round_means<F>(out[i + 4], out[i + 5], inverse);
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
