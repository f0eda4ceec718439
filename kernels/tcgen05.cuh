// Blackwell's tensor memory, and the products that sum into it. An address there is a lane times
// 2^16 plus a column.
//
// A kernel is given a `Plan` from the planner. That has the `allocation` in columns, the
// `shared_bytes` of its tiles, and an array of Regions or Products for each name that it declared.
namespace fw {

struct Region {
    u32 start, size; // in columns, or in the bytes of one stage in shared memory

    DEVICE u32 stage(int number) const {
        return shared_address(block_memory) + start + number * size;
    }
};

// A column, or a descriptor that counts from the start of a stage, for each step of 16 terms.
struct Factor {
    u64 first;
    int step, run, leap;

    DEVICE u64 at(int i) const { return first + i / run * leap + i % run * step; }
    DEVICE u64 in(u32 stage, int i) const { return at(i) + (stage & 0x3ffff) / 16; }
};

struct Product {
    u32 instruction;
    int steps;
    u32 sums; // their column
    Factor a, b;
};

// One whole warp runs each of these two. The address goes to `slot`, in shared memory.
DEVICE void allocate_columns(u32 slot, u32 columns) {
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;\n"
                 "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" ::"r"(slot),
                 "r"(columns)
                 : "memory");
}
DEVICE void free_columns(u32 address, u32 columns) {
    asm volatile("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, %1;" ::"r"(address),
                 "r"(columns)
                 : "memory");
}

// Around any barrier that hands tensor memory from one thread to another.
DEVICE void fence_before() { asm volatile("tcgen05.fence::before_thread_sync;" ::: "memory"); }
DEVICE void fence_after() { asm volatile("tcgen05.fence::after_thread_sync;" ::: "memory"); }

// A warp reaches 32 lanes, and each thread has one of them.
DEVICE u32 own_lanes(u32 address) { return address + (threadIdx.x / 32 % 4 * 32 << 16); }

// clang-format off
#define CELLS(c, x) c(x[0]), c(x[1]), c(x[2]), c(x[3]), c(x[4]), c(x[5]), c(x[6]), c(x[7]), \
                    c(x[8]), c(x[9]), c(x[10]), c(x[11]), c(x[12]), c(x[13]), c(x[14]), c(x[15])
#define CELL_LIST "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}"
// clang-format on

// These start to move a thread's cells in N columns, 16 at a time or else just one.
template <int N> DEVICE void start_load(float (&x)[N], u32 from) {
    static_assert(N == 1 || N % 16 == 0);
    if constexpr (N == 1)
        asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];"
                     : "=f"(x[0])
                     : "r"(from)
                     : "memory");
    UNROLL
    for (int i = 0; i + 16 <= N; i += 16)
        asm volatile("tcgen05.ld.sync.aligned.32x32b.x16.b32 " CELL_LIST ", [%16];"
                     : CELLS("=f", (x + i))
                     : "r"(from + i)
                     : "memory");
}

template <int N> DEVICE void start_store(u32 to, const u32 (&x)[N]) {
    static_assert(N == 1 || N % 16 == 0);
    if constexpr (N == 1)
        asm volatile("tcgen05.st.sync.aligned.32x32b.x1.b32 [%1], {%0};" ::"r"(x[0]), "r"(to)
                     : "memory");
    UNROLL
    for (int i = 0; i + 16 <= N; i += 16)
        asm volatile("tcgen05.st.sync.aligned.32x32b.x16.b32 [%16], " CELL_LIST
                     ";" ::CELLS("r", (x + i)),
                     "r"(to + i)
                     : "memory");
}

DEVICE void await_stores() { asm volatile("tcgen05.wait::st.sync.aligned;" ::: "memory"); }

template <int N> DEVICE void load_cells(float (&x)[N], u32 from) {
    start_load(x, from);
    asm volatile("tcgen05.wait::ld.sync.aligned;" ::: "memory");
    pin(x);
}

// One thread starts a whole product. `base` is the allocation, and `a` and `b` are stages. Unless
// it is to `add`, the sums start from zero.
DEVICE void start_product(const Product &product, u32 base, u32 a, u32 b, bool add) {
    UNROLL
    for (int i = 0; i < product.steps; i++)
        asm volatile("{ .reg .pred add; setp.ne.b32 add, %4, 0;\n"
                     "tcgen05.mma.cta_group::1.kind::f16 [%0], %1, %2, %3, add; }"
                     :
                     : "r"(base + product.sums), "l"(product.a.in(a, i)), "l"(product.b.in(b, i)),
                       "r"(product.instruction), "r"(int(add || i > 0))
                     : "memory");
}

// The same with the first operand in tensor memory.
DEVICE void start_product(const Product &product, u32 base, u32 b, bool add) {
    UNROLL
    for (int i = 0; i < product.steps; i++)
        asm volatile("{ .reg .pred add; setp.ne.b32 add, %4, 0;\n"
                     "tcgen05.mma.cta_group::1.kind::f16 [%0], [%1], %2, %3, add; }"
                     :
                     : "r"(base + product.sums), "r"(base + u32(product.a.at(i))),
                       "l"(product.b.in(b, i)), "r"(product.instruction), "r"(int(add || i > 0))
                     : "memory");
}

// The mbarrier gets one arrival when all this thread's products so far have ended.
DEVICE void arrive_after_products(u32 barrier) {
    asm volatile("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];"
                 :
                 : "r"(barrier)
                 : "memory");
}

// A block's columns and its mbarriers, which follow its tiles in shared memory.
struct Workshop {
    u32 barriers, allocation, base;

    DEVICE u32 barrier(int number) const { return barriers + 16 + 8 * number; }

    // The whole block calls this. The mbarriers from `crowded` on await a warpgroup, and the others
    // one arrival. Warp 0 owns the columns.
    template <typename Plan>
    DEVICE Workshop(const Plan &plan, int count, int crowded)
        : barriers(shared_address(block_memory) + plan.shared_bytes), allocation(plan.allocation) {
        if (threadIdx.x < 32) allocate_columns(barriers, allocation);
        if (threadIdx.x == 32) {
            UNROLL
            for (int i = 0; i < count; i++) mbarrier_init(barrier(i), i < crowded ? 1 : 128);
            publish_mbarriers();
        }
        fence_before();
        __syncthreads();
        fence_after();
        base = *(const u32 *)(block_memory + plan.shared_bytes);
    }

    // For the mbarrier's use number `use`, from 0.
    DEVICE void await(int number, int use) const {
        mbarrier_wait(barrier(number), use & 1);
        fence_after();
    }

    DEVICE void signal(int number) const {
        fence_before();
        mbarrier_arrive(barrier(number));
    }

    // The first `threads` of the block call this, when they have loaded all that they will.
    DEVICE void close(int threads) const {
        fence_before();
        barrier_sync(1, threads);
        fence_after();
        if (threadIdx.x < 32) free_columns(base, allocation);
    }
};

// Stores those of a row's sums that come before column `end`. The row is aligned to 16 bytes.
DEVICE void store_sums(float *row, bool exists, int end, u32 from, int columns) {
    ROLLED
    for (int first = 0; first < columns; first += 32) {
        float x[32];
        load_cells(x, from + first);
        if (!exists) continue;
        UNROLL
        for (int i = 0; i < 32; i += 4) {
            if (first + i + 4 <= end) {
                *(float4 *)(row + first + i) = {x[i], x[i + 1], x[i + 2], x[i + 3]};
                continue;
            }
            UNROLL
            for (int j = i; j < i + 3; j++)
                if (first + j < end) row[first + j] = x[j];
        }
    }
}

} // namespace fw
