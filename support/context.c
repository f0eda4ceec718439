#include "support/context.h"

#include "support/floats.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { ALIGNMENT = 16, LARGE_ITEM_BYTES = 32 };

#ifndef __has_feature
#define __has_feature(feature) 0 /* NOLINT(bugprone-reserved-identifier): Clang's */
#endif

/* With a chunk for each allocation, AddressSanitizer sees overruns between them, and a test can
 * fail each one. */
#if defined(FUSEWIRE_NO_CHUNKS) || defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
enum { CHUNK_BYTES = 0 };
#else
enum { CHUNK_BYTES = 32 * 1024 };
#endif

/* A context that holds much goes on in huge pages, since faults on small ones would take a quarter
 * of the time to plan a large graph. To align its chunks would double the address space that they
 * take. Each leaves room for malloc's header, so that Linux aligns most of them anyway. */
enum { MUCH_BYTES = 2 << 20, LARGE_CHUNK_BYTES = (8 << 20) - 64, PAGE_BYTES = 4096 };

struct Chunk {
    Chunk *older;
    _Alignas(ALIGNMENT) char bytes[];
};

/* Its own function, so that no variable changes between setjmp and longjmp. */
static bool run_body(Context *cx, void (*body)(void *), void *argument) {
    jmp_buf on_failure;
    cx->on_failure = &on_failure;
    if (setjmp(on_failure) != 0) {
        cx->on_failure = NULL;
        return false;
    }
    body(argument);
    cx->on_failure = NULL;
    return true;
}

fw_status context_protect(Context *cx, fw_error *error, void (*body)(void *), void *argument) {
    fw_error unwanted;
    fw_error *outer_error = cx->error;
    jmp_buf *outer_exit = cx->on_failure;
    cx->error = error ? error : &unwanted;
    cx->error->status = FW_OK;
    fenv_t callers;
    bool switched = !outer_exit && use_default_floats(&callers);
    fw_status status = run_body(cx, body, argument) ? FW_OK : cx->error->status;
    if (switched) fesetenv(&callers);
    cx->error = outer_error;
    cx->on_failure = outer_exit;
    return status;
}

void context_release(Context *cx) {
    Chunk *chunk = cx->chunks;
    *cx = (Context){0};
    while (chunk) {
        Chunk *older = chunk->older;
        free(chunk);
        chunk = older;
    }
}

Context context_on(void *memory, size_t bytes) { return (Context){.next = memory, .left = bytes}; }

void fail_again(Context *cx) { longjmp(*cx->on_failure, 1); }

void fail_unless_ok(Context *cx, fw_status status) {
    if (status != FW_OK) fail_again(cx);
}

void fail(Context *cx, fw_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_record_list(cx->error, status, format, arguments);
    va_end(arguments);
    if (status == FW_ERR_INTERNAL)
        error_record(cx->error, status, "internal error: %s", cx->error->message);
    fail_again(cx);
}

static void require_room(Context *cx, size_t bytes) {
    if (cx->most && cx->held + bytes > cx->most) fail(cx, FW_ERR_INVALID, "%s", cx->too_much);
}

static char *add_chunk(Context *cx, Chunk *chunk, size_t bytes) {
    if (!chunk) fail(cx, FW_ERR_NO_MEMORY, "out of host memory");
    chunk->older = cx->chunks;
    cx->chunks = chunk;
    cx->held += bytes;
    return chunk->bytes;
}

static size_t next_chunk_bytes(const Context *cx) {
    return cx->filled < MUCH_BYTES ? CHUNK_BYTES : LARGE_CHUNK_BYTES;
}

static void refill(Context *cx) {
    size_t bytes = next_chunk_bytes(cx);
    require_room(cx, bytes);
    Chunk *chunk = malloc(sizeof(Chunk) + bytes);
    if (chunk && bytes == LARGE_CHUNK_BYTES) /* only a hint */
        madvise((char *)chunk - (uintptr_t)chunk % PAGE_BYTES, bytes, MADV_HUGEPAGE);
    cx->next = add_chunk(cx, chunk, bytes);
    cx->left = bytes;
    cx->filled += bytes;
}

/* Zeroed, or else a copy of `items`. */
static void *allocate(Context *cx, const void *items, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
        fail(cx, FW_ERR_NO_MEMORY, "out of host memory");
    size_t padded = (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    if (padded > cx->left || !cx->next || CHUNK_BYTES == 0) {
        if (CHUNK_BYTES == 0 || bytes > next_chunk_bytes(cx) / 4) {
            require_room(cx, bytes);
            char *own = add_chunk(cx, calloc(1, sizeof(Chunk) + bytes), bytes);
            return items ? memcpy(own, items, bytes) : own;
        }
        refill(cx);
    }
    char *memory = cx->next;
    cx->next += padded;
    cx->left -= padded;
    return items ? memcpy(memory, items, bytes) : memset(memory, 0, bytes);
}

void *context_alloc(Context *cx, size_t count, size_t size) {
    return allocate(cx, NULL, count, size);
}

void *context_copy(Context *cx, const void *items, size_t count, size_t size) {
    return allocate(cx, items, count, size);
}

char *context_string(Context *cx, const char *text, size_t length) {
    char *copy = context_alloc(cx, length + 1, 1);
    if (length > 0) memcpy(copy, text, length);
    return copy;
}

char *context_format(Context *cx, const char *format, ...) {
    char usual[256];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(usual, sizeof usual, format, arguments);
    va_end(arguments);
    REQUIRE(cx, length >= 0);
    if (length < (int)sizeof usual) return context_copy(cx, usual, (size_t)length + 1, 1);
    char *text = context_alloc(cx, (size_t)length + 1, 1);
    va_start(arguments, format);
    vsnprintf(text, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return text;
}

void *vec_grow(Context *cx, const void *items, uint32_t *capacity, size_t size) {
    if (*capacity > UINT32_MAX / 2) fail(cx, FW_ERR_NO_MEMORY, "out of host memory");
    uint32_t larger = *capacity ? *capacity * 2 : size > LARGE_ITEM_BYTES ? 1 : 4;
    void *grown = context_alloc(cx, larger, size);
    if (items) memcpy(grown, items, *capacity * size);
    *capacity = larger;
    return grown;
}
