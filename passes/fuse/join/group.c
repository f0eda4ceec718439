/* Gathers a group, from its last nest backwards. A nest joins if that saves a pass over memory or a
 * launch: the group reads what it makes, or it reads what the group reads. */
#include "passes/fuse/join/join.h"

enum { MAX_REDUCTIONS = 8, MAX_GROUP_STEPS = 1024, FEWEST_SHARING_ROWS = 1024 };

static const Access *result_of(const LoopNest *nest) { return &nest->stores.items[0].access; }

static const Member *find_member(const Group *group, const Item *item) {
    for (int i = 0; i < group->count; i++)
        if (group->members[i].item == item) return &group->members[i];
    return NULL;
}

/* How a nest lies in the group */

/* Where every operand is a broadcast, as over all pairs, a thread takes several rows at once. It
 * keeps their operands in registers, and loads the others once for all of them. */
static void order_nest(Plan *plan, LoopNest *nest, int8_t *order) {
    const Step *factor = nest->kind == NEST_MATMUL ? nest->matmul.factors[MATRIX_B] : NULL;
    const Access *guide = factor ? factor->access : find_guide(plan, nest);
    Axes reduced = reduced_axes(nest);
    order_axes(plan, nest, guide, order);
    if (nest->kind != NEST_REDUCE || reads_each_once(nest) ||
        size_at_most(plan, shape_count(plan->exprs, &nest->domain, ~reduced),
                     FEWEST_SHARING_ROWS - 1))
        return;
    for (int turn = 0, at = 0; turn < 2; turn++)
        for (int axis = 0; axis < nest->domain.rank; axis++)
            if (has_axis(reduced, axis) != turn) order[at++] = (int8_t)axis;
}

/* Maps the group's iterations along these axes onto the member's, if it has as many. */
static bool lay_over(const Group *group, Axes axes, Member *member) {
    const Plan *plan = group->joiner->plan;
    const Index whole = index_of_domain(plan->exprs, &group->domain);
    const Shape *own = &member->item->nest->domain;
    Shape shape = {0};
    Index index = {0};
    for (int axis = 0; axis < group->domain.rank; axis++) {
        if (!has_axis(axes, axis)) continue;
        index.at[shape.rank] = whole.at[axis];
        shape.extents[shape.rank++] = group->domain.extents[axis];
    }
    if (shape_elements(plan->exprs, &shape) != shape_elements(plan->exprs, own)) return false;
    if (!shapes_identical(&shape, own)) index = index_reshaped(plan->exprs, &index, &shape, own);
    member->point.index = index;
    member->map = rewrite_coordinates(plan, &index);
    return true;
}

static bool place_reduction(const Group *group, Member *member) {
    const LoopNest *nest = member->item->nest;
    Axes longs = long_axes(&group->domain), reduced = reduced_axes(nest);
    Op op = nest_reduction(nest)->op;
    if (!shapes_identical(&nest->domain, &group->domain)) return false;
    lay_over(group, all_axes(group->domain.rank), member);
    if (op_kind(op) == KIND_SCAN) {
        member->grain = PER_ELEMENT;
        return reduced == group->reduced && (group->reach <= JOIN_ROWS || streams_scans(group));
    }
    if (streams_scans(group)) return false;
    member->grain = reduced == group->reduced ? PER_ROW : PER_COLUMN;
    if (member->grain == PER_ROW) return op != OP_MATMUL || group->count == 0;
    for (int axis = 0; axis < group->domain.rank; axis++)
        if (group->domain.extents[axis]->low == 0 && !has_axis(longs, axis)) return false;
    return group->reach == JOIN_COLUMNS &&
           (op == OP_SUM || op == OP_MEAN || op == OP_MAX || op == OP_MIN) &&
           (reduced & longs) == (longs & ~group->reduced);
}

/* A scan from the end is a scan between two flips. What reads one through a flip goes backwards. */
static void follow_flip(const Group *group, Member *member) {
    const Plan *plan = group->joiner->plan;
    const Node *scan = nest_reduction(group->model->nest);
    if (!is_scan(scan) || !shapes_identical(&member->item->nest->domain, &group->domain)) return;
    int dim = scan->attributes.dim;
    Expr last = expr_offset(plan->exprs, group->domain.extents[dim], -1);
    Index flipped = member->point.index;
    flipped.at[dim] = expr_sub(plan->exprs, last, flipped.at[dim]);
    FOR_EACH (step, member->item->nest->steps) {
        if (!(*step)->access || (*step)->node != scan ||
            (*step)->access->index.at[dim] != flipped.at[dim])
            continue;
        member->point.index = flipped;
        member->map = rewrite_coordinates(plan, &flipped);
    }
}

static bool place(const Group *group, Member *member) {
    LoopNest *nest = member->item->nest;
    if (!member->item->movable) return false;
    if (nest_reduction(nest)) return place_reduction(group, member);
    /* A barrier can serve it here too, if its elements move only within rows. */
    if (nest->pending.repair &&
        (group->reach > JOIN_ROWS || !shapes_identical(&nest->domain, &group->domain) ||
         nest->pending.moved & ~group->reduced))
        return false;
    member->grain = PER_ROW;
    if (!nest->pending.repair && !streams_scans(group) && lay_over(group, ~group->reduced, member))
        return true;
    member->grain = PER_ELEMENT;
    if ((group->reach > JOIN_ROWS && !streams_scans(group)) ||
        !lay_over(group, all_axes(group->domain.rank), member))
        return false;
    follow_flip(group, member);
    int8_t order[MAX_RANK];
    order_nest(group->joiner->plan, nest, order);
    return !shapes_identical(&nest->domain, &group->domain) ||
           reduces_innermost(&group->domain, order, group->reduced) ==
               reduces_innermost(&group->domain, group->order, group->reduced);
}

static bool same_element(const Member *a, const Access *by_a, const Member *b, const Access *by_b) {
    for (int axis = 0; axis < by_a->buffer->shape.rank; axis++) {
        Expr at = expr_rewrite(a->map, by_a->index.at[axis]);
        if (at->kind == EXPR_TOO_LARGE || at != expr_rewrite(b->map, by_b->index.at[axis]))
            return false;
    }
    return true;
}

static bool runs_per_element(const Member *member) {
    return member->grain == PER_ELEMENT || nest_reduction(member->item->nest);
}

/* Keeping reads ahead of stores */

/* Whether all that `reader` reads of what `writer` updates is read by the thread that stores it. */
static bool reads_in_step(const Plan *plan, const Member *reader, const Member *writer) {
    FOR_EACH (store, writer->item->nest->stores) {
        const Buffer *target = store->access.buffer;
        FOR_EACH (step, reader->item->nest->steps) {
            const Access *read = (*step)->access;
            if (target->kind != BUFFER_INPUT || !read ||
                !buffers_overlap(plan, read->buffer, target))
                continue;
            if (writer->grain != PER_ELEMENT || read->indirect || !runs_per_element(reader) ||
                !same_tensor(plan, read->buffer, target) ||
                !same_element(reader, read, writer, &store->access))
                return false;
        }
    }
    return true;
}

static bool reads_stay_safe(const Group *group, const Member *member) {
    const Plan *plan = group->joiner->plan;
    FOR_EACH (step, member->item->nest->steps) {
        if ((*step)->access && member->item->slot != group->slot &&
            last_conflict(plan, &group->joiner->effects, (*step)->access->buffer, false,
                          group->slot->time) > member->item->when.time)
            return false;
    }
    for (const Member *other = group->members; other < group->members + group->count; other++)
        if (!reads_in_step(plan, member, other) || !reads_in_step(plan, other, member))
            return false;
    return true;
}

/* Taking a nest in */

/* Whether `user` can have what `maker` stores straight from it. A guard does not matter, since
 * nothing uses a value where that fails. */
static bool can_hand_over(Group *group, const Member *maker, const Member *user) {
    const LoopNest *made_by = maker->item->nest, *used_by = user->item->nest;
    const Access *result = result_of(made_by);
    bool reads = false;
    FOR_EACH (step, used_by->steps) {
        const Access *read = (*step)->access;
        if (!read || read->buffer != result->buffer) continue;
        reads = true;
        if (!same_element(maker, result, user, read)) return false;
    }
    if (!reads) return true;
    if (maker->grain == PER_COLUMN || (maker->grain == PER_ELEMENT && !runs_per_element(user)))
        return false;
    if (!runs_per_element(user) || streams_scans(group)) return true;
    bool is_softmax = nest_reduction(made_by) && nest_reduction(made_by)->op == OP_MAX &&
                      nest_reduction(used_by) && nest_reduction(used_by)->op == OP_SUM;
    group->needs_rows |= !is_softmax;
    return group->reach <= (is_softmax ? JOIN_MAXIMA : JOIN_ROWS);
}

static bool has_room(const Group *group, const LoopNest *nest) {
    int64_t steps = nest->steps.count;
    int reductions = nest_reduction(nest) != NULL;
    for (int i = 0; i < group->count; i++) {
        steps += group->members[i].item->nest->steps.count;
        reductions += nest_reduction(group->members[i].item->nest) != NULL;
    }
    return group->count == 0 ||
           (group->count < MAX_MEMBERS && reductions <= MAX_REDUCTIONS && steps <= MAX_GROUP_STEPS);
}

/* Whether later kernels can read from memory what it makes, all of which is one buffer. */
static bool is_maker(const Group *group, const Item *item) {
    const Store *store = &item->nest->stores.items[0];
    return item->nest->stores.count == 1 && store->buffer && !store->indexed &&
           only_writer(group->joiner, store->access.buffer);
}

static bool admit(Group *group, Item *item);

/* Nothing may read the result before the group has run. Readers that would run just after it come
 * along if they can. */
static bool serve_readers(Group *group, Member *maker) {
    const Buffer *result = result_of(maker->item->nest)->buffer;
    const Timestamps *reads = &uses_in(group->joiner, result)->reads;
    maker->stored = result->kind != BUFFER_TEMPORARY;
    FOR_EACH (read, *reads) {
        Item *reader = (Item *)*read;
        if (!reader->when.gone && !find_member(group, reader) &&
            reader->when.time < group->slot->time)
            return false;
    }
    for (int i = 0; i < group->count; i++)
        if (!can_hand_over(group, maker, &group->members[i])) return false;
    FOR_EACH (read, *reads) {
        Item *reader = (Item *)*read;
        if (reader->when.gone || find_member(group, reader)) continue;
        int count = group->count;
        bool needed_rows = group->needs_rows;
        bool comes = reader->slot == group->slot && admit(group, reader) &&
                     can_hand_over(group, maker, &group->members[group->count - 1]);
        if (comes) continue;
        group->count = count;
        group->needs_rows = needed_rows;
        maker->stored = true;
    }
    return true;
}

/* A member that comes along must not read what an earlier one makes. */
static bool reads_a_member(const Group *group, const Item *item) {
    FOR_EACH (step, item->nest->steps) {
        for (int i = 0; (*step)->access && i < group->count; i++) {
            const Item *other = group->members[i].item;
            if (other->when.time < item->when.time &&
                result_of(other->nest)->buffer == (*step)->access->buffer)
                return true;
        }
    }
    return false;
}

static bool admit(Group *group, Item *item) {
    Member member = {item, .stored = true};
    bool moves = item->slot != group->slot, needed_rows = group->needs_rows;
    int count = group->count;
    if (!has_room(group, item->nest) || !place(group, &member) || reads_a_member(group, item) ||
        (moves && !is_maker(group, item)))
        return false;
    if ((moves && !serve_readers(group, &member)) || !has_room(group, item->nest) ||
        !reads_stay_safe(group, &member)) {
        group->count = count;
        group->needs_rows = needed_rows;
        return false;
    }
    group->has_columns |= member.grain == PER_COLUMN;
    group->needs_rows |= member.grain == PER_ELEMENT;
    group->members[group->count++] = member;
    return true;
}

static void consider(const Group *group, Item *item, Item **latest) {
    if (item->movable && item->tried != group->joiner->groups &&
        item->when.time < group->slot->time && (!*latest || item->when.time > (*latest)->when.time))
        *latest = item;
}

/* The latest nest not yet tried that makes what a member reads, or is a reduction of it. */
static Item *next_candidate(const Group *group, const Items *neighbours) {
    Item *latest = NULL;
    for (int i = 0; i < group->count; i++) {
        bool streams = reads_each_once(group->members[i].item->nest);
        FOR_EACH (step, group->members[i].item->nest->steps) {
            if (!(*step)->access) continue;
            Item *writer = only_writer(group->joiner, (*step)->access->buffer);
            if (writer) consider(group, writer, &latest);
            const Timestamps *reads = &uses_in(group->joiner, (*step)->access->buffer)->reads;
            uint32_t seen = reads_throughout(*step) || !streams ? 0 : NEAREST_READERS;
            for (uint32_t r = reads->count; r-- > 0 && seen++ < NEAREST_READERS;) {
                Item *reader = (Item *)reads->items[r];
                if (nest_reduction(reader->nest)) consider(group, reader, &latest);
            }
        }
    }
    FOR_EACH (neighbour, *neighbours) consider(group, *neighbour, &latest);
    return latest;
}

bool gather_group(Group *group, Joiner *joiner, Item *seed, const Item *model, Reach reach) {
    group->joiner = joiner;
    group->slot = seed->slot;
    group->model = model;
    group->reach = reach;
    group->domain = model->nest->domain;
    group->reduced = reduced_axes(model->nest);
    group->count = 0;
    group->has_columns = group->needs_rows = false;
    joiner->groups++;
    order_nest(joiner->plan, model->nest, group->order);
    if (reach <= JOIN_ROWS && !reduces_innermost(&group->domain, group->order, group->reduced))
        return false;
    if (!admit(group, seed)) return false;
    if (seed->nest->steps.count > MAX_GROUP_STEPS) return seed == model;
    for (Item *item; (item = next_candidate(group, &model->slot->siblings));) {
        item->tried = joiner->groups;
        admit(group, item);
    }
    return find_member(group, model) != NULL;
}
