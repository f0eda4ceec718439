#include "codegen/llvm/routines.h"

#include "support/context.h"

#include <math.h>
#include <string.h>

/* Newton's method squares the error, so after a step this small it is below an ulp. */
static const double converged = 1e-9;
enum { MAX_NEWTON_STEPS = 16 };

/* For y in [-0.5, 0.5]. */
static double central_erfinv(double y) {
    double x = y / M_2_SQRTPI;
    for (int i = 0; i < MAX_NEWTON_STEPS && x != 0; i++) {
        double step = (y - erf(x)) * exp(x * x) / M_2_SQRTPI;
        x += step;
        if (fabs(step) <= converged * fabs(x)) break;
    }
    return x;
}

/* Beyond 26, erfc nears the subnormals and loses bits, so the asymptotic series takes over. */
static double log_erfc(double x) {
    if (x < 26) return log(erfc(x));
    double series = 1;
    for (int odd = 13; odd > 0; odd -= 2) series = 1 - series * odd / (2 * x * x);
    return log(series * M_2_SQRTPI / (2 * x)) - x * x;
}

/* For q below 0.5. log(erfc(x)) is concave, so the steps descend from the first guess. */
static double tail_erfcinv(double q) {
    if (!(q > 0)) return q == 0 ? INFINITY : NAN;
    double goal = log(q), x = sqrt(-goal);
    for (int i = 0; i < MAX_NEWTON_STEPS; i++) {
        double reached = log_erfc(x);
        double step = (reached - goal) * exp(reached + x * x) / M_2_SQRTPI;
        x += step;
        if (fabs(step) <= converged * x) break;
    }
    return x;
}

/* The subtractions in these two are exact. */
static double inverse_erf(double y) {
    return fabs(y) <= 0.5 ? central_erfinv(y) : copysign(tail_erfcinv(1 - fabs(y)), y);
}

static double inverse_erfc(double q) {
    if (q < 0.5) return tail_erfcinv(q);
    return q <= 1.5 ? central_erfinv(1 - q) : -tail_erfcinv(2 - q);
}

static float inverse_erff(float y) { return (float)inverse_erf(y); }
static float inverse_erfcf(float q) { return (float)inverse_erfc(q); }

/* lgamma itself writes a global. */
static double log_gamma(double x) { return lgamma_r(x, &(int){0}); }
static float log_gammaf(float x) { return lgammaf_r(x, &(int){0}); }

static uint64_t integer_pow(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base)
        if (exponent & 1) result *= base;
    return result;
}

static uint64_t integer_gcd(uint64_t a, uint64_t b) {
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

#define ROUTINE(symbol, function) {symbol, (void (*)(void))(function)}
#define MATH(op, dtype, function) {OP_##op, DTYPE_##dtype, ROUTINE("fw." #function, function)}
#define FLOATS(op, function) MATH(op, F64, function), MATH(op, F32, function##f)
#define LIBRARY(function) ROUTINE(#function, function)

static const struct {
    Op op;
    DType dtype;
    Routine routine;
} math[] = {
    FLOATS(FMOD, fmod),
    FLOATS(POW, pow),
    FLOATS(ATAN2, atan2),
    FLOATS(NEXTAFTER, nextafter),
    FLOATS(LOG10, log10),
    FLOATS(SIN, sin),
    FLOATS(COS, cos),
    FLOATS(TAN, tan),
    FLOATS(ASIN, asin),
    FLOATS(ACOS, acos),
    FLOATS(ATAN, atan),
    FLOATS(SINH, sinh),
    FLOATS(COSH, cosh),
    FLOATS(ASINH, asinh),
    FLOATS(ACOSH, acosh),
    FLOATS(ATANH, atanh),
    MATH(ERF, F64, erf),
    FLOATS(ERFC, erfc),
    FLOATS(ERFINV, inverse_erf),
    FLOATS(ERFCINV, inverse_erfc),
    FLOATS(LGAMMA, log_gamma),
    MATH(POW, U64, integer_pow),
    MATH(GCD, U64, integer_gcd),
};

/* Loops become the first three, and rounding becomes the rest on an x86 without SSE4.1. */
static const Routine implied[] = {
    LIBRARY(memcpy), LIBRARY(memmove),   LIBRARY(memset),     LIBRARY(ceil),
    LIBRARY(ceilf),  LIBRARY(floor),     LIBRARY(floorf),     LIBRARY(trunc),
    LIBRARY(truncf), LIBRARY(nearbyint), LIBRARY(nearbyintf),
};

const Routine *math_routine(Op op, DType dtype) {
    for (size_t i = 0; i < COUNT_OF(math); i++)
        if (math[i].op == op && math[i].dtype == dtype) return &math[i].routine;
    return NULL;
}

size_t routine_count(void) { return COUNT_OF(math) + COUNT_OF(implied); }

const Routine *routine_at(size_t index) {
    return index < COUNT_OF(math) ? &math[index].routine : &implied[index - COUNT_OF(math)];
}
