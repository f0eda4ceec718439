/* The definitions that generated CUDA may rely on. Only those that a module uses are printed. */
#ifndef FW_CODEGEN_CUDA_HELPERS_H
#define FW_CODEGEN_CUDA_HELPERS_H

#include "ir/dtype.h"
#include "support/text.h"

/* In the order of printing. */
typedef enum {
    HELPER_VEC,
    HELPER_PIECE,
    HELPER_LOAD_RUN, /* this and the next need the two above */
    HELPER_STORE_RUN,
    HELPER_TABLE,
    HELPER_F16_TO_F32,
    HELPER_F32_TO_F16,
    HELPER_BF16_TO_F32,
    HELPER_F32_TO_BF16,
    HELPER_F32_TO_F16_PAIR,
    HELPER_F32_TO_BF16_PAIR,
    HELPER_MIN_F32,
    HELPER_MAX_F32,
    HELPER_MIN_F64,
    HELPER_MAX_F64,
    HELPER_POW_I64,
    HELPER_GCD_I64,
    HELPER_ARRIVE,
    HELPER_GRID_BARRIER, /* needs HELPER_ARRIVE */
    HELPER_FAULT,
    HELPER_REPORT_FAULT, /* this and the next need HELPER_FAULT */
    HELPER_ASSERT_FAULT,
    HELPER_STORE_ANY,
    HELPER_LOAD_NEAR,
    HELPER_PREFETCH,
    HELPER_FETCH,
    HELPER_MAIL
} Helper;

/* All zeros is an empty one. */
typedef struct {
    uint32_t types, helpers; /* a bit for each */
} Prelude;

/* Each notes the use, and gives the name. */
const char *prelude_type(Prelude *prelude, DType dtype);
const char *prelude_helper(Prelude *prelude, Helper helper);

void prelude_print(Text *text, const Prelude *prelude);

#endif
