/* A context is an arena and a way out. Code that owns only arena memory reports a failure with
 * fail(), which jumps to the innermost context_protect(). Never jump across a foreign frame, a
 * lock or a live CUDA, NVRTC or LLVM handle: such code returns a status (see error.h). */
#ifndef FW_SUPPORT_CONTEXT_H
#define FW_SUPPORT_CONTEXT_H

#include "support/error.h"

#include <setjmp.h>
#include <stdbool.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct Chunk Chunk;

/* All zeros is an empty context. */
typedef struct {
    Chunk *chunks;
    char *next;
    size_t left;
    size_t held;   /* bytes, in all chunks */
    size_t filled; /* of those, in the chunks that allocations share */
    /* Unless it is 0, to hold more fails with FW_ERR_INVALID and the message `too_much`. */
    size_t most;
    const char *too_much;
    fw_error *error; /* never NULL inside context_protect */
    jmp_buf *on_failure;
} Context;

/* Runs body(argument), and returns FW_OK or the status that it failed with. Calls may nest.
 * `error` may be NULL. The body has the default floating-point environment, so that a host
 * program's rounding mode or flushing to zero never reaches a literal or a plan. */
fw_status context_protect(Context *cx, fw_error *error, void (*body)(void *), void *argument);
void context_release(Context *cx);
/* A context that allocates from `memory`, aligned to 16 bytes, until that runs out. */
Context context_on(void *memory, size_t bytes);
/* Runs `body` with a context whose memory goes when it returns, and which fails as `cx` does. */
void run_in_scratch(Context *cx, void (*body)(Context *scratch, void *), void *argument);

_Noreturn void fail(Context *cx, fw_status status, const char *format, ...) PRINTF_LIKE(3, 4);
/* Leaves with the failure that is already in cx->error. */
_Noreturn void fail_again(Context *cx);
/* Leaves unless `status`, from a function that was given cx->error, is FW_OK. */
void fail_unless_ok(Context *cx, fw_status status);

/* States an invariant of Fusewire's own. */
#define REQUIRE(cx, condition) \
    ((condition) ? (void)0 : fail(cx, FW_ERR_INTERNAL, "%s: expected %s", __func__, #condition))

/* Zeroed, aligned to 16 bytes, and never NULL. */
void *context_alloc(Context *cx, size_t count, size_t size) __attribute__((returns_nonnull));
void *context_copy(Context *cx, const void *items, size_t count, size_t size)
    __attribute__((returns_nonnull));
char *context_string(Context *cx, const char *text, size_t length);
char *context_format(Context *cx, const char *format, ...) PRINTF_LIKE(2, 3);

#define NEW(cx, Type) ((Type *)context_alloc(cx, 1, sizeof(Type)))
#define NEW_ARRAY(cx, Type, count) ((Type *)context_alloc(cx, count, sizeof(Type)))

/* A growing array in a context. All zeros is an empty one. Growth moves the items. */
#define VEC(Type)                 \
    struct {                      \
        Type *items;              \
        uint32_t count, capacity; \
    }

void *vec_grow(Context *cx, const void *items, uint32_t *capacity, size_t size)
    __attribute__((returns_nonnull));

#define VEC_PUSH(cx, vec, ...)                                                        \
    do {                                                                              \
        __typeof__(*(vec).items) pushed_[1];                                          \
        pushed_[0] = (__VA_ARGS__);                                                   \
        if ((vec).count == (vec).capacity || !(vec).items)                            \
            (vec).items = vec_grow(cx, (vec).items, &(vec).capacity, sizeof pushed_); \
        (vec).items[(vec).count++] = pushed_[0];                                      \
    } while (0)

/* Declares `item` as a pointer to each element. The body must not grow the array. */
/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is a declarator. */
#define FOR_EACH(item, vec)                                                                       \
    for (__typeof__(*(vec).items) *item = (vec).items; item && item != (vec).items + (vec).count; \
         item++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
