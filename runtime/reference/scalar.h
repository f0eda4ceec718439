/* What each pointwise op does to one element, as docs/language.md defines it. */
#ifndef FW_RUNTIME_REFERENCE_SCALAR_H
#define FW_RUNTIME_REFERENCE_SCALAR_H

#include "ir/ops.h"

/* Applies a pointwise op other than a cast or a bitcast. `dtype` is that of its last operand, and
 * `operands` has MAX_ARITY entries. The result is yet to be wrapped or rounded by scalar_store. */
Scalar reference_apply(Op op, DType dtype, const Scalar *operands);

/* The value that scalar_store turns into the cast's result. */
Scalar reference_cast(DType from, DType to, Scalar value);

#endif
