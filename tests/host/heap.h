/* Stands between the project's own code and the C library's allocators, by the linker's --wrap.
 * It does not see what LLVM, NVRTC, the driver, a BLAS or the C library allocate for themselves. */
#ifndef FW_TESTS_HOST_HEAP_H
#define FW_TESTS_HOST_HEAP_H

#include <stdbool.h>

/* Each of these three starts a count of allocations from 0, and fails at most one. */
void heap_fail_at(long number);
/* The next from a line of code that this has not yet failed. */
void heap_fail_new_caller(void);
/* Fails none, and notes which are the first with their innermost few callers. */
void heap_survey(void);

typedef struct {
    long count;
    bool has_failed;
} HeapCount;

HeapCount heap_stop(void);
bool heap_was_first_of_its_kind(long number); /* in the last survey */

long heap_live_blocks(void);

#endif
