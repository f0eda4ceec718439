/* Between the bits in a register and the numbers that they stand for. */
#ifndef FW_SIM_ARITHMETIC_NUMBERS_H
#define FW_SIM_ARITHMETIC_NUMBERS_H

#include "sim/module.h"
#include "support/half.h"

#include <float.h>
#include <math.h>
#include <string.h>

static inline uint64_t low_mask(unsigned bits) {
    return bits >= 64 ? UINT64_MAX : ((uint64_t)1 << bits) - 1;
}

/* `bits` is from 1 to 64. */
static inline uint64_t extend_bits(uint64_t value, unsigned bits, bool is_signed) {
    unsigned spare = (64 - bits) & 63;
    return is_signed ? (uint64_t)((int64_t)(value << spare) >> spare) : value << spare >> spare;
}

/* The value that a register has as `type`, widened by the type's sign. */
static inline uint64_t extend(PtxType type, uint64_t value) {
    return extend_bits(value, ptx_bits(type), ptx_is_signed(type));
}

static inline bool integer_less(PtxType type, uint64_t a, uint64_t b) {
    a = extend(type, a);
    b = extend(type, b);
    return ptx_is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
}

static inline float float_of(uint64_t bits) {
    uint32_t word = (uint32_t)bits;
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

static inline double double_of(uint64_t bits) {
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline uint32_t float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline uint64_t double_bits(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Of 16-bit floats. */
static inline bool is_pair(PtxType type) { return type == PTX_F16X2 || type == PTX_BF16X2; }

/* The type of each half of a pair; any other type is its own. */
static inline PtxType element_type(PtxType type) {
    if (type == PTX_F32X2) return PTX_F32;
    return type == PTX_F16X2 ? PTX_F16 : type == PTX_BF16X2 ? PTX_BF16 : type;
}

static inline double flush_subnormal(PtxType type, double value) {
    double least = type == PTX_F16 ? 0x1p-14 : type == PTX_F64 ? DBL_MIN : FLT_MIN;
    return fabs(value) < least ? copysign(0, value) : value;
}

/* Exact. `type` is a float type that is not a pair. */
static inline double real_of(PtxType type, uint64_t bits, bool flush) {
    double value = type == PTX_F32   ? float_of(bits)
                   : type == PTX_F64 ? double_of(bits)
                   : type == PTX_F16 ? f16_to_float((uint16_t)bits)
                                     : bf16_to_float((uint16_t)bits);
    return flush ? flush_subnormal(type, value) : value;
}

/* Rounds to `type` and applies the instruction's .ftz, .sat, .relu and .satfinite. The host's
 * rounding mode must be the instruction's. */
uint64_t sim_round(const Instruction *in, PtxType type, double value);

/* The result of an atomic or a warp reduction, given the value so far. */
uint64_t sim_combine(const Instruction *in, uint64_t old, uint64_t operand, bool flush);

#endif
