/* The bytes that a destination covers in one call. */
#ifndef FW_RUNTIME_OVERLAP_FOOTPRINT_H
#define FW_RUNTIME_OVERLAP_FOOTPRINT_H

#include "runtime/call/view.h"

/* A strided view. Where strides cannot express a reshape, it is a view of bytes whose addresses are
 * the row-major positions in `under`. */
typedef struct Footprint {
    View view;
    const struct Footprint *under;
} Footprint;

/* `input` is the tensor at the bottom of `destination`. */
Footprint footprint_of(Context *cx, const Node *destination, const View *input,
                       const int64_t *sizes);

/* The strided view at the bottom, which covers all of it. */
const View *memory_of(const Footprint *footprint);

/* Exact. Where no shortcut decides, they list the elements. */
bool footprint_repeats(Context *cx, const Footprint *footprint);
bool footprints_meet(Context *cx, const Footprint *a, const Footprint *b);

#endif
