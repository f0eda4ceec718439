/* Element types, and single values of them. */
#ifndef FW_IR_DTYPE_H
#define FW_IR_DTYPE_H

#include "fusewire.h"

#include <stdbool.h>

/* A set of types is a mask of these. */
enum {
    CLASS_BOOL = 1,
    CLASS_UNSIGNED = 2,
    CLASS_SIGNED = 4,
    CLASS_HALF = 8,
    CLASS_WIDE_FLOAT = 16,
    CLASS_FLOAT8 = 32,
    CLASS_NARROW_FLOAT = CLASS_HALF | CLASS_FLOAT8, /* computed in f32 */
    CLASS_INT = CLASS_UNSIGNED | CLASS_SIGNED,
    CLASS_FLOAT = CLASS_NARROW_FLOAT | CLASS_WIDE_FLOAT,
    CLASS_BITS = CLASS_BOOL | CLASS_INT,
    CLASS_NUMBER = CLASS_INT | CLASS_FLOAT,
    CLASS_ANY = CLASS_BOOL | CLASS_NUMBER
};

#define DTYPES(X) /* id, text, bytes, class, DLPack code */ \
    X(BOOL, "bool", 1, CLASS_BOOL, FW_TYPE_BOOL)            \
    X(U8, "u8", 1, CLASS_UNSIGNED, FW_TYPE_UINT)            \
    X(I8, "i8", 1, CLASS_SIGNED, FW_TYPE_INT)               \
    X(I16, "i16", 2, CLASS_SIGNED, FW_TYPE_INT)             \
    X(I32, "i32", 4, CLASS_SIGNED, FW_TYPE_INT)             \
    X(I64, "i64", 8, CLASS_SIGNED, FW_TYPE_INT)             \
    X(F16, "f16", 2, CLASS_HALF, FW_TYPE_FLOAT)             \
    X(BF16, "bf16", 2, CLASS_HALF, FW_TYPE_BFLOAT)          \
    X(F32, "f32", 4, CLASS_WIDE_FLOAT, FW_TYPE_FLOAT)       \
    X(F64, "f64", 8, CLASS_WIDE_FLOAT, FW_TYPE_FLOAT)       \
    X(U32, "u32", 4, CLASS_UNSIGNED, FW_TYPE_UINT)          \
    X(U64, "u64", 8, CLASS_UNSIGNED, FW_TYPE_UINT)          \
    X(U16, "u16", 2, CLASS_UNSIGNED, FW_TYPE_UINT)          \
    X(F8E4M3, "f8e4m3", 1, CLASS_FLOAT8, FW_TYPE_F8E4M3)    \
    X(F8E5M2, "f8e5m2", 1, CLASS_FLOAT8, FW_TYPE_F8E5M2)

#define AS_DTYPE(id, ...) DTYPE_##id,
typedef enum { DTYPES(AS_DTYPE) } DType;
enum { TENSOR_DTYPE_COUNT = DTYPE_F8E5M2 + 1 };

typedef struct {
    const char *name;
    int bytes, class_bit, code;
} DTypeInfo;

static inline const DTypeInfo *dtype_info(DType dtype) {
#define AS_DTYPE_INFO(id, ...) {__VA_ARGS__},
    static const DTypeInfo table[] = {DTYPES(AS_DTYPE_INFO)};
    return &table[dtype];
}

static inline const char *dtype_name(DType dtype) { return dtype_info(dtype)->name; }
static inline int dtype_bytes(DType dtype) { return dtype_info(dtype)->bytes; }
static inline bool dtype_is(DType dtype, int classes) {
    return (dtype_info(dtype)->class_bit & classes) != 0;
}

static inline DType unsigned_dtype(int bytes) {
    return bytes == 1 ? DTYPE_U8 : bytes == 2 ? DTYPE_U16 : bytes == 4 ? DTYPE_U32 : DTYPE_U64;
}

bool dtype_from_name(const char *name, DType *dtype);
bool dtype_from_dlpack(fw_dtype dlpack, DType *dtype);
fw_dtype dtype_to_dlpack(DType dtype);

/* The range of a bool or integer type, as a Scalar holds it. */
int64_t dtype_lowest(DType dtype);
int64_t dtype_highest(DType dtype);

/* A value whose type is known from elsewhere: `f` for floats, `i` for the rest. A u64 is held as
 * its bits. */
typedef union {
    int64_t i;
    double f;
} Scalar;

static inline bool scalar_less(DType dtype, Scalar a, Scalar b) {
    if (dtype_is(dtype, CLASS_FLOAT)) return a.f < b.f;
    return dtype == DTYPE_U64 ? (uint64_t)a.i < (uint64_t)b.i : a.i < b.i;
}

/* Whether a bool or integer type has that number. */
static inline bool dtype_holds(DType dtype, int64_t number) {
    return number >= dtype_lowest(dtype) && (dtype == DTYPE_U64 || number <= dtype_highest(dtype));
}

/* Any nonzero byte loads as a true bool. Stores wrap integers, and round floats once. */
Scalar scalar_load(DType dtype, const void *memory);
void scalar_store(DType dtype, Scalar value, void *memory);
/* The value after a store and a load. */
Scalar scalar_fit(DType dtype, Scalar value);

#endif
