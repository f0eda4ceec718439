/* A slot holds one temporary after another, and is as large as the largest. Free slots are listed
 * by the power of two of their size, so that finding one takes constant time. */
#include "runtime/exec/workspace.h"

enum {
    TEMPORARY_ALIGNMENT = 256,
    SIZE_CLASSES = 64,
    LOOSEST_FIT = 4 /* classes; a larger slot is kept for a temporary that needs it */
};

Lifetimes workspace_lifetimes(Context *cx, const Executable *executable) {
    Lifetimes events = {0};
    uint32_t *uses_left = NEW_ARRAY(cx, uint32_t, executable->buffers.count);
    bool *begun = NEW_ARRAY(cx, bool, executable->buffers.count);
    FOR_EACH (launch, executable->launches) {
        FOR_EACH (use, launch->uses) uses_left[use->buffer]++;
    }
    FOR_EACH (launch, executable->launches) {
        FOR_EACH (use, launch->uses) {
            if (use->buffer < executable->argument_count || begun[use->buffer]) continue;
            begun[use->buffer] = true;
            VEC_PUSH(cx, events, (LifetimeEvent){use->buffer, true});
        }
        FOR_EACH (use, launch->uses) {
            if (begun[use->buffer] && --uses_left[use->buffer] == 0)
                VEC_PUSH(cx, events, (LifetimeEvent){use->buffer, false});
        }
    }
    return events;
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
size_t workspace_share(Context *cx, const Executable *executable, size_t *places) {
    uint32_t most = executable->lifetimes.count / 2 + 1, count = 1, lists[SIZE_CLASSES] = {0};
    size_t *slots = NEW_ARRAY(cx, size_t, most);
    uint32_t *next = NEW_ARRAY(cx, uint32_t, most);
    uint32_t *slot_of = NEW_ARRAY(cx, uint32_t, executable->buffers.count);
    FOR_EACH (event, executable->lifetimes) {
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
    for (uint32_t i = 0; i < executable->buffers.count; i++) places[i] = slots[slot_of[i]];
    return total;
}
