#include "tests/host/heap.h"

#include "support/table.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SLOTS = 1 << 18, MOST_SURVEYED = 1 << 20, SURVEYED_FRAMES = 7 };

/* Of words that are not 0. */
typedef struct {
    uint64_t slots[SLOTS];
    long count;
} Set;

static size_t slot_of(const Set *set, uint64_t word) {
    size_t at = hash_word(word) % SLOTS;
    while (set->slots[at] && set->slots[at] != word) at = (at + 1) % SLOTS;
    return at;
}

static bool set_add(Set *set, uint64_t word) {
    size_t at = slot_of(set, word);
    if (set->slots[at]) return false;
    if (++set->count == SLOTS) abort();
    set->slots[at] = word;
    return true;
}

static void set_remove(Set *set, uint64_t word) {
    size_t at = slot_of(set, word);
    if (!set->slots[at]) return;
    set->slots[at] = 0;
    set->count--;
    while ((word = set->slots[at = (at + 1) % SLOTS])) {
        set->slots[at] = 0;
        set->slots[slot_of(set, word)] = word;
    }
}

typedef enum { IDLE, BY_NUMBER, BY_CALLER, SURVEY } Mode;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Mode mode;
static long doomed;
static HeapCount so_far;
static Set live, failed_callers, kinds;
static bool is_first[MOST_SURVEYED];

static void start(Mode chosen, long number) {
    mode = chosen;
    doomed = number;
    so_far = (HeapCount){0};
}

void heap_fail_at(long number) { start(BY_NUMBER, number); }
void heap_fail_new_caller(void) { start(BY_CALLER, 0); }

void heap_survey(void) {
    memset(&kinds, 0, sizeof kinds);
    start(SURVEY, 0);
}

HeapCount heap_stop(void) {
    mode = IDLE;
    return so_far;
}

bool heap_was_first_of_its_kind(long number) { return number < MOST_SURVEYED && is_first[number]; }
long heap_live_blocks(void) { return live.count; }

static bool refuses(const void *caller) {
    pthread_mutex_lock(&lock);
    long number = mode == IDLE ? 0 : so_far.count++;
    if (mode == SURVEY && number < MOST_SURVEYED) {
        void *frames[SURVEYED_FRAMES];
        size_t count = (size_t)backtrace(frames, SURVEYED_FRAMES);
        is_first[number] = set_add(&kinds, hash_bytes(frames, count * sizeof *frames, 0) | 1);
    }
    bool refused =
        (mode == BY_NUMBER && number == doomed) ||
        (mode == BY_CALLER && !so_far.has_failed && set_add(&failed_callers, (uintptr_t)caller));
    so_far.has_failed |= refused;
    pthread_mutex_unlock(&lock);
    if (refused) errno = ENOMEM;
    return refused;
}

/* An address is kept inverted, so that LeakSanitizer does not take it for a pointer. */
static void *born(void *block) {
    pthread_mutex_lock(&lock);
    if (block) set_add(&live, ~(uintptr_t)block);
    pthread_mutex_unlock(&lock);
    return block;
}

static void gone(void *block) {
    pthread_mutex_lock(&lock);
    set_remove(&live, ~(uintptr_t)block);
    pthread_mutex_unlock(&lock);
}

#define REFUSED refuses(__builtin_return_address(0))
/* The CPU's module calls these too. */
#define WRAP(type, name, ...)                                      \
    type real_##name(__VA_ARGS__) __asm__("__real_" #name);        \
    FW_API type wrap_##name(__VA_ARGS__) __asm__("__wrap_" #name); \
    type wrap_##name(__VA_ARGS__)

WRAP(void *, malloc, size_t size) { return REFUSED ? NULL : born(real_malloc(size)); }

WRAP(void *, calloc, size_t count, size_t size) {
    return REFUSED ? NULL : born(real_calloc(count, size));
}

WRAP(void *, realloc, void *block, size_t size) {
    if (REFUSED) return NULL;
    gone(block);
    return born(real_realloc(block, size));
}

WRAP(void *, aligned_alloc, size_t alignment, size_t size) {
    return REFUSED ? NULL : born(real_aligned_alloc(alignment, size));
}

WRAP(int, posix_memalign, void **block, size_t alignment, size_t size) {
    int result = REFUSED ? ENOMEM : real_posix_memalign(block, alignment, size);
    if (result == 0) born(*block);
    return result;
}

WRAP(char *, strdup, const char *text) { return REFUSED ? NULL : born(real_strdup(text)); }

WRAP(char *, realpath, const char *path, char *room) {
    return room ? real_realpath(path, room) : REFUSED ? NULL : born(real_realpath(path, NULL));
}

#define PRINT(text, format)                                         \
    va_list arguments;                                              \
    va_start(arguments, format);                                    \
    int length = REFUSED ? -1 : vasprintf(text, format, arguments); \
    va_end(arguments);                                              \
    if (length >= 0) born(*(text));                                 \
    return length

WRAP(int, asprintf, char **text, const char *format, ...) { PRINT(text, format); }

/* What _FORTIFY_SOURCE makes of it. */
WRAP(int, __asprintf_chk, char **text, int level, const char *format, ...) {
    (void)level;
    PRINT(text, format);
}

WRAP(void, free, void *block) {
    gone(block);
    real_free(block);
}

WRAP(DIR *, fdopendir, int folder) { return REFUSED ? NULL : real_fdopendir(folder); }

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
     void *(*body)(void *), void *argument) {
    return REFUSED ? EAGAIN : real_pthread_create(thread, attributes, body, argument);
}
