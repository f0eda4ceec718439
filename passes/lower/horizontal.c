/* Horizontal fusion: nests whose code is the same but for its operands run one body, which looks
 * those operands up in tables. Such nests are found by lowering each apart, and comparing the
 * instructions.
 *
 * The operands that may differ are holes: buffers, parameters and the constants that sizes become.
 * A row is what one nest puts in the holes. A column is one hole across all the nests, and becomes
 * a table unless they agree on it. */
#include "passes/lower/kernel.h"

#include <string.h>

enum { FEWEST_FUSED = 4 }; /* fewer are faster with their sizes as constants */

/* What fills a hole. It is compared as bytes. */
typedef struct {
    int64_t dtype, constant;
    const KirParam *param;
} Filling;

typedef struct Fillings {
    Filling *items;
    uint32_t count, capacity;
} Fillings;

typedef VEC(Fillings) Rows;

typedef struct {
    KirInst **operand; /* or else */
    KirParam **buffer;
} Hole;

/* One nest's code. Its lists serve one nest after another. */
typedef struct {
    Lowering *lowering;
    Phase phase;
    KirInst *start;
    const LoopNest *nest;
    KirRegion *region;
    VEC(uint64_t) form; /* all but the holes */
    VEC(Hole) holes;
    Fillings fillings; /* by hole */
    Table arrays;
} Body;

static void note(Body *body, uint64_t word) {
    VEC_PUSH(body->lowering->plan->cx, body->form, word);
}

static void note_hole(Body *body, Hole hole, Filling filling) {
    VEC_PUSH(body->lowering->plan->cx, body->holes, hole);
    VEC_PUSH(body->lowering->plan->cx, body->fillings, filling);
}

/* A divisor and a loop's step are worth more as constants. */
static bool is_hole(const KirInst *user, int position) {
    const KirInst *operand = user->args[position];
    const int64_t most = (int64_t)1 << 62;
    if (operand->op != KIR_CONSTANT) return operand->op == KIR_PARAM;
    if ((position == 1 && (user->op == KIR_DIV || user->op == KIR_REM)) ||
        (position == 2 && user->op == KIR_LOOP))
        return false;
    DType dtype = operand->dtype;
    return (dtype == DTYPE_U32 || dtype == DTYPE_U64 || dtype == DTYPE_I64) &&
           operand->constant.i > -most && operand->constant.i < most;
}

static void note_operand(Body *body, KirInst *user, int position) {
    enum { HOLE, CONSTANT, VALUE };
    const KirInst *operand = user->args[position];
    uint64_t type = (unsigned)operand->lanes << 16 | operand->dtype << 8;
    if (is_hole(user, position)) {
        note(body, type | HOLE);
        note_hole(body, (Hole){.operand = &user->args[position]},
                  (Filling){operand->dtype, operand->constant.i, operand->param});
    } else if (operand->op == KIR_CONSTANT) {
        note(body, type | CONSTANT);
        note(body, (uint64_t)operand->constant.i);
    } else {
        note(body, (uint64_t)operand->id << 32 | type | VALUE);
    }
}

/* A block runs one nest of the grid, so any arrays will do. The later phases hand theirs on. */
static void note_param(Body *body, KirParam **slot) {
    const KirParam *param = *slot;
    note(body, (uint64_t)param->kind << 32 | param->dtype);
    if (param->kind == PARAM_BUFFER)
        note_hole(body, (Hole){.buffer = slot}, (Filling){param->dtype, 0, param});
    if (param->kind != PARAM_SHARED) return;
    uintptr_t address = (uintptr_t)param;
    uint32_t number = body->arrays.count;
    if (!table_find(&body->arrays, &address, sizeof address, &number))
        table_set(body->lowering->b.cx, &body->arrays, &address, sizeof address, number);
    note(body, body->phase == PHASE_GRID ? (uint64_t)param->index << 32 | number : address);
}

/* An instruction's small fields, and which of the others follow. */
static uint64_t heading(const KirInst *inst) {
    const bool flags[] = {inst->streaming, inst->rolled,  inst->constant.i, inst->args[0],
                          inst->args[1],   inst->args[2], inst->param,      inst->into};
    uint64_t word = (uint64_t)inst->op << 32 | (uint64_t)inst->math << 24 | inst->dtype << 16 |
                    (unsigned)(inst->lanes << 8 | inst->alignment);
    for (size_t i = 0; i < COUNT_OF(flags); i++) word = word << 1 | flags[i];
    return word;
}

/* An instruction's id is free until the kernel is finished. The one from outside has 0. */
static void note_region(Body *body, const KirRegion *region) {
    for (uint32_t i = 0; region && i < region->insts.count; i++) {
        KirInst *inst = region->insts.items[i];
        if (inst->op == KIR_CONSTANT || inst->op == KIR_PARAM) continue;
        note(body, heading(inst));
        if (inst->constant.i) note(body, (uint64_t)inst->constant.i);
        inst->id = body->form.count;
        for (int position = 0; position < KIR_MAX_ARITY; position++)
            if (inst->args[position]) note_operand(body, inst, position);
        if (inst->param) note_param(body, &inst->param);
        if (inst->into) note_param(body, &inst->into);
        if (!inst->body) continue;
        note_region(body, inst->body);
        note_region(body, inst->otherwise);
    }
    note(body, UINT64_MAX);
}

/* The region has no parent, so it takes no value but `start` from the code round it. */
static void lower_apart(Context *cx, void *argument) {
    Body *body = argument;
    Lowering *l = body->lowering;
    KirBuilder outside = l->b;
    body->form.count = body->holes.count = body->fillings.count = 0;
    body->arrays = (Table){0};
    l->b.cx = cx;
    l->b.region = body->region = NEW(cx, KirRegion);
    body->region->depth = outside.region->depth + 1;
    if (l->b.floor) l->b.floor = body->region;
    lower_nest(l, body->nest, body->phase, body->start);
    note_region(body, body->region);
    l->b = outside;
}

/* Leaves only the nest's form, and gives a copy of its fillings. */
static Fillings study(Body *body, const LoopNest *nest) {
    Context *cx = body->lowering->plan->cx;
    body->nest = nest;
    run_in_scratch(cx, lower_apart, body);
    uint32_t count = body->fillings.count;
    return (Fillings){context_copy(cx, body->fillings.items, count, sizeof(Filling)), count, count};
}

static size_t form_bytes(const Body *body) { return body->form.count * sizeof(uint64_t); }

/* Columns */

typedef struct {
    Filling *fillings; /* by row, or only the first unless it varies */
    bool varies;
} Column;

/* The distinct ones. */
typedef struct {
    Column *items;
    uint32_t count;
    uint32_t *numbers; /* by hole */
} Columns;

static Columns gather_columns(Context *cx, const Fillings *all, uint32_t rows) {
    Columns columns = {NEW_ARRAY(cx, Column, all->count), 0, NEW_ARRAY(cx, uint32_t, all->count)};
    Table known = {0};
    Filling *fillings = NEW_ARRAY(cx, Filling, rows);
    for (uint32_t hole = 0; hole < all->count; hole++) {
        bool varies = false;
        for (uint32_t row = 0; row < rows; row++) {
            fillings[row] = all[row].items[hole];
            varies |= memcmp(&fillings[row], fillings, sizeof(Filling)) != 0;
        }
        uint32_t *number = &columns.numbers[hole], distinct = varies ? rows : 1;
        if (table_find(&known, fillings, distinct * sizeof(Filling), number)) continue;
        *number = columns.count;
        table_set(cx, &known, fillings, distinct * sizeof(Filling), *number);
        columns.items[columns.count++] =
            (Column){context_copy(cx, fillings, distinct, sizeof(Filling)), varies};
    }
    return columns;
}

static KirParam entry_for(const Lowering *l, const Filling *filling) {
    if (filling->param) return *filling->param;
    return (KirParam){PARAM_SIZE, (DType)filling->dtype,
                      .size = expr_constant(l->plan->exprs, filling->constant), .name = "size"};
}

/* Finding them */

static FusedNests make_family(const Lowering *l, LoopNest *const *nests, const Fillings *all,
                              uint32_t rows) {
    FusedNests fused = {.rows = all, .row_bytes = (uint32_t)dtype_bytes(l->plan->index_type)};
    fused.fixed_bytes = 3 * sizeof(uint64_t); /* its blocks, the counter and the status */
    for (uint32_t row = 0; row < rows; row++) VEC_PUSH(l->b.cx, fused.nests, nests[row]);
    Columns columns = gather_columns(l->b.cx, all, rows);
    FOR_EACH (column, columns) {
        KirParam entry = entry_for(l, column->fillings);
        if (column->varies) fused.row_bytes += param_value_bytes(&entry);
        if (column->varies || column->fillings->param) fused.fixed_bytes += sizeof(uint64_t);
    }
    return fused;
}

Families find_families(Plan *plan, const Kernel *kernel, Phase phase) {
    typedef struct {
        Nests nests;
        Rows rows;
    } Group;
    if (kernel->phases[phase].count == 0) return (Families){0};
    Context *cx = plan->cx;
    Lowering l = begin_lowering(plan, kernel);
    Body body = {&l, phase, .start = phase == PHASE_GRID ? block_index(&l) : thread_index(&l)};
    VEC(Group) groups = {0};
    Table numbers = {0};
    FOR_EACH (nest, kernel->phases[phase]) {
        const Fillings fillings = study(&body, *nest);
        uint32_t number = groups.count;
        if (!groups.items || !table_find(&numbers, body.form.items, form_bytes(&body), &number)) {
            table_set(cx, &numbers, body.form.items, form_bytes(&body), number);
            VEC_PUSH(cx, groups, (Group){0});
        }
        VEC_PUSH(cx, groups.items[number].nests, *nest);
        VEC_PUSH(cx, groups.items[number].rows, fillings);
    }
    Families families = {0};
    FOR_EACH (group, groups) {
        uint32_t rows = group->nests.count < FEWEST_FUSED ? 1 : group->nests.count;
        for (uint32_t at = 0; at < group->nests.count; at += rows)
            VEC_PUSH(cx, families,
                     make_family(&l, group->nests.items + at, group->rows.items + at, rows));
    }
    return families;
}

void fuse_horizontally(const Plan *plan, const FusedNests *family, uint32_t first, uint32_t count) {
    if (count < 2) return;
    FusedNests *fused = NEW(plan->cx, FusedNests);
    *fused =
        (FusedNests){{family->nests.items + first, count, count}, .rows = family->rows + first};
    FOR_EACH (nest, fused->nests) (*nest)->fused = fused;
}

/* Lowering them */

static KirParam *add_table(Lowering *l, const KirParam *entries, uint32_t rows) {
    KirParam table = {entries->kind, entries->dtype, .read_only = true, .rows = rows,
                      .entries = entries};
    for (uint32_t row = 0; row < rows; row++) table.read_only &= entries[row].read_only;
    return kir_add_param(&l->b, table, entries->name);
}

static KirInst *entry_in(Lowering *l, KirParam *table, KirInst *row) {
    return kir_emit(&l->b, (KirInst){KIR_ENTRY, table->dtype, .args = {row}, .param = table});
}

/* The last row that starts at or before the block. Empty rows start where the next does. */
KirInst *find_row(Lowering *l, const FusedNests *fused, KirInst **block) {
    KirBuilder *b = &l->b;
    uint32_t rows = fused->nests.count;
    KirParam *entries = NEW_ARRAY(b->cx, KirParam, rows);
    for (uint32_t i = 0; i < rows; i++)
        entries[i] = (KirParam){PARAM_START, l->plan->index_type, .name = "first_block",
                                .size = fused->nests.items[i]->schedule.blocks};
    KirParam *starts = add_table(l, entries, rows);
    KirInst *row = kir_int(b, l->plan->index_type, 0);
    for (uint32_t left = rows; left > 1; left -= left / 2) {
        KirInst *probe = kir_with(b, KIR_ADD, row, left / 2);
        row = kir_select(b, kir_binary(b, KIR_LE, entry_in(l, starts, probe), *block), probe, row);
    }
    *block = kir_binary(b, KIR_SUB, *block, entry_in(l, starts, row));
    return kir_name(row, "nest");
}

static KirParam *column_table(Lowering *l, const Column *column, uint32_t rows, KirInst *row) {
    KirParam *entries = NEW_ARRAY(l->b.cx, KirParam, rows);
    for (uint32_t i = 0; i < rows; i++) {
        entries[i] = entry_for(l, &column->fillings[i]);
        if (entries[i].kind == PARAM_BUFFER) /* the kernel may since have been cut or chained */
            entries[i].read_only = is_read_only(l, l->plan->buffers.items[entries[i].index]);
    }
    KirParam *table = add_table(l, entries, rows);
    if (table->kind == PARAM_BUFFER) table->row = row;
    return table;
}

void lower_fused(Lowering *l, const FusedNests *fused, Phase phase, KirInst *start, KirInst *row) {
    Context *cx = l->b.cx;
    uint32_t rows = fused->nests.count;
    Body first = {l, phase, start, .nest = fused->nests.items[0]};
    lower_apart(cx, &first);
    REQUIRE(cx, first.holes.count == fused->rows->count);
    Columns columns = gather_columns(cx, fused->rows, rows);
    KirParam **tables = context_alloc(cx, columns.count, sizeof(void *));
    for (uint32_t i = 0; i < first.holes.count; i++) {
        const Hole *hole = &first.holes.items[i];
        const Column *column = &columns.items[columns.numbers[i]];
        KirParam **table = &tables[columns.numbers[i]];
        if (!column->varies) continue;
        if (!*table) *table = column_table(l, column, rows, row);
        if (hole->buffer)
            *hole->buffer = *table;
        else
            *hole->operand = kir_splat(&l->b, entry_in(l, *table, row), (*hole->operand)->lanes);
    }
    FOR_EACH (inst, first.region->insts) VEC_PUSH(cx, l->b.region->insts, *inst);
}
