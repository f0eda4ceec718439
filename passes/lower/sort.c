/* Lowers a nest that sorts keys, by merge sort. A task makes a few adjacent keys of a sorted run,
 * in registers: at first by sorting them, and later from two shorter runs, in which it finds its
 * place by binary search (Odeh and others' merge path). The runs of a chunk go to and fro between
 * the halves of a shared array, and are cut off at the length that is kept.
 *
 * A GPU has a thread for each task, and a CPU takes them in turn. */
#include "passes/lower/lower.h"

enum { MOST_TASK_KEYS = 8 };

typedef struct {
    Lowering *lowering;
    KirBuilder *b;
    const LoopNest *nest;
    SortSchedule sort;
    int slots; /* in each half of the shared array */
    KirParam *array;
    KirInst *length; /* of a row */
} Sorter;

/* Two adjacent sorted runs: in a row of the nest's operand, or else in the shared array. */
typedef struct {
    KirInst *row, *starts[2], *lengths[2];
} Runs;

static KirInst *add(const Sorter *s, KirInst *x, KirInst *y) {
    return kir_binary(s->b, KIR_ADD, x, y);
}
static KirInst *sub(const Sorter *s, KirInst *x, KirInst *y) {
    return kir_binary(s->b, KIR_SUB, x, y);
}
static KirInst *least(const Sorter *s, KirInst *x, KirInst *y) {
    return kir_binary(s->b, KIR_MIN, x, y);
}
static KirInst *number(const Sorter *s, int64_t value) {
    return kir_int(s->b, s->lowering->plan->index_type, value);
}

/* Merges two sorted halves, by Batcher's odd-even network. A GPU would compare a pair of 64-bit
 * keys twice to get both their minimum and their maximum. */
static void merge_halves(KirBuilder *b, KirInst **keys, int half) {
    for (int distance = half; distance > 0; distance /= 2) {
        for (int i = 0; i + distance < 2 * half; i++) {
            if (distance < half && !(i & distance)) continue;
            KirInst *both_keys = kir_binary(b, KIR_XOR, keys[i], keys[i + distance]);
            keys[i] = kir_binary(b, KIR_MIN, keys[i], keys[i + distance]);
            keys[i + distance] = kir_binary(b, KIR_XOR, both_keys, keys[i]);
        }
    }
}

/* Memory */

/* A gap after each task's keys spreads the tasks over the banks. */
static KirInst *spaced(const Sorter *s, KirInst *slot) {
    return add(s, slot, kir_with(s->b, KIR_DIV, slot, MOST_TASK_KEYS));
}

/* Stores a task's keys to its slots, or loads them. */
static void move_keys(const Sorter *s, KirInst *slot, KirInst **keys, bool stores) {
    for (int i = 0; i < s->sort.keys; i++)
        keys[i] = access_whole(s->b, s->array, kir_with(s->b, KIR_ADD, spaced(s, slot), i), 1, NULL,
                               stores ? keys[i] : NULL);
}

static Scope scope_at(const Sorter *s, KirInst *row, KirInst *position, KirInst *mask) {
    return (Scope){s->lowering,
                   s->nest,
                   {[VARIABLE_POSITION] = position, [VARIABLE_KEPT] = row},
                   .lanes = position->lanes,
                   .mask = mask};
}

static KirInst *compute_keys(Scope scope) {
    return lower_steps(&scope)[scope.nest->stores.items[0].step->id];
}

/* `key` where `exists` holds, and otherwise a key that sorts last. */
static KirInst *or_last(const Sorter *s, KirInst *exists, KirInst *key) {
    return kir_select(s->b, exists, key, kir_int(s->b, DTYPE_I64, INT64_MAX));
}

static KirInst *key_of_run(const Sorter *s, const Runs *runs, int run, KirInst *at) {
    KirInst *exists = kir_binary(s->b, KIR_LT, at, runs->lengths[run]);
    at = add(s, runs->starts[run], at);
    return or_last(s, exists,
                   runs->row ? compute_keys(scope_at(s, runs->row, at, exists))
                             : access_whole(s->b, s->array, spaced(s, at), 1, exists, NULL));
}

/* Merging */

/* How many of the first `skipped` merged keys come from the first run. It is below 2^bits. */
static KirInst *find_split(const Sorter *s, const Runs *runs, KirInst *skipped, KirInst *bits) {
    KirBuilder *b = s->b;
    KirInst *taken = kir_variable(b, number(s, 0));
    KirInst *loop = kir_rolled_loop(b, number(s, 0), bits, number(s, 1));
    KirInst *step = kir_binary(b, KIR_SHL, number(s, 1), sub(s, sub(s, bits, number(s, 1)), loop));
    KirInst *known = kir_get(b, taken), *probe = add(s, known, step);
    KirInst *first = key_of_run(s, runs, 0, sub(s, probe, number(s, 1)));
    KirInst *second = key_of_run(s, runs, 1, sub(s, skipped, probe));
    KirInst *possible = kir_binary(b, KIR_LE, probe, least(s, skipped, runs->lengths[0]));
    kir_set(b, taken,
            kir_select(b, both(b, possible, kir_binary(b, KIR_LE, first, second)), probe, known));
    kir_end(b, loop);
    return kir_get(b, taken);
}

/* One task: the merged keys after the first `skipped` go to `slot`. With no `skipped`, each run is
 * one task's keys in the shared array. */
static void merge_task(const Sorter *s, const Runs *runs, KirInst *skipped, KirInst *bits,
                       KirInst *slot) {
    KirInst *keys[2 * MOST_TASK_KEYS] = {0},
                      *split = skipped ? find_split(s, runs, skipped, bits) : NULL;
    for (int run = 0; run < 2; run++) {
        KirInst **own = run ? keys + s->sort.keys : keys;
        if (!split) move_keys(s, runs->starts[run], own, false);
        for (int i = 0; split && i < s->sort.keys; i++)
            own[i] = key_of_run(s, runs, run,
                                kir_with(s->b, KIR_ADD, run ? sub(s, skipped, split) : split, i));
    }
    merge_halves(s->b, keys, s->sort.keys);
    move_keys(s, slot, keys, true);
}

static KirInst *open_tasks(const Sorter *s, KirInst *count) {
    return kir_rolled_loop(s->b, thread_index(s->lowering), count,
                           number(s, s->b->kernel->threads));
}

static void close_tasks(const Sorter *s, KirInst *loop) {
    kir_end(s->b, loop);
    if (s->b->kernel->threads > 1) kir_emit(s->b, (KirInst){.op = KIR_BARRIER});
}

/* Each round halves the number of runs in the shared array. */
static void merge_in_block(const Sorter *s, int rounds) {
    KirBuilder *b = s->b;
    const SortSchedule *sort = &s->sort;
    int task_bits = __builtin_ctz((unsigned)sort->keys);
    KirInst *round = kir_rolled_loop(b, number(s, 0), number(s, rounds), number(s, 1));
    KirInst *most = number(s, __builtin_ctz((unsigned)sort->kept)), *bits = most,
            *merged_bits = most;
    if (sort->kept > sort->keys) {
        bits = least(s, kir_with(b, KIR_ADD, round, task_bits), most);
        merged_bits = least(s, kir_with(b, KIR_ADD, bits, 1), most);
    }
    KirInst *from = kir_with(b, KIR_MUL, kir_with(b, KIR_AND, round, 1), s->slots);
    KirInst *pairs = kir_binary(b, KIR_SHR, number(s, sort->tasks / 2), round);
    KirInst *task =
        open_tasks(s, kir_with(b, KIR_SHR, kir_binary(b, KIR_SHL, pairs, merged_bits), task_bits));
    KirInst *slot = kir_with(b, KIR_MUL, task, sort->keys);
    KirInst *pair = kir_binary(b, KIR_SHR, slot, merged_bits);
    KirInst *length = kir_binary(b, KIR_SHL, number(s, 1), bits);
    KirInst *start = add(s, from, kir_binary(b, KIR_SHL, add(s, pair, pair), bits));
    const Runs runs = {NULL, {start, add(s, start, length)}, {length, length}};
    KirInst *skipped = sub(s, slot, kir_binary(b, KIR_SHL, pair, merged_bits));
    merge_task(s, &runs, sort->kept > sort->keys ? skipped : NULL, kir_with(b, KIR_ADD, bits, 1),
               add(s, sub(s, number(s, s->slots), from), slot));
    close_tasks(s, task);
    kir_end(b, round);
}

/* Chunks */

typedef struct {
    KirInst *row, *position;
    KirInst *exists; /* if not, it is in the last chunk that does */
} Place;

/* Of this one of the block's items, where each chunk has so many. */
static Place place_of(const Sorter *s, KirInst *block, KirInst *item, int items) {
    KirBuilder *b = s->b;
    KirInst *chunks = index_size(s->lowering, s->sort.chunks);
    KirInst *chunk = add(s, kir_with(b, KIR_MUL, block, s->slots / s->sort.chunk),
                         kir_with(b, KIR_DIV, item, items));
    KirInst *exists = kir_binary(b, KIR_LT, chunk, chunks);
    chunk = least(s, chunk, sub(s, chunks, number(s, 1)));
    KirInst *row = divide_index(s->lowering, chunk, s->sort.row_chunks);
    chunk = sub(s, chunk, kir_binary(b, KIR_MUL, row, index_size(s->lowering, s->sort.row_chunks)));
    KirInst *first = kir_with(b, KIR_MUL, chunk, s->sort.chunk);
    return (Place){row, add(s, first, kir_with(b, KIR_REM, item, items)), exists};
}

/* Any keys of its chunk will do, so adjacent tasks take adjacent ones. */
static void sort_task(const Sorter *s, KirInst *block, KirInst *task) {
    KirBuilder *b = s->b;
    int count = s->sort.keys, tasks = s->sort.chunk / count;
    Place place = place_of(s, block, task, tasks);
    KirInst *lane = kir_emit(b, (KirInst){KIR_LANE, task->dtype, .lanes = count});
    KirInst *at = add(s, place.position, kir_with(b, KIR_MUL, lane, tasks)), *all;
    if (ask_multiple(&s->lowering->plan->signature, nest_positions(s->lowering->plan, s->nest),
                     s->sort.chunk))
        all = compute_keys(scope_at(s, place.row, at, NULL));
    else
        all = or_last(s, kir_binary(b, KIR_LT, at, s->length),
                      compute_keys(scope_at(s, place.row,
                                            least(s, at, sub(s, s->length, number(s, 1))), NULL)));
    KirInst *keys[MOST_TASK_KEYS] = {0};
    for (int i = 0; i < count; i++) keys[i] = kir_extract(b, kir_splat(b, all, count), i, 1);
    for (int half = 1; half < count; half *= 2)
        for (int i = 0; i < count; i += 2 * half) merge_halves(b, keys + i, half);
    move_keys(s, kir_with(b, KIR_MUL, task, count), keys, true);
}

/* The operand has sorted runs, longer than a chunk. */
static void merge_operand_task(const Sorter *s, KirInst *block, KirInst *task) {
    KirBuilder *b = s->b;
    int64_t run = s->sort.node->attributes.step;
    KirInst *slot = kir_with(b, KIR_MUL, task, s->sort.keys);
    Place place = place_of(s, block, slot, s->sort.chunk);
    KirInst *skipped = kir_with(b, KIR_AND, place.position, 2 * run - 1);
    Runs runs = {place.row, .starts = {sub(s, place.position, skipped)}};
    runs.lengths[0] = least(s, sub(s, s->length, runs.starts[0]), number(s, run));
    runs.starts[1] = add(s, runs.starts[0], runs.lengths[0]);
    runs.lengths[1] = least(s, sub(s, s->length, runs.starts[1]), number(s, run));
    merge_task(s, &runs, skipped, number(s, __builtin_ctzll((uint64_t)run) + 1), slot);
}

void lower_sort(Lowering *l, const LoopNest *nest, KirInst *block) {
    KirBuilder *b = &l->b;
    const SortSchedule *sort = &nest->sort;
    bool merges = sort->node->attributes.step > 1;
    int rounds = merges ? 0 : __builtin_ctz((unsigned)(sort->chunk / sort->keys));
    Sorter s = {l, b, nest, *sort, .slots = sort->tasks * sort->keys};
    int slots = rounds == 0 ? s.slots : s.slots + (sort->kept > sort->keys ? s.slots : s.slots / 2);
    s.array = shared_param(l, DTYPE_I64, slots + slots / MOST_TASK_KEYS, 0);
    s.length = index_size(l, nest_positions(l->plan, nest));
    KirInst *task = open_tasks(&s, number(&s, sort->tasks));
    (merges ? merge_operand_task : sort_task)(&s, block, task);
    close_tasks(&s, task);
    if (rounds > 0) merge_in_block(&s, rounds);

    KirInst *slot = open_tasks(&s, number(&s, (int64_t)s.slots / sort->chunk * sort->kept));
    Place place = place_of(&s, block, slot, sort->kept);
    KirInst *count = index_size(l, sort->node->shape.extents[sort->node->attributes.dim]);
    Scope scope = scope_at(&s, place.row, place.position,
                           both(b, place.exists, kir_binary(b, KIR_LT, place.position, count)));
    KirInst *at = spaced(&s, kir_with(b, KIR_ADD, slot, rounds % 2 ? s.slots : 0));
    lower_store(&scope, &nest->stores.items[0].access, access_whole(b, s.array, at, 1, NULL, NULL));
    kir_end(b, slot);
}
