/* Plants one fault after a pass, for each rule of the plan's verifier. The failure must name that
 * pass, whether the plan is verified after every pass or once. */
#include "passes/passes.h"
#include "runtime/api/program.h"
#include "tests/main.h"

#include <stdlib.h>
#include <string.h>

#define X "fusion f(x: f32[N]) {\n"
#define LARGE "\n}\ncall {\n size N = 100000\n}"
#define PLAIN X "y = neg(x)\nreturn y" LARGE
#define KEPT X "y = neg(segment_set(abs(x)))\nreturn y" LARGE
#define READ_FIRST X "y = slice(x, dim=0, step=2)\nupdate x = 0.0\nreturn y" LARGE
#define GATHER_FIRST \
    "fusion f(x: f32[N], i: i64[5]) {\ny = gather(x, i, dim=0)\nupdate x = 0.0\nreturn y" LARGE
#define OVERLAPPING                                                                            \
    "fusion f(x: f32[N], y: f32[N]) {\nupdate x = segment_set(y)\n}\ncall {\n size N = 1000\n" \
    " tensor x = view(m, offset=1)\n tensor y = view(m, offset=0)\n}"
#define CHAIN(between)                                                                      \
    "fusion f(x: f32[N], s: f32[N], i: i64[1]) {\ny = index_copy(x, i, 1, dim=0)\n" between \
    "update x = index_copy(y, i, 2, dim=0)" LARGE
#define COUNTER "fusion f(x: f32[N], c: f32[]) {\nupdate x = add(x, c)\nupdate c = add(c, 1)" LARGE
#define ROWS "fusion f(x: f32[N, 8]) {\nupdate x = flip(x, dims=[1])" LARGE
#define SHIFT X "update slice(x, dim=0, start=1) = slice(x, dim=0, stop=-1)" LARGE
#define TURN "fusion f(x: f32[300, 300]) {\nupdate x = flip(permute(x, dims=[1, 0]), dims=[0])\n}"

static Nests *nests_of(const Plan *plan, uint32_t kernel, Phase phase) {
    return &plan->kernels.items[kernel]->phases[phase];
}

static LoopNest *last_nest(const Plan *plan) {
    return nests_of(plan, plan->kernels.count - 1, PHASE_GRID)->items[0];
}

static void renumber_a_step(Plan *plan) { last_nest(plan)->steps.items[0]->id = 1; }

static void use_a_later_step(Plan *plan) {
    Step **steps = last_nest(plan)->steps.items;
    steps[0]->args[0] = steps[1];
}

static void drop_a_stored_step(Plan *plan) { last_nest(plan)->steps.count--; }
static void shorten_an_index(Plan *plan) {
    last_nest(plan)->stores.items[0].access.index.at[0] = NULL;
}

static void drop_a_temporary(Plan *plan) {
    plan->buffers.items[plan->buffers.count - 1]->kind = BUFFER_DROPPED;
}

static void swap_kernels(Plan *plan) {
    Kernel **kernels = plan->kernels.items, *first = kernels[0];
    kernels[0] = kernels[1];
    kernels[1] = first;
}

static void swap_middle_kernels(Plan *plan) {
    Kernel **kernels = plan->kernels.items + 1, *first = kernels[0];
    kernels[0] = kernels[1];
    kernels[1] = first;
}

static void merge_kernels(Plan *plan) {
    VEC_PUSH(plan->cx, *nests_of(plan, 0, PHASE_GRID), last_nest(plan));
    plan->kernels.count--;
}

static void fill_twice(Plan *plan) { append_kernel(plan, plan->kernels.items[0]); }
static void drop_last_kernel(Plan *plan) { plan->kernels.count--; }

/* The temporary is still filled first, but the update reads the input itself. */
static void read_past_the_temporary(Plan *plan) {
    *last_nest(plan)->steps.items[0] = *nests_of(plan, 0, PHASE_GRID)->items[0]->steps.items[0];
}

static void drop_the_semaphore(Plan *plan) {
    Nests *last = nests_of(plan, 0, PHASE_LAST);
    VEC_PUSH(plan->cx, *nests_of(plan, 0, PHASE_GRID), last->items[--last->count]);
}

static void forget_the_repair(Plan *plan) { last_nest(plan)->pending.repair = REPAIR_NONE; }
static void drop_the_barrier(Plan *plan) { last_nest(plan)->tile.wait = WAIT_NONE; }
static void narrow_the_barrier(Plan *plan) { last_nest(plan)->tile.wait = WAIT_BLOCK; }

static void read_across_tiles(Plan *plan) {
    const LoopNest *nest = last_nest(plan);
    FOR_EACH (step, nest->steps) {
        if (reads_old_value(*step)) (*step)->access->guard = nest->stores.items[0].access.guard;
    }
}

static void drop_the_schedule(Plan *plan) { last_nest(plan)->schedule.to_loops = NULL; }
static void leave_a_repair(Plan *plan) { last_nest(plan)->pending.repair = REPAIR_PAIR; }

#define TOO_LATE "may come too late to read the old value of "

static const struct {
    const char *text, *pass;
    void (*plant)(Plan *);
    const char *message;
    bool spoils_later_passes; /* so that only verifying after each pass finds it in time */
} faults[] = {
    {PLAIN, "segment", renumber_a_step, "a step whose id is not its position", true},
    {PLAIN, "tile", use_a_later_step, "a step ahead of its operand", true},
    {PLAIN, "chain_kernels", drop_a_stored_step, "stores a step that its nest lacks", false},
    {PLAIN, "pack_nests", shorten_an_index, "too short an index into 'y'", false},
    {KEPT, "join_reductions", drop_a_temporary, "touches the dropped buffer", false},
    {KEPT, "gather_operands", swap_kernels, "comes before the store of what it reads", false},
    {KEPT, "gather_reductions", merge_kernels, "comes before the store of what it reads", false},
    {KEPT, "cut_wide_nests", fill_twice, "kernel 2 races with another use", false},
    {KEPT, "tile", drop_last_kernel, "no kernel stores result 0", false},
    {READ_FIRST, "chain_kernels", drop_last_kernel, "no kernel stores update 0", false},
    {READ_FIRST, "join_reductions", swap_kernels, "kernel 1 " TOO_LATE "'x'", false},
    {READ_FIRST, "chain_kernels", merge_kernels, "kernel 0 " TOO_LATE "'x'", false},
    {GATHER_FIRST, "gather_operands", swap_kernels, TOO_LATE "'x'", false},
    {CHAIN(""), "gather_operands", swap_kernels, "is out of turn", false},
    {CHAIN("update s = segment_set(y)\n"), "gather_operands", swap_middle_kernels, "is out of turn",
     false},
    {OVERLAPPING, "cut_wide_nests", read_past_the_temporary, TOO_LATE "'y'", false},
    {COUNTER, "separate_scalars", drop_the_semaphore, TOO_LATE "'c'", false},
    {ROWS, "cut_wide_nests", forget_the_repair, TOO_LATE "'x'", false},
    {ROWS, "tile", drop_the_barrier, TOO_LATE "'x'", false},
    {TURN, "tile", narrow_the_barrier, TOO_LATE "'x'", false},
    {SHIFT, "tile", read_across_tiles, TOO_LATE "'x'", false},
    {PLAIN, "chain_kernels", drop_the_schedule, "a nest with no schedule", false},
    {PLAIN, "vectorize", leave_a_repair, "a repair that was never laid out", false},
};

static Context cx;
static int chosen;

static void tamper(Plan *plan, const char *pass) {
    if (strcmp(pass, faults[chosen].pass) == 0) faults[chosen].plant(plan);
}

static void make_plan(void *options) {
    const char *text = faults[chosen].text;
    plan_for_call(&cx, graph_parse(&cx, text, strlen(text), "f.fw"), options, NULL);
}

static void expect_blame(void) {
    fw_error error;
    Options options = {.plan.tamper = tamper};
    ck_assert_int_eq(context_protect(&cx, &error, make_plan, &options), FW_ERR_INTERNAL);
    ASSERT_CONTAINS(error.message, context_format(&cx, "after the pass %s, ", faults[chosen].pass));
    ASSERT_CONTAINS(error.message, faults[chosen].message);
}

START_TEST(a_planted_fault_names_its_pass) {
    chosen = _i;
    setenv("FUSEWIRE_VERIFY", "1", true);
    ck_assert_int_eq(context_protect(&cx, NULL, make_plan, &(Options){0}), FW_OK);
    expect_blame();
    unsetenv("FUSEWIRE_VERIFY");
    if (!faults[chosen].spoils_later_passes) expect_blame();
    context_release(&cx);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("verifier");
    tcase_add_loop_test(add_case(suite, "faults"), a_planted_fault_names_its_pass, 0,
                        COUNT_OF(faults));
    return suite;
}
