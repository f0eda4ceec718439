/* The floats of 16 and 8 bits. Narrowing rounds once, to nearest even. */
#ifndef FW_SUPPORT_HALF_H
#define FW_SUPPORT_HALF_H

#include <stdint.h>

float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);
uint16_t f16_from_double(double value);
uint16_t bf16_from_double(double value);

/* f8e4m3 has no infinity, and saturates. Either format's NaN is its sign and seven ones. */
float f8e4m3_to_float(uint8_t bits);
float f8e5m2_to_float(uint8_t bits);
uint8_t f8e4m3_from_double(double value);
uint8_t f8e5m2_from_double(double value);

#endif
