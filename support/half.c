#include "support/half.h"

#include <math.h>
#include <string.h>

float bf16_to_float(uint16_t bits) {
    uint32_t wide = (uint32_t)bits << 16;
    float value;
    memcpy(&value, &wide, sizeof value);
    return value;
}

float f16_to_float(uint16_t bits) {
    int exponent = (bits >> 10) & 0x1F, fraction = bits & 0x3FF;
    float magnitude = exponent == 0x1F ? (fraction ? NAN : INFINITY)
                      : exponent == 0  ? ldexpf((float)fraction, -24)
                                       : ldexpf((float)(fraction | 0x400), exponent - 25);
    return bits & 0x8000 ? -magnitude : magnitude;
}

/* The bits of a finite magnitude, as if the exponent field had no top. */
static int round_magnitude(double magnitude, int bias, int fraction_bits) {
    int exponent = magnitude < ldexp(1, 1 - bias) ? 1 - bias : ilogb(magnitude);
    /* The leading one adds itself to the exponent field, and so does a carry from rounding. */
    int significand = (int)nearbyint(ldexp(magnitude, fraction_bits - exponent));
    return ((exponent + bias - 1) << fraction_bits) + significand;
}

static uint16_t narrow(double value, int fraction_bits) {
    int bias = (1 << (14 - fraction_bits)) - 1;
    int sign = signbit(value) ? 0x8000 : 0, infinity = (2 * bias + 1) << fraction_bits;
    if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (fraction_bits - 1));
    return (uint16_t)(sign |
                      round_magnitude(fmin(fabs(value), ldexp(1, bias + 1)), bias, fraction_bits));
}

uint16_t f16_from_double(double value) { return narrow(value, 10); }
uint16_t bf16_from_double(double value) { return narrow(value, 7); }

float f8e4m3_to_float(uint8_t bits) {
    float magnitude = (bits & 0x7F) == 0x7F ? NAN : 256 * f16_to_float((bits & 0x7F) << 7);
    return bits & 0x80 ? -magnitude : magnitude;
}

float f8e5m2_to_float(uint8_t bits) { return f16_to_float((uint16_t)(bits << 8)); }

/* `top` is what the greatest magnitude that is not NaN would stand for if it were finite. */
static uint8_t narrow_to_byte(double value, int bias, int fraction_bits, double top) {
    int magnitude =
        isnan(value) ? 0x7F : round_magnitude(fmin(fabs(value), top), bias, fraction_bits);
    return (uint8_t)((signbit(value) ? 0x80 : 0) | magnitude);
}

uint8_t f8e4m3_from_double(double value) { return narrow_to_byte(value, 7, 3, 448); }
uint8_t f8e5m2_from_double(double value) { return narrow_to_byte(value, 15, 2, 65536); }
