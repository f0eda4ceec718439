// Stores a matrix of 128 rows across three regions, and then loads it back. Each thread has a row.
namespace fw {

template <int N> DEVICE void probe_store(u32 to, const float *from, i64 stride) {
    u32 cells[N];
    UNROLL
    for (int i = 0; i < N; i++) cells[i] = __float_as_uint(from[i * stride]);
    start_store(to, cells);
}

template <int N> DEVICE void probe_load(u32 from, float *to, i64 stride) {
    float cells[N];
    load_cells(cells, from);
    UNROLL
    for (int i = 0; i < N; i++) to[i * stride] = cells[i];
}

template <typename Plan>
DEVICE void tmem_probe(const Plan &plan, const float *x, i64 x_row, i64 x_column, float *out,
                       i64 out_row, i64 out_column) {
    const Workshop shop(plan, 0, 0);
    x += threadIdx.x * x_row;
    out += threadIdx.x * out_row;
    UNROLL
    for (const Region &part : plan.part) {
        const u32 to = own_lanes(shop.base) + part.start;
        u32 i = 0;
        for (; i + 16 <= part.size; i += 16) probe_store<16>(to + i, x + i * x_column, x_column);
        for (; i < part.size; i++) probe_store<1>(to + i, x + i * x_column, x_column);
        x += part.size * x_column;
    }
    await_stores();
    UNROLL
    for (const Region &part : plan.part) {
        const u32 from = own_lanes(shop.base) + part.start;
        u32 i = 0;
        for (; i + 16 <= part.size; i += 16)
            probe_load<16>(from + i, out + i * out_column, out_column);
        for (; i < part.size; i++) probe_load<1>(from + i, out + i * out_column, out_column);
        out += part.size * out_column;
    }
    shop.close(128);
}

} // namespace fw
