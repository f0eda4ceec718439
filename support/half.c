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

static uint16_t narrow(double value, int fraction_bits) {
    int bias = (1 << (14 - fraction_bits)) - 1;
    int sign = signbit(value) ? 0x8000 : 0, infinity = (2 * bias + 1) << fraction_bits;
    if (isnan(value)) return (uint16_t)(sign | infinity | 1 << (fraction_bits - 1));
    double magnitude = fabs(value);
    if (magnitude >= ldexp(1, bias + 1)) return (uint16_t)(sign | infinity);
    int exponent = magnitude < ldexp(1, 1 - bias) ? 1 - bias : ilogb(magnitude);
    /* The leading one adds itself to the exponent field, and so does a carry from rounding. */
    int significand = (int)nearbyint(ldexp(magnitude, fraction_bits - exponent));
    return (uint16_t)(sign | (((exponent + bias - 1) << fraction_bits) + significand));
}

uint16_t f16_from_double(double value) { return narrow(value, 10); }
uint16_t bf16_from_double(double value) { return narrow(value, 7); }
