// A block sums one tile of a matrix product in tensor memory, 64 terms to a stage. Warp 4 loads,
// warp 5 multiplies, and the first four store. TMA gives zeros past each edge.
namespace fw {

template <int STAGES, typename Plan>
DEVICE void tmem_matmul(const Plan &plan, int heads, int rows, int columns, int depth,
                        const Rows<float> &out, const TensorMap &a, const TensorMap &b) {
    enum { FULL = 0, EMPTY = STAGES, SUMMED = 2 * STAGES, BARRIERS };
    const Workshop shop(plan, BARRIERS, BARRIERS);
    const int warp = uniform(threadIdx.x / 32), width = plan.sums[0].size;
    const u32 down = (rows + 127) / 128, across = (columns + width - 1) / width;
    const int row = blockIdx.x % down * 128, column = blockIdx.x / down % across * width;
    const int head = blockIdx.x / down / across % heads, batch = blockIdx.x / down / across / heads;
    const int steps = (depth + 63) / 64;
    if (warp == 4 && elected()) {
        for (int step = 0; step < steps; step++) {
            const int stage = step % STAGES, slabs = width / 64;
            const u32 full = shop.barrier(FULL + stage);
            if (step >= STAGES) shop.await(EMPTY + stage, step / STAGES - 1);
            mbarrier_arrive_expecting(full, plan.a[0].size + plan.b[0].size);
            load_box(plan.a[0].stage(stage), a, batch, head, row, full, 64 * step);
            for (int slab = 0; slab < slabs; slab++)
                load_box(plan.b[0].stage(stage) + slab * (plan.b[0].size / slabs), b, batch, head,
                         64 * step, full, column + 64 * slab);
        }
    } else if (warp == 5 && elected()) {
        for (int step = 0; step < steps; step++) {
            const int stage = step % STAGES;
            shop.await(FULL + stage, step / STAGES);
            start_product(plan.multiply[0], shop.base, plan.a[0].stage(stage),
                          plan.b[0].stage(stage), step > 0);
            if (step + STAGES < steps) arrive_after_products(shop.barrier(EMPTY + stage));
        }
        arrive_after_products(shop.barrier(SUMMED));
    } else if (warp < 4) {
        const int own = row + threadIdx.x;
        shop.await(SUMMED, 0);
        store_sums(out.at(batch, head, own) + column, own < rows, columns - column,
                   own_lanes(shop.base) + plan.sums[0].start, width);
        shop.close(128);
    }
}

} // namespace fw
