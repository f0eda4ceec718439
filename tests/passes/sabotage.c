/* Takes one piece of synchronisation out of each repair's and each reduction's kernels. The
 * simulator must object, and must not while the piece is there. */
#include "runtime/compile/flatten.h"
#include "runtime/cuda/device.h"
#include "runtime/exec/launch.h"
#include "tests/main.h"
#include "tools/judge/trial.h"

#include <string.h>

typedef enum {
    NO_BARRIER,
    NO_GRID_BARRIER,
    NO_COUNTING, /* each block takes itself for the last */
    NO_FIRST_KERNEL,
    NO_AWAIT,
    NO_RECEIVE
} Cut;

#define ROTATE                                                                               \
    "fusion f(x: f32[64, 256]) {\nupdate x = cat(slice(x, dim=1, start=3), slice(x, dim=1, " \
    "stop=3), dim=1)\n}"
#define COUNTER "fusion f(x: f32[9000], c: f32[]) {\nupdate x = add(x, c)\nupdate c = add(c, 1)\n}"
#define SHIFT "fusion f(x: f32[9000]) {\nupdate x = pad(x, pad_widths=[1, -1])\n}"
#define CENTRE "fusion f(x: f32[20000]) {\nupdate x = sub(x, mean(x))\n}"

static const struct {
    const char *text;
    Repair repair;
    Cut cut;
    const char *finding;
} cases[] = {
    {ROTATE, REPAIR_BARRIER, NO_BARRIER, "race"},
    {"fusion f(x: f32[64, 32]) {\n"
     "update x = mul(flip(x, dims=[1]), sum(x, dims=[1], keepdim=true))\n}",
     REPAIR_BARRIER, NO_BARRIER, "race"},
    {"fusion f(x: f32[100, 100]) {\nupdate x = permute(x, dims=[1, 0])\n}", REPAIR_PAIR, NO_BARRIER,
     "race"},
    {COUNTER, REPAIR_SEMAPHORE, NO_BARRIER, "race"},
    {COUNTER, REPAIR_SEMAPHORE, NO_COUNTING, "race"},
    {SHIFT, REPAIR_HALO, NO_BARRIER, "race"},
    {SHIFT, REPAIR_HALO, NO_FIRST_KERNEL, "unwritten-read"},
    {SHIFT, REPAIR_GRID_SYNC, NO_GRID_BARRIER, "race"},
    {SHIFT, REPAIR_SPLIT, NO_FIRST_KERNEL, "unwritten-read"},
    /* The rest have no repair. */
    {"fusion f(x: f32[2, 4096]) {\nupdate x = div(x, sum(x, dims=[1], keepdim=true))\n}",
     REPAIR_NONE, NO_BARRIER, "race"},
    {"fusion f(x: f32[2, 4096]) {\nupdate x = cumsum(x, dim=1)\n}", REPAIR_NONE, NO_BARRIER,
     "race"},
    {"fusion f(x: f32[70000]) {\nupdate x = cumsum(x, dim=0)\n}", REPAIR_NONE, NO_FIRST_KERNEL,
     "unwritten-read"},
    {CENTRE, REPAIR_NONE, NO_AWAIT, "race"},
    {CENTRE, REPAIR_NONE, NO_RECEIVE, "unwritten-read"},
    {"fusion f(x: f32[50000], s: f32[]) {\nupdate s = sum(x)\n}", REPAIR_NONE, NO_COUNTING,
     "unwritten-read"},
    {"fusion f(x: f32[300, 100]) {\nupdate x = sub(x, sum(x, dims=[0]))\n}", REPAIR_NONE,
     NO_GRID_BARRIER, "race"},
};

static void cut_region(KirRegion *region, Cut cut) {
    uint32_t kept = 0;
    FOR_EACH (entry, region->insts) {
        KirInst *inst = *entry;
        if (inst->body) cut_region(inst->body, cut);
        if (inst->op == KIR_GRID_BARRIER && cut == NO_GRID_BARRIER)
            *inst = (KirInst){KIR_BARRIER, .lanes = 1};
        if (inst->op == KIR_ARRIVE && cut == NO_COUNTING)
            *inst = (KirInst){KIR_CONSTANT, DTYPE_BOOL, 1, .constant.i = 1};
        KirOp lost = cut == NO_BARRIER ? KIR_BARRIER : cut == NO_AWAIT ? KIR_AWAIT : KIR_RECEIVE;
        if (inst->op != lost || (cut != NO_BARRIER && cut < NO_AWAIT))
            region->insts.items[kept++] = inst;
    }
    region->insts.count = kept;
}

typedef struct {
    Context cx;
    int number;
    bool cuts;
    void *code;
} Attempt;

static void simulate(void *argument) {
    Attempt *attempt = argument;
    Context *cx = &attempt->cx;
    const char *text = cases[attempt->number].text;
    Repair repair = cases[attempt->number].repair;
    Cut cut = cases[attempt->number].cut;
    const Trial *trial = trial_create(cx, graph_parse(cx, text, strlen(text), "f.fw"));
    Remedy remedy = cut == NO_GRID_BARRIER ? REMEDY_COOPERATIVE : REMEDY_SPLIT;
    Options options = {FW_BACKEND_SIM, .plan = {.forced = repair, .remedy = remedy}};
    const Plan *plan = plan_for_call(cx, trial->graph, &options, NULL);
    REQUIRE(cx, plan->verdicts[plan->graph->updates.count - 1].repair == repair);
    FOR_EACH (kernel, plan->module.kernels) {
        if (attempt->cuts) cut_region((*kernel)->body, cut);
    }
    fail_unless_ok(cx,
                   sim_backend.compile(&plan->module, &plan->target, &attempt->code, cx->error));

    View *views = NEW_ARRAY(cx, View, trial->graph->inputs.count);
    for (uint32_t i = 0; i < trial->graph->inputs.count; i++) views[i] = trial_input(trial, i);
    Sizing sizing = executable_size(cx, plan_flatten(plan), plan->signature.layout.symbols);
    sizing = sizing_apart(cx, &sizing);
    char *workspace = context_alloc(cx, sizing.workspace_bytes, 1);
    Batch batch = sizing_bind(cx, &sizing, views, workspace);
    sizing_describe(cx, &sizing, views, workspace, &batch);
    bool skips = attempt->cuts && cut == NO_FIRST_KERNEL;
    batch.launches += skips;
    batch.launch_count -= skips;
    fail_unless_ok(cx, sim_backend.launch(attempt->code, &(Queue){0}, &batch, cx->error));
}

static fw_status attempt_case(int number, bool cuts, fw_error *error) {
    Attempt attempt = {.number = number, .cuts = cuts};
    fw_status status = context_protect(&attempt.cx, error, simulate, &attempt);
    sim_backend.destroy(attempt.code);
    context_release(&attempt.cx);
    return status;
}

START_TEST(a_repair_races_without_its_synchronisation) {
    fw_error error;
    ck_assert_msg(attempt_case(_i, false, &error) == FW_OK, "%s", error.message);
    ck_assert_int_eq(attempt_case(_i, true, &error), FW_ERR_FINDING);
    ASSERT_CONTAINS(error.message, cases[_i].finding);
}
END_TEST

Suite *test_suite(void) {
    fw_error error;
    if (cuda_describe_nvrtc(&(Description){0}, &error) != FW_OK) skip_program(error.message);
    Suite *suite = suite_create("sabotage");
    tcase_add_loop_test(add_case(suite, "repairs"), a_repair_races_without_its_synchronisation, 0,
                        COUNT_OF(cases));
    return suite;
}
