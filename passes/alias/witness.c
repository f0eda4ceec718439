/* Looks for a witness by trying iterations at the start, the middle and the end of each axis, which
 * is where shifts, flips, transposes and broadcasts collide. Small domains are tried in full. */
#include "passes/alias/witness.h"

enum { MAX_SAMPLES = 4096, MAX_READS = 16, MOST_LANES = 16 };

typedef struct {
    const Plan *plan;
    Site site;
    int64_t extents[MAX_RANK], taken[MAX_RANK], count;
    Tape tape;
    uint32_t offset, element[MAX_RANK]; /* slots, as are `guards`: an index, then its extent */
    VEC(uint32_t) guards;
    int64_t *slots, address;
} Sampler;

static Sampler start_sampler(const Plan *plan, const Site *site) {
    Context *cx = plan->cx;
    const Shape *domain = &site->part->domain;
    const Access *access = site->access;
    Sampler s = {.plan = plan, .site = *site, .count = 1};
    for (int axis = 0; axis < domain->rank; axis++) {
        s.extents[axis] = plan_value(plan, domain->extents[axis]);
        s.count *= s.taken[axis] = s.extents[axis] > 0;
    }
    for (bool grew = s.count > 0; grew;) {
        grew = false;
        for (int axis = 0; axis < domain->rank; axis++) {
            int64_t more = s.count + s.count / s.taken[axis];
            if (s.taken[axis] == s.extents[axis] || more > MAX_SAMPLES) continue;
            s.taken[axis]++;
            s.count = more;
            grew = true;
        }
    }
    s.offset = tape_add(cx, &s.tape, access->offset);
    for (int axis = 0; axis < access->buffer->shape.rank; axis++)
        s.element[axis] = tape_add(cx, &s.tape, access->index.at[axis]);
    for (const Guard *guard = access->guard; guard; guard = guard->outer) {
        VEC_PUSH(cx, s.guards, tape_add(cx, &s.tape, guard->index));
        VEC_PUSH(cx, s.guards, tape_add(cx, &s.tape, guard->extent));
    }
    s.slots = NEW_ARRAY(cx, int64_t, s.tape.steps.count);
    s.address = plan_value(plan, access->buffer->address);
    return s;
}

static int64_t spread(int64_t choice, int64_t taken, int64_t extent) {
    int64_t at_each_end = (taken + 2) / 3;
    if (choice < at_each_end) return choice;
    if (choice >= taken - at_each_end) return extent - (taken - choice);
    return choice + (extent - taken) / 2;
}

/* Fills in one sample and its first byte. Returns false if that iteration touches no memory. */
static bool take_sample(const Sampler *s, int64_t number, Touch *touch, uint64_t *byte) {
    const Buffer *buffer = s->site.access->buffer;
    *touch = (Touch){.site = s->site};
    for (int axis = s->site.part->domain.rank - 1; axis >= 0; axis--) {
        touch->iteration[axis] = spread(number % s->taken[axis], s->taken[axis], s->extents[axis]);
        number /= s->taken[axis];
    }
    if (!tape_run(&s->tape, s->plan->signature.layout.symbols, touch->iteration, s->slots))
        return false;
    for (uint32_t i = 0; i < s->guards.count; i += 2) {
        int64_t index = s->slots[s->guards.items[i]];
        if (index < 0 || index >= s->slots[s->guards.items[i + 1]]) return false;
    }
    for (int axis = 0; axis < buffer->shape.rank; axis++)
        touch->element[axis] = s->slots[s->element[axis]];
    *byte = ((uint64_t)s->address + (uint64_t)s->slots[s->offset]) * dtype_bytes(buffer->dtype);
    return true;
}

/* Whether two iterations lie in one run of `group` iterations, in row-major order. */
static bool in_one_group(const Sampler *s, const Touch *a, const Touch *b, int64_t group) {
    if (a->site.part != b->site.part) return false;
    int64_t x = 0, y = 0;
    for (int axis = 0; axis < a->site.part->domain.rank; axis++) {
        x = x * s->extents[axis] + a->iteration[axis];
        y = y * s->extents[axis] + b->iteration[axis];
    }
    return x / group == y / group;
}

/* The last reads are tried first: they are the likeliest to come after the store. */
static bool find_collision(const Sampler *reads, const Sampler *writes, const Table *written,
                           Witness *witness) {
    int bytes = dtype_bytes(reads->site.access->buffer->dtype);
    for (int64_t read = reads->count; read-- > 0;) {
        uint64_t first, unused;
        if (!take_sample(reads, read, &witness->read, &first)) continue;
        for (uint64_t byte = first; byte < first + bytes; byte++) {
            uint32_t write;
            if (table_find(written, &byte, sizeof byte, &write) &&
                take_sample(writes, write, &witness->write, &unused) &&
                !in_one_group(reads, &witness->read, &witness->write,
                              witness->far ? MOST_LANES : 1))
                return true;
        }
    }
    return false;
}

Witness find_witness(const Plan *plan, const Verdict *verdict) {
    Sampler writes = start_sampler(plan, &verdict->write);
    Table written = {0};
    Witness witness = {.proved = true};
    int bytes = dtype_bytes(verdict->write.access->buffer->dtype);
    for (uint32_t write = 0; write < writes.count; write++) {
        uint64_t first;
        if (!take_sample(&writes, write, &witness.write, &first)) continue;
        for (uint64_t byte = first; byte < first + bytes; byte++)
            table_set(plan->cx, &written, &byte, sizeof byte, write);
    }
    for (int far = 1; far >= 0; far--) {
        witness.far = far;
        for (uint32_t i = 0; i < verdict->racing.count && i < MAX_READS; i++) {
            Sampler reads = start_sampler(plan, &verdict->racing.items[i]);
            if (find_collision(&reads, &writes, &written, &witness)) return witness;
        }
    }
    return (Witness){.read.site = verdict->racing.items[0], .write.site = verdict->write};
}
