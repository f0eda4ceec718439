#include "ir/dtype.h"

#include "support/half.h"

#include <string.h>

bool dtype_from_name(const char *name, DType *dtype) {
    for (int i = 0; i < TENSOR_DTYPE_COUNT; i++) {
        *dtype = (DType)i;
        if (strcmp(dtype_name(*dtype), name) == 0) return true;
    }
    return false;
}

fw_dtype dtype_to_dlpack(DType dtype) {
    return (fw_dtype){(uint8_t)dtype_info(dtype)->code, (uint8_t)(dtype_bytes(dtype) * 8), 1};
}

bool dtype_from_dlpack(fw_dtype dlpack, DType *dtype) {
    for (int i = 0; i < TENSOR_DTYPE_COUNT; i++) {
        *dtype = (DType)i;
        if (dlpack.code == dtype_info(*dtype)->code && dlpack.bits == 8 * dtype_bytes(*dtype))
            return dlpack.lanes == 1;
    }
    return false;
}

int64_t dtype_highest(DType dtype) {
    if (dtype == DTYPE_BOOL) return 1;
    int bits = dtype_bytes(dtype) * 8 - dtype_is(dtype, CLASS_SIGNED);
    return (int64_t)(UINT64_MAX >> (64 - bits));
}

int64_t dtype_lowest(DType dtype) {
    return dtype_is(dtype, CLASS_SIGNED) ? -dtype_highest(dtype) - 1 : 0;
}

typedef union {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    int64_t i64;
    float f32;
    double f64;
} Element;

static Scalar widen(DType dtype, Element element) {
    switch (dtype) {
    case DTYPE_BOOL: return (Scalar){.i = element.u8 != 0};
    case DTYPE_U8: return (Scalar){.i = element.u8};
    case DTYPE_I8: return (Scalar){.i = (int64_t)element.i8};
    case DTYPE_I16: return (Scalar){.i = element.i16};
    case DTYPE_U16: return (Scalar){.i = element.u16};
    case DTYPE_I32: return (Scalar){.i = element.i32};
    case DTYPE_U32: return (Scalar){.i = element.u32};
    case DTYPE_F8E4M3: return (Scalar){.f = f8e4m3_to_float(element.u8)};
    case DTYPE_F8E5M2: return (Scalar){.f = f8e5m2_to_float(element.u8)};
    case DTYPE_F16: return (Scalar){.f = f16_to_float(element.u16)};
    case DTYPE_BF16: return (Scalar){.f = bf16_to_float(element.u16)};
    case DTYPE_F32: return (Scalar){.f = element.f32};
    case DTYPE_F64: return (Scalar){.f = element.f64};
    case DTYPE_I64:
    case DTYPE_U64: break;
    }
    return (Scalar){.i = element.i64};
}

static Element narrow(DType dtype, Scalar value) {
    Element element = {.i64 = 0};
    switch (dtype) {
    case DTYPE_BOOL: element.u8 = value.i != 0; break;
    case DTYPE_U8:
    case DTYPE_I8: element.u8 = (uint8_t)value.i; break;
    case DTYPE_U16:
    case DTYPE_I16: element.u16 = (uint16_t)value.i; break;
    case DTYPE_I32:
    case DTYPE_U32: element.u32 = (uint32_t)value.i; break;
    case DTYPE_I64:
    case DTYPE_U64: element.i64 = value.i; break;
    case DTYPE_F8E4M3: element.u8 = f8e4m3_from_double(value.f); break;
    case DTYPE_F8E5M2: element.u8 = f8e5m2_from_double(value.f); break;
    case DTYPE_F16: element.u16 = f16_from_double(value.f); break;
    case DTYPE_BF16: element.u16 = bf16_from_double(value.f); break;
    case DTYPE_F32: element.f32 = (float)value.f; break;
    case DTYPE_F64: element.f64 = value.f; break;
    }
    return element;
}

Scalar scalar_load(DType dtype, const void *memory) {
    Element element = {.i64 = 0};
    memcpy(&element, memory, (size_t)dtype_bytes(dtype));
    return widen(dtype, element);
}

void scalar_store(DType dtype, Scalar value, void *memory) {
    Element element = narrow(dtype, value);
    memcpy(memory, &element, (size_t)dtype_bytes(dtype));
}

Scalar scalar_fit(DType dtype, Scalar value) { return widen(dtype, narrow(dtype, value)); }
