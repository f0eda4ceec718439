/* Random fusions, as text. A seed gives the same text on every machine.
 *
 * Every fusion and call is valid, but that some calls write a byte twice. Every result and update
 * has the same bits on all devices, NaNs aside, unless its name starts with NEAR_PREFIX. Those are
 * one approximate op away from exact operands of modest size. */
#ifndef FW_TESTS_JUDGES_GENERATOR_GENERATOR_H
#define FW_TESTS_JUDGES_GENERATOR_GENERATOR_H

#include "support/context.h"

#define NEAR_PREFIX "near"

enum { CALL_COUNT = 4 };

/* One fusion with several `call` blocks. The second differs from the first in the layout of one
 * input, the third in its sizes, and the last in everything. */
typedef struct {
    const char *texts[CALL_COUNT];
} Sample;

/* No value has more than `limit` elements. With `large`, the sizes always come close to that.
 * With `hazards`, the fusion is built round an update that reads its own destination. */
Sample generate(Context *cx, uint64_t seed, int64_t limit, bool large, bool hazards);

/* A fusion of reductions, whose results are right only within rounding. */
const char *generate_folds(Context *cx, uint64_t seed, int64_t limit);

#endif
