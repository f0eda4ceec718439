/* A slot holds one temporary after another, and is as large as the largest. Free slots are listed
 * by the power of two of their size, so that finding one takes constant time. */
#include "runtime/exec/workspace.h"

enum {
    TEMPORARY_ALIGNMENT = 256,
    SIZE_CLASSES = 64,
    LOOSEST_FIT = 4 /* classes; a larger slot is kept for a temporary that needs it */
};

typedef struct {
    uint32_t buffer;
    bool begins;
} Event;

struct Lifetimes {
    VEC(Event) events;
    uint32_t buffer_count;
};

typedef VEC(uint32_t) Numbers;

static void note_use(const Plan *plan, Numbers *used, uint32_t buffer) {
    if (plan->buffers.items[buffer]->kind == BUFFER_TEMPORARY) VEC_PUSH(plan->cx, *used, buffer);
}

static Numbers temporaries_of(const Plan *plan, const Kernel *kernel) {
    Numbers used = {0};
    const LibraryCall *call = kernel->library;
    for (int i = 0; call && i <= MATRIX_COUNT; i++) {
        const Buffer *buffer = i < MATRIX_COUNT ? call->matrices[i].buffer : call->scratch;
        if (buffer) note_use(plan, &used, buffer->id);
    }
    if (call) return used;
    FOR_EACH (param, kernel->code->params) {
        for (uint32_t row = 0; param_reaches_buffer(*param) && row < param_count(*param); row++)
            note_use(plan, &used, param_entry(*param, row)->index);
    }
    return used;
}

Lifetimes *lifetimes_create(Context *cx, const Plan *plan) {
    Lifetimes *lifetimes = NEW(cx, Lifetimes);
    lifetimes->buffer_count = plan->buffers.count;
    Numbers *used = NEW_ARRAY(cx, Numbers, plan->kernels.count);
    uint32_t *uses_left = NEW_ARRAY(cx, uint32_t, plan->buffers.count);
    bool *begun = NEW_ARRAY(cx, bool, plan->buffers.count);
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        used[i] = temporaries_of(plan, plan->kernels.items[i]);
        FOR_EACH (buffer, used[i]) uses_left[*buffer]++;
    }
    for (uint32_t i = 0; i < plan->kernels.count; i++) {
        FOR_EACH (buffer, used[i]) {
            if (!begun[*buffer]) VEC_PUSH(cx, lifetimes->events, (Event){*buffer, true});
            begun[*buffer] = true;
        }
        FOR_EACH (buffer, used[i]) {
            if (--uses_left[*buffer] == 0) VEC_PUSH(cx, lifetimes->events, (Event){*buffer, false});
        }
    }
    return lifetimes;
}

size_t workspace_spread(Context *cx, size_t *places, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        size_t bytes = places[i];
        if (bytes == 0) continue;
        places[i] = total + -total % TEMPORARY_ALIGNMENT;
        if (bytes > PTRDIFF_MAX / 2 || places[i] + bytes > PTRDIFF_MAX / 2)
            fail(cx, FW_ERR_NO_MEMORY, "the temporaries would not fit in any memory");
        total = places[i] + bytes;
    }
    return total;
}

static int size_class(size_t bytes) { return 63 - __builtin_clzll(bytes | TEMPORARY_ALIGNMENT); }

/* The list of the slots that fit best, or else that grow least. NULL if none is free. */
static uint32_t *best_list(uint32_t *lists, size_t bytes) {
    int own = size_class(bytes);
    for (int larger = own; larger <= own + LOOSEST_FIT && larger < SIZE_CLASSES; larger++)
        if (lists[larger]) return &lists[larger];
    for (int smaller = own - 1; smaller >= 0; smaller--)
        if (lists[smaller]) return &lists[smaller];
    return NULL;
}

/* Slots count from 1, and slot 0 is empty. */
size_t workspace_share(Context *cx, const Lifetimes *lifetimes, size_t *places) {
    uint32_t most = lifetimes->events.count / 2 + 1, count = 1, lists[SIZE_CLASSES] = {0};
    size_t *slots = NEW_ARRAY(cx, size_t, most);
    uint32_t *next = NEW_ARRAY(cx, uint32_t, most);
    uint32_t *slot_of = NEW_ARRAY(cx, uint32_t, lifetimes->buffer_count);
    FOR_EACH (event, lifetimes->events) {
        size_t bytes = places[event->buffer];
        uint32_t *slot = &slot_of[event->buffer];
        if (event->begins) {
            uint32_t *list = best_list(lists, bytes);
            *slot = list ? *list : count++;
            if (list) *list = next[*slot];
            if (bytes > slots[*slot]) slots[*slot] = bytes;
        } else {
            uint32_t *list = &lists[size_class(slots[*slot])];
            next[*slot] = *list;
            *list = *slot;
        }
    }
    size_t total = workspace_spread(cx, slots, count);
    for (uint32_t i = 0; i < lifetimes->buffer_count; i++) places[i] = slots[slot_of[i]];
    return total;
}
