/* The record in which a run tells of an index that was out of range. All zeros is an empty one. */
#ifndef FW_IR_FAULT_H
#define FW_IR_FAULT_H

#include "ir/source.h"

/* Generated code knows this layout. A GPU's thread fills it in only if it can raise `claims` from
 * `taken`, and sets `op` last. The host then clears `op`, and raises `taken`. So the host writes no
 * word that a GPU's atomics do, which would not be atomic across the bus. On a CPU, `claims` is a
 * lock, and the op that comes first in the source wins. */
typedef struct {
    int64_t index, extent;
    uint32_t op; /* a span_fault, or 0 */
    uint32_t claims, taken;
} IndexFault;

/* The word, never 0, that names an op; and the way back. */
static inline uint32_t span_fault(Span span) { return span.begin + 1; }
static inline Span fault_span(uint32_t op) { return (Span){op - 1, op}; }

#endif
