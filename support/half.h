/* The two 16-bit float formats. Narrowing rounds once, to nearest even. */
#ifndef FW_SUPPORT_HALF_H
#define FW_SUPPORT_HALF_H

#include <stdint.h>

float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);
uint16_t f16_from_double(double value);
uint16_t bf16_from_double(double value);

#endif
