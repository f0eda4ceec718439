/* What the Check programs that judge one back end share. */
#ifndef FW_TESTS_JUDGES_JUDGE_H
#define FW_TESTS_JUDGES_JUDGE_H

#include "tests/main.h"
#include "tools/judge/compare.h"

extern const fw_backend judged_backend; /* suite.c */

void add_known_faults(Suite *suite);
void add_random_graphs(Suite *suite);
void add_folds(Suite *suite);

enum { SEEDS_FOR_ALL_OPS = 3000 };

/* A number from the environment. */
uint64_t setting(const char *name, uint64_t otherwise);
uint64_t usual_seed_count(void);

/* These fail through the context, with a message that starts with `what`. */

Graph *parse_text(Context *cx, const char *text);
void require_status(Context *cx, const char *what, const Trial *trial, fw_status status);
/* Every byte must agree, but for NaN payloads and results named with NEAR_PREFIX, which may be
 * `ulps` apart, or one if they are halves. Returns whether those have the same bits too. */
bool require_agreement(Context *cx, const char *what, const Trial *expected, const Trial *actual,
                       double ulps);

/* The reference adds in another order, and its math is exact. The simulator differs from a GPU only
 * in the approximate instructions, of which a math function has one or two. */
enum { REFERENCE_ULPS = 800, SIMULATOR_ULPS = 4 };
/* The call failed with `status`, and changed no byte of any storage or result. */
void require_refusal(Context *cx, const char *what, const Trial *start, const Trial *actual,
                     fw_status status);

#endif
