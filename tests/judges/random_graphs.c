/* Runs the generator's fusions on the judged back end, and compares them with the reference.
 * docs/development.md lists the variables that choose the seeds. */
#include "runtime/reference/tensors.h"
#include "tests/judges/generator/generator.h"
#include "tests/judges/judge.h"

#include <inttypes.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { MAX_THREADS = 16, MAX_FAILURES = 10, SEEDS_FOR_COVERAGE = 200 };

/* What a campaign counts, and the least share of its graphs that must have it. */
#define FEATURES(X) /* id, text, percent */                               \
    X(RAN, "ran and agreed with the reference", 85)                       \
    X(ALIAS, "were refused for two writes to one byte, rightly", 1)       \
    X(SAFE, "had a safe update", 10)                                      \
    X(REPAIRED, "had a repair", 15)                                       \
    X(FAULT, "had an index out of range", 1)                              \
    X(ROWS, "kept rows across a reduction", 0)                            \
    X(SQUARES, "had square tiles", 0)                                     \
    X(PARTIAL, "had an updated input that overlaps another", 4)           \
    X(IDENTICAL, "had an updated input that is identical to another", 0)  \
    X(EMPTY, "had an empty input", 2)                                     \
    X(BLOCKS, "had a kernel of several blocks", 4)                        \
    X(REJECTED, "were rejected under that policy", 3)                     \
    X(ACCEPTED, "were accepted under that policy", 3)                     \
    X(REUSED, "ran at other sizes and layouts, and used a plan again", 2) \
    X(REPLANNED, "ran at other sizes and layouts, and needed another", 2) \
    X(SIMULATED, "were also simulated", 0)                                \
    X(SAME_BITS, "had the simulator's bits, approximate ops included", 0)

#define AS_FEATURE(id, ...) FEATURE_##id,
typedef enum { FEATURES(AS_FEATURE) FEATURE_COUNT } Feature;

#define AS_FEATURE_INFO(id, ...) {__VA_ARGS__},
static const struct {
    const char *text;
    int percent;
} features[] = {FEATURES(AS_FEATURE_INFO)};

typedef struct {
    uint64_t first, count;
    int64_t limit;
    bool large, hazards;
    atomic_uint_fast64_t started;
    atomic_int failures, features[FEATURE_COUNT], ops[OP_COUNT], dtypes[TENSOR_DTYPE_COUNT];
    atomic_int chosen[REPAIR_COUNT], forced[REPAIR_COUNT]; /* the graphs that ran with each */
} Campaign;

/* One seed. */
typedef struct {
    Context *cx;
    Campaign *campaign;
    uint64_t seed;
    Options options;
    fw_sim_options sim;
    fw_program *program;
    bool has[FEATURE_COUNT], chosen[REPAIR_COUNT];
} Round;

static _Thread_local const char *current_text = "";

/* Brute force: stores nonzero bytes through every destination, and counts those that changed. */
static bool writes_a_byte_twice(Context *cx, const Trial *start) {
    const Graph *graph = start->graph;
    Trial *marks = trial_copy(cx, start);
    Value *values = NEW_ARRAY(cx, Value, graph->nodes.count);
    FOR_EACH (node, graph->nodes) reference_shape(cx, *node, start->example->sizes, values);
    uint32_t storages = start->example->storages.count;
    for (uint32_t i = 0; i < storages; i++)
        memset(marks->storages[i].base, 0, marks->storages[i].bytes);
    size_t stored = 0, marked = 0;
    FOR_EACH (update, graph->updates) {
        View *value = &values[update->value->id].view, input = trial_input(marks, update->input);
        size_t bytes = (size_t)view_elements(value) * dtype_bytes(value->dtype);
        value->data = memset(context_alloc(cx, bytes, 1), 1, bytes);
        reference_update(update, values, &input);
        stored += bytes;
    }
    for (uint32_t i = 0; i < storages; i++)
        for (size_t at = 0; at < marks->storages[i].bytes; at++)
            marked += marks->storages[i].base[at] != 0;
    return marked != stored;
}

/* The state before a call and the right one after it, which is NULL if it must be refused. */
typedef struct {
    const Trial *start, *right;
} Question;

static Question ask(Context *cx, const char *text) {
    current_text = text;
    const Trial *start = trial_create(cx, parse_text(cx, text));
    const Trial *right = trial_run_reference(cx, start);
    if (!writes_a_byte_twice(cx, start)) {
        require_status(cx, "the reference", right, FW_OK);
        return (Question){start, right};
    }
    require_refusal(cx, "the reference, with two writes to one byte", start, right, FW_ERR_ALIAS);
    return (Question){start, NULL};
}

static void mark(Context *cx, const char *what, Question question, const Trial *answer) {
    if (question.right)
        require_agreement(cx, what, question.right, answer, REFERENCE_ULPS);
    else
        require_refusal(cx, what, question.start, answer, FW_ERR_ALIAS);
}

static const char *printed(Context *cx, const Graph *graph) {
    Text text = {.cx = cx};
    graph_print(&text, graph);
    return text_string(&text);
}

static void check_printing(Context *cx, Question question) {
    const char *once = printed(cx, question.start->graph);
    const Graph *reparsed = parse_text(cx, once);
    const char *twice = printed(cx, reparsed);
    if (strcmp(once, twice) != 0)
        fail(cx, FW_ERR_INTERNAL, "printing is no fixed point:\n%s\n%s", once, twice);
    const Trial *start = trial_create(cx, reparsed);
    mark(cx, "the printed graph", question, trial_run_reference(cx, start));
}

static void note_graph(Round *round, const Trial *start) {
    FOR_EACH (node, start->graph->nodes) round->campaign->ops[(*node)->op]++;
    for (uint32_t i = 0; i < start->graph->inputs.count; i++) {
        View input = trial_input(start, i);
        round->campaign->dtypes[input.dtype]++;
        round->has[FEATURE_EMPTY] |= view_elements(&input) == 0;
    }
}

static void note_plan(Round *round, const Graph *graph) {
    const Plan *plan = plan_for_call(round->cx, graph, &round->options, NULL);
    for (uint32_t i = 0; i < graph->updates.count; i++) {
        round->has[FEATURE_SAFE] |= plan->verdicts[i].verdict == FW_VERDICT_SAFE;
        round->has[FEATURE_REPAIRED] |= plan->verdicts[i].verdict == FW_VERDICT_REPAIRED;
        round->chosen[plan->verdicts[i].repair] = true;
    }
    FOR_EACH (overlap, plan->signature.layout.overlaps) {
        round->has[FEATURE_PARTIAL] |= overlap->kind == OVERLAP_PARTIAL;
        round->has[FEATURE_IDENTICAL] |= overlap->kind == OVERLAP_IDENTICAL;
    }
    FOR_EACH (kernel, plan->kernels) {
        if ((*kernel)->kind != KERNEL_GENERATED) continue;
        FOR_EACH (nest, (*kernel)->phases[PHASE_GRID]) {
            round->has[FEATURE_BLOCKS] |= plan_value(plan, (*nest)->schedule.blocks) > 1;
            round->has[FEATURE_ROWS] |=
                (*nest)->kind == NEST_ROWS && (*nest)->rows->storage != ROW_STREAMED;
            round->has[FEATURE_SQUARES] |= (*nest)->kind == NEST_TILE && (*nest)->tile.edge > 0;
        }
    }
}

/* A repair that does not apply must say so, and change nothing. */
static void check_forced(Round *round, Question question, Repair repair) {
    int others = 0;
    for (int i = REPAIR_NONE + 1; i < REPAIR_COUNT; i++)
        others += round->chosen[i] && i != (int)repair;
    if (others == 0) return;
    const char *what = context_format(round->cx, "with --repair %s", repair_name(repair));
    Options options = round->options;
    options.plan.forced = repair;
    const Trial *answer = trial_run(round->cx, question.start, &options, &round->sim);
    if (repair != REPAIR_SPLIT && strstr(answer->message, "cannot repair this update")) {
        require_refusal(round->cx, what, question.start, answer, FW_ERR_INVALID);
        return;
    }
    mark(round->cx, what, question, answer);
    round->campaign->forced[repair]++;
}

static void check_rejection(Round *round, Question question) {
    const char *what = "with --on-hazard reject";
    Options options = round->options;
    options.plan.on_hazard = FW_ON_HAZARD_REJECT;
    const Trial *answer = trial_run(round->cx, question.start, &options, &round->sim);
    bool rejected = round->has[FEATURE_REPAIRED] || answer->status == FW_ERR_HAZARD;
    if (rejected)
        require_refusal(round->cx, what, question.start, answer, FW_ERR_HAZARD);
    else
        mark(round->cx, what, question, answer);
    round->has[rejected ? FEATURE_REJECTED : FEATURE_ACCEPTED] = true;
}

/* With the cost model's choices made at random, and so with hazards of the plan's own making. */
static void check_shuffled(Round *round, Question question) {
    Options options = round->options;
    options.plan.shuffle = round->seed + 1;
    mark(round->cx, "with random choices of what to fuse", question,
         trial_run(round->cx, question.start, &options, &round->sim));
}

/* As if a launch took only a few parameters. */
static void check_cutting(Round *round, Question question) {
    Options options = round->options;
    options.plan.cut_at = 2 + (uint32_t)(hash_word(round->seed) % 12);
    mark(round->cx, context_format(round->cx, "cut at %u parameters", options.plan.cut_at),
         question, trial_run(round->cx, question.start, &options, &round->sim));
}

static const Trial *run_program(Round *round, const char *what, Question question) {
    const Trial *answer =
        trial_run_program(round->cx, question.start, round->program, judged_backend, &round->sim);
    mark(round->cx, what, question, answer);
    return answer;
}

/* Turns each whole storage round by some bytes, or back again. Its margins take up the move. */
static void rotate_storages(Context *cx, const Trial *trial, const size_t *shifts, bool back) {
    for (uint32_t i = 0; i < trial->example->storages.count; i++) {
        const Arena *arena = &trial->storages[i];
        if (shifts[i] == 0) continue;
        size_t shift = back ? arena->bytes - shifts[i] : shifts[i];
        const char *old = context_copy(cx, arena->base, arena->bytes, 1);
        memcpy(arena->base + shift, old, arena->bytes - shift);
        memcpy(arena->base, old + arena->bytes - shift, shift);
    }
}

static void check_unaligned(Round *round, Question question) {
    Context *cx = round->cx;
    const Example *aligned = question.start->example;
    uint32_t inputs = question.start->graph->inputs.count;
    Trial *start = trial_copy(cx, question.start);
    size_t *shifts = NEW_ARRAY(cx, size_t, aligned->storages.count);
    for (uint32_t i = 0; i < aligned->storages.count; i++) {
        const ByteRange *live = start->storages[i].live.items;
        if (live->end - live->begin == start->storages[i].bytes)
            shifts[i] = hash_word(hash_word(round->seed) + i) % 8;
    }
    Example moved = *aligned;
    moved.inputs = context_copy(cx, aligned->inputs, inputs, sizeof(Placement));
    for (uint32_t i = 0; i < inputs; i++)
        moved.inputs[i].byte_offset += shifts[moved.inputs[i].storage];
    start->example = &moved;
    rotate_storages(cx, start, shifts, false);
    Trial *answer = trial_run_program(cx, start, round->program, judged_backend, &round->sim);
    rotate_storages(cx, answer, shifts, true);
    answer->example = aligned;
    mark(cx, "with the storages moved off their alignment", question, answer);
}

static void check_other_calls(Round *round, const Sample *sample) {
    size_t calls = 1, plans, modules;
    for (int call = 1; call < CALL_COUNT; call++) {
        Question question = ask(round->cx, sample->texts[call]);
        run_program(round, "on a program that has run other calls", question);
        calls += question.right != NULL;
    }
    program_statistics(round->program, &plans, &modules);
    round->has[FEATURE_REUSED] = plans < calls;
    round->has[FEATURE_REPLANNED] = plans > 1;
}

static void check_simulator(Round *round, const Trial *start, const Trial *on_gpu) {
    const Trial *simulated =
        trial_run(round->cx, start, &(Options){.backend = FW_BACKEND_SIM}, &round->sim);
    round->has[FEATURE_SIMULATED] = true;
    round->has[FEATURE_SAME_BITS] = require_agreement(round->cx, "the GPU against the simulator",
                                                      simulated, on_gpu, SIMULATOR_ULPS);
}

static void play(void *argument) {
    Round *round = argument;
    Context *cx = round->cx;
    Sample sample = generate(cx, round->seed, round->campaign->limit, round->campaign->large,
                             round->campaign->hazards);
    Question question = ask(cx, sample.texts[0]);
    const Graph *graph = question.start->graph;
    note_graph(round, question.start);
    round->has[question.right ? FEATURE_RAN : FEATURE_ALIAS] = true;
    if (judged_backend == FW_BACKEND_REFERENCE) {
        check_printing(cx, question);
        return;
    }
    fail_unless_ok(cx, program_create(graph, &round->options, &round->program, cx->error));
    const Trial *answer = run_program(round, "the first call", question);
    if (!question.right) return;
    note_plan(round, graph);
    round->has[FEATURE_FAULT] = answer->fault;
    if (judged_backend == FW_BACKEND_CUDA && !round->campaign->large)
        check_simulator(round, question.start, answer);
    /* Each of these compiles again, so the seeds take turns. */
    bool hazards = round->campaign->hazards;
    for (int repair = REPAIR_NONE + 1; repair < REPAIR_COUNT; repair++)
        if (hazards || round->seed % 8 == 0) check_forced(round, question, (Repair)repair);
    if (!hazards && round->seed % 4 == 1) check_rejection(round, question);
    if (round->seed % 8 == 3) check_cutting(round, question);
    if (round->seed % 6 == 4) check_shuffled(round, question);
    if (round->seed % (hazards ? 20 : 5) == 2) check_other_calls(round, &sample);
    if (round->seed % 7 == 6) check_unaligned(round, question);
}

static void run_seed(Campaign *campaign, uint64_t seed) {
    Context cx = {0};
    fw_error error;
    Round round = {.cx = &cx, .campaign = campaign, .seed = seed};
    round.options.backend = judged_backend;
    round.sim = (fw_sim_options){.struct_size = sizeof round.sim,
                                 .seed = seed,
                                 .block_order = (fw_sim_order)(seed % 3),
                                 .warp_order = (fw_sim_order)(seed / 3 % 3)};
    if (context_protect(&cx, &error, play, &round) == FW_OK) {
        for (int i = 0; i < FEATURE_COUNT; i++) campaign->features[i] += round.has[i];
        for (int i = 0; i < REPAIR_COUNT; i++) campaign->chosen[i] += round.chosen[i];
    } else {
        campaign->failures++;
        fprintf(stderr, "seed %" PRIu64 " fails: %s\n%s\n", seed, error.message, current_text);
    }
    current_text = "";
    fw_program_destroy(round.program);
    context_release(&cx);
}

static void *run_seeds(void *argument) {
    Campaign *campaign = argument;
    for (uint64_t i;
         campaign->failures < MAX_FAILURES && (i = campaign->started++) < campaign->count;)
        run_seed(campaign, campaign->first + i);
    return NULL;
}

static struct sigaction usual_crash;

/* The fault then happens again, for the sanitizer or the system to report. */
static void show_crashed_text(int signal_number) {
    if (write(STDERR_FILENO, current_text, strlen(current_text)) < 0) _exit(EXIT_FAILURE);
    sigaction(signal_number, &usual_crash, NULL);
}

static void run_campaign(Campaign *campaign) {
    cpu_set_t cpus;
    ck_assert_int_eq(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    int count = CPU_COUNT(&cpus) < MAX_THREADS ? CPU_COUNT(&cpus) : MAX_THREADS;
    pthread_t threads[MAX_THREADS];
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = show_crashed_text}, &usual_crash);
    for (int i = 0; i < count; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, run_seeds, campaign), 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    sigaction(SIGSEGV, &usual_crash, NULL);

    ck_assert_msg(campaign->failures == 0, "%d seeds failed", campaign->failures);
    printf("Of %" PRIu64 " random graphs with values of up to %" PRId64 " elements:\n",
           campaign->count, campaign->limit);
    for (int i = 0; i < FEATURE_COUNT; i++)
        if (campaign->features[i] > 0) printf("%7d %s\n", campaign->features[i], features[i].text);
    for (int i = REPAIR_NONE + 1; judged_backend != FW_BACKEND_REFERENCE && i < REPAIR_COUNT; i++)
        printf("%7d took %s, and %d more ran with it forced\n", campaign->chosen[i],
               repair_name((Repair)i), campaign->forced[i]);
    fflush(stdout);
}

static void assert_coverage(const Campaign *campaign) {
    if (campaign->count < SEEDS_FOR_COVERAGE) return;
    int counted = judged_backend == FW_BACKEND_REFERENCE ? FEATURE_ALIAS + 1 : FEATURE_COUNT;
    for (int i = 0; i < counted; i++)
        ck_assert_msg((uint64_t)campaign->features[i] * 100 >=
                          features[i].percent * campaign->count,
                      "too few graphs %s", features[i].text);
    if (judged_backend == FW_BACKEND_SIM)
        ck_assert_msg(campaign->chosen[REPAIR_SPLIT] > 0, "no graph took split");
    for (int dtype = 0; dtype < TENSOR_DTYPE_COUNT; dtype++)
        ck_assert_msg(campaign->dtypes[dtype] > 0, "no input is of %s", dtype_name(dtype));
    for (int op = 0; op < OP_COUNT; op++) {
        if (op == OP_RANGE_SUM || op == OP_SORT_KEYS) continue; /* only the passes make these */
        if (!op_is_pointwise(op) || campaign->count >= SEEDS_FOR_ALL_OPS)
            ck_assert_msg(campaign->ops[op] > 0, "no graph has %s", op_name(op));
    }
}

START_TEST(random_graphs_agree) {
    Campaign campaign = {.first = setting("FUSEWIRE_FIRST_SEED", 0),
                         .count = setting("FUSEWIRE_SEEDS", usual_seed_count()),
                         .limit = judged_backend == FW_BACKEND_CPU ? 1 << 17 : 1 << 15};
    run_campaign(&campaign);
    assert_coverage(&campaign);
}
END_TEST

START_TEST(hazards_agree_under_each_repair) {
    Campaign campaign = {
        .first = setting("FUSEWIRE_FIRST_SEED", 0),
        .count = setting("FUSEWIRE_SEEDS",
                         usual_seed_count() / (judged_backend == FW_BACKEND_SIM ? 1 : 2)),
        .limit = 1 << 17,
        .hazards = true};
    run_campaign(&campaign);
    /* The simulator's few graphs all have a cheaper repair. Its other campaign takes split. */
    bool forces_split = judged_backend == FW_BACKEND_SIM && campaign.forced[REPAIR_SPLIT] > 0;
    for (int i = REPAIR_NONE + 1; campaign.count >= SEEDS_FOR_COVERAGE && i < REPAIR_COUNT; i++)
        ck_assert_msg(campaign.chosen[i] > 0 || (i == REPAIR_SPLIT && forces_split) ||
                          (i == REPAIR_GRID_SYNC && judged_backend == FW_BACKEND_CPU),
                      "no graph took %s", repair_name((Repair)i));
}
END_TEST

START_TEST(large_random_graphs_agree) {
    Campaign campaign = {.first = setting("FUSEWIRE_FIRST_SEED", 0),
                         .count = setting("FUSEWIRE_SEEDS", 64),
                         .limit = 1 << 22,
                         .large = true};
    run_campaign(&campaign);
}
END_TEST

START_TEST(large_hazards_agree_under_each_repair) {
    Campaign campaign = {.first = setting("FUSEWIRE_FIRST_SEED", 0),
                         .count = setting("FUSEWIRE_SEEDS", 64),
                         .limit = 1 << 21,
                         .large = true,
                         .hazards = true};
    run_campaign(&campaign);
}
END_TEST

void add_random_graphs(Suite *suite) {
    tcase_add_test(add_case(suite, "random"), random_graphs_agree);
    if (judged_backend != FW_BACKEND_REFERENCE)
        tcase_add_test(add_case(suite, "hazards"), hazards_agree_under_each_repair);
    if (judged_backend != FW_BACKEND_CUDA) return;
    tcase_add_test(add_case(suite, "large"), large_random_graphs_agree);
    tcase_add_test(add_case(suite, "large_hazards"), large_hazards_agree_under_each_repair);
}
