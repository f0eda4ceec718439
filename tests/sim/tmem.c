/* Tensor memory's allocations, and its loads and stores in every shape. */
#include "support/table.h"
#include "support/text.h"
#include "tests/sim/harness.h"

enum { THREADS = 128, COLUMNS = 512, MAX_MOVED = 128, UPPER_BAND = 16 };

#define ALLOCATE(count)                                                               \
    ".shared .b32 slot; setp.lt.u32 %p0, %r0, 32;"                                    \
    "@%p0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], " count ";" \
    "bar.sync 0; ld.shared.b32 %r1, [slot];"
#define FREE(count)                                                                    \
    "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;" \
    "@%p0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r1, " count ";"

/* A shape as a tile that repeats along the columns. Each bit of a thread's number, and then of a
 * register's, moves its cell by so many lanes or columns. */
typedef struct {
    const char *name;
    uint32_t registers, columns;
    uint32_t lane_steps[7], column_steps[7];
} Shape;

static const Shape shapes[] = {
    {"32x32b", 1, 1, {1, 2, 4, 8, 16}, {0}},
    {"16x64b", 1, 2, {8, 0, 1, 2, 4}, {0, 1}},
    {"16x128b", 2, 4, {0, 0, 1, 2, 4, 8}, {1, 2}},
    {"16x256b", 4, 8, {0, 0, 1, 2, 4, 0, 8}, {2, 4, 0, 0, 0, 1}},
    {"16x32bx2", 1, 1, {1, 2, 4, 8}, {0}},
};

typedef struct {
    const Shape *shape;
    uint32_t repeat, width; /* in cells, of a register */
    uint32_t lane;          /* within the warp's quarter */
    uint32_t split;         /* of 16x32bx2 */
} Move;

/* The cells as 32x32b shows them, what the shape loads from those, and the cells after it has
 * stored the complement of that. */
static struct {
    uint32_t before[THREADS][COLUMNS], loaded[THREADS][COLUMNS], after[THREADS][COLUMNS];
} data;

static void add_registers(Text *ptx, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) text_printf(ptx, "%sv%u", i ? ", " : "{", i);
    text_add(ptx, "}");
}

static void add_move(Text *ptx, const Move *move, bool loads) {
    uint32_t count = move->shape->registers * move->repeat;
    const char *packing = move->width == 1 ? "" : loads ? ".pack::16b" : ".unpack::16b";
    text_printf(ptx, "tcgen05.%s.sync.aligned.%s.x%u%s.b32 ", loads ? "ld" : "st",
                move->shape->name, move->repeat, packing);
    if (loads) add_registers(ptx, count), text_add(ptx, ", ");
    text_printf(ptx, "[%%r2 + %u]", move->lane << 16);
    if (move->split) text_printf(ptx, ", %u", move->split);
    if (!loads) text_add(ptx, ", "), add_registers(ptx, count);
    text_printf(ptx, "; tcgen05.wait::%s.sync.aligned;\n", loads ? "ld" : "st");
}

/* Runs `step` for each column, with its address in %r3 and that of its element in %d2. */
static void add_loop(Text *ptx, uint32_t columns, const char *step) {
    text_printf(ptx,
                "{ mov.u32 %%r4, 0; L: add.u32 %%r3, %%r2, %%r4; mad.wide.u32 %%d2, %%r4, 4, %%d1;"
                "%s add.u32 %%r4, %%r4, 1; setp.lt.u32 %%p1, %%r4, %u; @%%p1 bra L; }\n"
                "tcgen05.wait::ld.sync.aligned; tcgen05.wait::st.sync.aligned;\n",
                step, columns);
}

static fw_sim_module *load_move(const Move *move, uint32_t columns) {
    Context cx = {0};
    Text ptx = {.cx = &cx};
    text_add(&ptx, ALLOCATE("512") ".reg .b32 v<128>; mad.wide.u32 %d1, %r0, 2048, %d0;"
                                   "and.b32 %r2, %r0, 96; mad.lo.u32 %r2, %r2, 65536, %r1;");
    add_loop(&ptx, columns,
             "ld.global.b32 v0, [%d2]; tcgen05.st.sync.aligned.32x32b.x1.b32 [%r3], {v0};");
    add_move(&ptx, move, true);
    for (uint32_t i = 0; i < move->shape->registers * move->repeat; i++)
        text_printf(&ptx, "st.global.b32 [%%d1 + %zu], v%u; not.b32 v%u, v%u;\n",
                    sizeof data.before + i * sizeof(uint32_t), i, i, i);
    add_move(&ptx, move, false);
    add_loop(
        &ptx, columns,
        "tcgen05.ld.sync.aligned.32x32b.x1.b32 {v0}, [%r3]; st.global.b32 [%d2 + 524288], v0;");
    text_add(&ptx, FREE("512"));
    fw_sim_module *module = load_body(text_string(&ptx));
    context_release(&cx);
    return module;
}

static void check_register(const Move *move, uint32_t thread, uint32_t index) {
    const Shape *shape = move->shape;
    uint32_t bits = thread % 32 | index % shape->registers << 5;
    uint32_t lane = thread / 32 * 32 + move->lane,
             column = index / shape->registers * shape->columns;
    for (int bit = 0; bit < 7; bit++) {
        lane += (bits >> bit & 1) * shape->lane_steps[bit];
        column += (bits >> bit & 1) * shape->column_steps[bit];
    }
    column = column * move->width + thread % 32 / 16 * move->split;
    uint32_t mask = move->width == 1 ? UINT32_MAX : UINT16_MAX;
    for (uint32_t half = 0; half < move->width; half++, column++) {
        uint32_t old = data.before[lane][column];
        if ((data.loaded[thread][index] >> 16 * half ^ old) & mask ||
            (data.after[lane][column] ^ ~old) & mask)
            ck_abort_msg("%s.x%u: register %u of thread %u is not at lane %u, column %u",
                         shape->name, move->repeat, index, thread, lane, column);
        data.after[lane][column] = old;
    }
}

static void check_move(Move move) {
    uint32_t columns = move.split + move.shape->columns * move.repeat * move.width;
    if (columns < COLUMNS) columns++;
    for (uint32_t i = 0; i < THREADS * columns; i++)
        data.before[i % THREADS][i / THREADS] = (uint32_t)hash_word(i);
    fw_sim_module *module = load_move(&move, columns);
    simulate_cleanly(module, (Run){"k",
                                   1,
                                   THREADS,
                                   {{"data", &data, sizeof data, 0}},
                                   .options = {.no_race_detection = true}});
    fw_sim_module_destroy(module);
    for (uint32_t thread = 0; thread < THREADS; thread++)
        for (uint32_t i = 0; i < move.shape->registers * move.repeat; i++)
            check_register(&move, thread, i);
    ck_assert_msg(memcmp(data.before, data.after, sizeof data.after) == 0, "other cells changed");
}

START_TEST(every_shape_and_count_is_right) {
    const Shape *shape = &shapes[_i / 2];
    uint32_t width = 1 + _i % 2;
    for (uint32_t repeat = 1; repeat * shape->registers <= MAX_MOVED; repeat *= 2)
        check_move((Move){shape, repeat, width, shape != shapes && repeat & 0x55 ? UPPER_BAND : 0,
                          shape == &shapes[4] ? repeat * width + (repeat < 128 ? 3 : 0) : 0});
}
END_TEST

START_TEST(an_allocation_has_rubbish_in_a_place_that_the_seed_chooses) {
    fw_sim_module *module =
        load_body(ALLOCATE("64") "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r2}, [%r1];"
                                 "tcgen05.wait::ld.sync.aligned; mad.wide.u32 %d1, %r0, 8, %d0;"
                                 "st.global.v2.b32 [%d1], {%r1, %r2};" FREE("64"));
    uint32_t places = 0;
    for (uint64_t seed = 0; seed < 8; seed++) {
        uint32_t seen[32][2];
        fw_sim_report *report =
            simulate(module, (Run){"k", 1, 32, {BUFFER(seen, 0)}, .options = {.seed = seed}});
        ck_assert_uint_eq(report->finding_count, 1);
        ck_assert_int_eq(report->findings[0]->kind, FW_SIM_TMEM_UNWRITTEN_READ);
        fw_sim_report_destroy(report);
        ck_assert(seen[0][0] > 0 && seen[0][0] < COLUMNS && seen[0][0] % 64 == 0);
        ck_assert(seen[0][1] != 0 && seen[0][1] != seen[1][1]);
        places |= 1U << seen[0][0] / 64;
    }
    ck_assert_int_ge(__builtin_popcount(places), 3);
    fw_sim_module_destroy(module);
}
END_TEST

/* Each warp stores 8 times, and after each takes a ticket. Nothing makes one wait for another. */
START_TEST(shuffled_warps_interleave) {
    enum { TICKETS = 4 * 8, SEEDS = 8 };
    fw_sim_module *module = load_body(
        ALLOCATE("32") "and.b32 %r2, %r0, 96; mad.lo.u32 %r3, %r2, 65536, %r1; mov.u32 %r4, 0;"
                       "setp.eq.u32 %p2, %r0, %r2;"
                       "L: tcgen05.st.sync.aligned.32x32b.x1.b32 [%r3], {%r0};"
                       "tcgen05.wait::st.sync.aligned; @%p2 atom.global.add.u32 %r5, [%d0], 1;"
                       "mad.wide.u32 %d1, %r5, 4, %d0; @%p2 st.global.b32 [%d1 + 4], %r0;"
                       "add.u32 %r4, %r4, 1; setp.lt.u32 %p1, %r4, 8; @%p1 bra L;" FREE("32"));
    uint32_t logs[SEEDS][1 + TICKETS] = {0}, switches = 0;
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        simulate_cleanly(module, (Run){"k",
                                       1,
                                       THREADS,
                                       {BUFFER(logs[seed], 0)},
                                       .options = {.seed = seed, .warp_order = FW_SIM_SHUFFLED}});
        for (uint64_t other = 0; other < seed; other++)
            ck_assert(memcmp(logs[seed], logs[other], sizeof logs[seed]) != 0);
        for (int i = 1; i < TICKETS; i++) switches += logs[seed][i] != logs[seed][i + 1];
    }
    ck_assert_uint_gt(switches / SEEDS, 8); /* whole turns would make 3 for each seed */
    fw_sim_module_destroy(module);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tensor memory");
    TCase *tcase = add_case(suite, "tmem");
    tcase_add_loop_test(tcase, every_shape_and_count_is_right, 0, 2 * COUNT_OF(shapes));
    tcase_add_test(tcase, an_allocation_has_rubbish_in_a_place_that_the_seed_chooses);
    tcase_add_test(tcase, shuffled_warps_interleave);
    return suite;
}
