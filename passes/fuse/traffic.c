/* Bytes are counted for one element of the value, from dtypes and from which operands are
 * broadcast, so that no size or stride matters. Nests and kernels do not exist yet, and are
 * foreseen: stores of one shape are one nest, and reductions of one shape over the same axes are
 * one kernel, with the elementwise users of their results. Each question looks at a bounded number
 * of nodes. */
#include "passes/fuse/traffic.h"

enum {
    MOST_READERS = 8, /* with more nests than this, a value is kept */
    MOST_NODES = 64   /* if each would recompute more nodes than this */
};

/* A nest that needs a node. */
typedef struct {
    const Node *root;      /* what the nest stores */
    uint64_t nest, kernel; /* hashes */
    bool by_rows;          /* its kernel is a reduction's */
    bool whole;            /* it takes each element once, as no slice or broadcast does */
    bool returns;          /* it does no more than store the node as a result */
} Reader;

typedef VEC(Reader) Readers;

typedef struct {
    Readers readers;
    const Node *last; /* of the nodes behind it that must be materialized, the last to run */
    uint32_t stage;   /* the kernels in a row that it waits for, its own included */
    uint32_t walk;    /* the latest that came here */
    bool is_result;
} Notes;

struct Traffic {
    Context *cx;
    const bool *kept;
    Notes *notes; /* by node */
    uint32_t walk;
};

/* Foreseeing the kernels */

static bool is_reduction(const Node *node) {
    return node && (op_kind(node->op) == KIND_REDUCTION || is_scan(node));
}

static uint64_t hash_shape(const Shape *shape) {
    uint64_t hash = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        hash = hash_word(hash + shape->extents[axis]->id);
    return hash;
}

static uint64_t hash_rows(const Node *reduction) {
    return hash_word(hash_shape(&reduction->operands[0]->shape) + combined_axes(reduction));
}

static void find_stage(Traffic *t, const Node *node) {
    Notes *own = &t->notes[node->id];
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const Notes *operand = &t->notes[node->operands[i]->id];
        if (operand->stage <= own->stage) continue;
        own->stage = operand->stage;
        own->last = operand->last;
    }
    if (!must_materialize(node)) return;
    own->stage +=
        !is_reduction(node) || !is_reduction(own->last) || hash_rows(node) != hash_rows(own->last);
    own->last = node;
}

/* The nest that would compute `root` if it were materialized. */
static Reader reader_of(const Traffic *t, const Node *root) {
    const Notes *notes = &t->notes[root->id];
    const Node *last = notes->last;
    Reader reader = {root, root->id, root->id, .whole = true};
    reader.by_rows = is_reduction(last) &&
                     (last == root || shapes_identical(&last->operands[0]->shape, &root->shape));
    if (reader.by_rows) reader.kernel = hash_rows(last) + notes->stage;
    return reader;
}

static void add_reader(Traffic *t, const Node *node, Reader reader) {
    Readers *readers = &t->notes[node->id].readers;
    FOR_EACH (known, *readers) {
        if (known->nest != reader.nest) continue;
        reader.whole |= known->whole;
        reader.returns &= known->returns;
        if (reader.by_rows && !known->by_rows) *known = reader;
        known->whole = reader.whole;
        known->returns = reader.returns;
        return;
    }
    if (readers->count <= MOST_READERS) VEC_PUSH(t->cx, *readers, reader);
}

static void add_store(Traffic *t, const Node *value, bool returns) {
    Reader reader = reader_of(t, value);
    reader.nest = hash_shape(&value->shape);
    if (!reader.by_rows) reader.kernel = reader.nest;
    reader.returns = returns;
    t->notes[value->id].is_result |= returns;
    add_reader(t, value, reader);
}

Traffic *traffic_begin(const Plan *plan, const bool *kept) {
    const Graph *graph = plan->graph;
    Traffic *t = NEW(plan->cx, Traffic);
    *t = (Traffic){plan->cx, kept, NEW_ARRAY(plan->cx, Notes, graph->nodes.count), 0};
    FOR_EACH (node, graph->nodes) find_stage(t, *node);
    FOR_EACH (output, graph->outputs) add_store(t, output->value, true);
    FOR_EACH (update, graph->updates) {
        if (!update_is_indexed(update)) add_store(t, update->value, false);
        for (int i = 1; update_is_indexed(update) && i <= 2; i++)
            add_store(t, update->value->operands[i], false);
    }
    return t;
}

void traffic_settle(Traffic *t, const Node *node) {
    Reader own = reader_of(t, node);
    const Readers readers = t->kept[node->id] ? (Readers){&own, 1, 1} : t->notes[node->id].readers;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        if (op_kind(operand->op) == KIND_SOURCE || must_materialize(operand)) continue;
        bool whole =
            !broadcasts(node, operand) && node->op != OP_SLICE && (!op_gathers(node->op) || i > 0);
        FOR_EACH (entry, readers) {
            Reader reader = *entry;
            reader.whole &= whole;
            reader.returns = false;
            /* Stores that have only a scalar in common are not one nest. */
            if (operand->shape.rank == 0 && node->shape.rank > 0) reader.nest = node->id;
            add_reader(t, operand, reader);
        }
    }
}

/* Counting bytes */

/* What computing the node reads, but for what this walk has met already. It enters no more than
 * `*budget` nodes, and leaves that negative if there were more. */
static double bytes_behind(Traffic *t, const Node *node, int *budget) {
    double bytes = 0;
    for (uint32_t i = 0; i < node->operand_count; i++) {
        const Node *operand = node->operands[i];
        if (t->notes[operand->id].walk == t->walk) continue;
        t->notes[operand->id].walk = t->walk;
        double own = 0;
        if (operand->op == OP_INPUT || must_materialize(operand) || t->kept[operand->id])
            own = dtype_bytes(operand->dtype);
        else if (operand->operand_count > 0 && --*budget >= 0)
            own = bytes_behind(t, operand, budget);
        if (own > 0 && !broadcasts(node, operand)) bytes += own;
    }
    return node->op == OP_CAT ? bytes / node->operand_count : bytes;
}

/* What the kernel reads only in order to recompute the node. */
static double bytes_to_recompute(Traffic *t, const Node *node, uint64_t kernel) {
    t->notes[node->id].walk = ++t->walk;
    FOR_EACH (reader, t->notes[node->id].readers) {
        if (reader->kernel == kernel && reader->root != node)
            bytes_behind(t, reader->root, &(int){MOST_NODES});
    }
    return bytes_behind(t, node, &(int){MOST_NODES});
}

/* Gives how many kernels take the node whole, and counts those that would read it back. */
static int list_kernels(const Readers *readers, uint64_t *kernels, int *reads) {
    bool reads_back[MOST_READERS + 1] = {0};
    int count = 0;
    FOR_EACH (reader, *readers) {
        if (!reader->whole) continue;
        int at = 0;
        while (at < count && kernels[at] != reader->kernel) at++;
        if (at == count) kernels[count++] = reader->kernel;
        *reads += !reads_back[at] && !reader->returns;
        reads_back[at] |= !reader->returns;
    }
    return count;
}

/* Its operand has the same readers, and takes no more memory. */
static bool defers_to_operand(const Node *node) {
    if (node->op == OP_CAST)
        return dtype_bytes(node->operands[0]->dtype) < dtype_bytes(node->dtype);
    return op_kind(node->op) == KIND_VIEW && node->operand_count == 1 && node->op != OP_SLICE;
}

bool is_worth_keeping(Traffic *t, const Node *node) {
    const Notes *notes = &t->notes[node->id];
    uint64_t kernels[MOST_READERS + 1];
    int reads = 0, count = list_kernels(&notes->readers, kernels, &reads), budget = MOST_NODES;
    bool is_crowded = notes->readers.count > MOST_READERS;
    if (defers_to_operand(node) || (count < 2 && !is_crowded)) return false;
    t->walk++;
    double once = bytes_behind(t, node, &budget);
    if (is_crowded && budget < 0) return true;
    double keeping = once + (reads + !notes->is_result) * dtype_bytes(node->dtype), recomputing = 0;
    if (!long_axes(&node->shape) || count * once <= keeping) return false;
    for (int i = 0; i < count; i++) recomputing += bytes_to_recompute(t, node, kernels[i]);
    return keeping < recomputing;
}
