/* NumPy's .npy files. A bad one unwinds with FW_ERR_INVALID, its path and the cause. */
#ifndef FW_TOOLS_CLI_NPY_H
#define FW_TOOLS_CLI_NPY_H

#include "runtime/call/view.h"

/* NumPy has no bf16 and no 8-bit floats, which travel as f32. */
static inline DType npy_dtype(DType dtype) {
    return dtype == DTYPE_BF16 || dtype_is(dtype, CLASS_FLOAT8) ? DTYPE_F32 : dtype;
}

enum { MAX_NPY_HEADER_BYTES = 65535 };

/* How long the header, which is in `head`, says that the file is. Fails if `size` is less. */
size_t npy_length(const Text *head, size_t size, const char *path);
/* Takes versions 1 to 3, in either order and either byte order. The view points into `file`, whose
 * data it puts in the host's byte order and aligns. */
View npy_decode(Text *file, const char *path);
/* Version 1, row-major and little-endian. */
Text npy_encode(Context *cx, const View *view);

#endif
