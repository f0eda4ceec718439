/* Each fuzzer defines LLVMFuzzerTestOneInput. libFuzzer calls it, or else replay.c does. */
#ifndef FW_TESTS_FUZZ_FUZZ_H
#define FW_TESTS_FUZZ_FUZZ_H

#include "fusewire.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Crashes with a message unless the condition holds. */
#define EXPECT(condition, ...)                                                               \
    ((condition) ? (void)0                                                                   \
                 : (fprintf(stderr, "%s:%d: expected %s\n", __FILE__, __LINE__, #condition), \
                    fprintf(stderr, __VA_ARGS__), fputc('\n', stderr), abort()))

/* Whether the call succeeded. The only other outcome allowed is a refusal that says why. */
static inline bool succeeded(fw_status status, const fw_error *error) {
    EXPECT(status == FW_OK ||
               (status == FW_ERR_INVALID && error->status == status && *error->message),
           "status %d: %s", status, error->message);
    return status == FW_OK;
}

/* Checks that printing and parsing keep the graph, and that it is planned or refused. `variant`
 * picks the target and the policy. A graph from the builder may yet lack inputs that fix its
 * sizes. */
void examine_graph(const fw_graph *graph, bool built, size_t variant);

#endif
