/* The example call of a graph: what its `call` block says, and defaults for the rest. */
#ifndef FW_RUNTIME_CALL_EXAMPLE_H
#define FW_RUNTIME_CALL_EXAMPLE_H

#include "runtime/call/sizes.h"

typedef struct {
    const char *name; /* the `call` block's, or that of the only input in it */
    size_t bytes;     /* may be 0 */
    bool on_host;     /* it holds a scalar passed by value, whatever the device */
} Storage;

typedef struct {
    uint32_t storage;
    size_t byte_offset; /* of the element whose indices are all 0 */
    View view;          /* its `data` is NULL */
    /* A scalar that the `call` block sets, or that is a size, must hold `value`. */
    bool has_value;
    Scalar value;
} Placement;

typedef struct {
    int64_t *sizes; /* one for each named size */
    VEC(Storage) storages;
    Placement *inputs;
    View *outputs; /* row-major, with NULL data */
} Example;

/* Sizes that the graph leaves open get defaults that meet its constraints. Fails with
 * FW_ERR_INVALID if the given ones break a constraint, or if no defaults are found. */
Example *example_create(Context *cx, const Graph *graph);
/* Only its sizes. */
SizeValues example_sizes(Context *cx, const Graph *graph, int64_t *sizes);

/* A call with the example's layout, given where each storage starts (a multiple of 256) and where
 * each output does. With `outputs` NULL, fw_run allocates them. */
fw_call example_call(Context *cx, const Graph *graph, const Example *example, void *const *storages,
                     void *const *outputs, fw_device device);

/* The same at made-up addresses, for planning. Only scalars passed by value have memory. */
fw_call example_call_without_data(Context *cx, const Graph *graph, const Example *example,
                                  fw_device device);

#endif
