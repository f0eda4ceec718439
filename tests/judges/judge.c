#include "tests/judges/judge.h"

#include "tests/judges/generator/generator.h"

#include <stdlib.h>
#include <string.h>

Graph *parse_text(Context *cx, const char *text) {
    return graph_parse(cx, text, strlen(text), "judged.fw");
}

void require_status(Context *cx, const char *what, const Trial *trial, fw_status status) {
    if (trial->status != status)
        fail(cx, FW_ERR_INTERNAL, "%s: status %d, not %d\n%s", what, trial->status, status,
             trial->message);
}

static bool is_near(Context *cx, const Trial *expected, const Trial *actual,
                    const Mismatch *mismatch, double ulps) {
    if (strncmp(mismatch->product.name, NEAR_PREFIX, strlen(NEAR_PREFIX)) != 0) return false;
    DType dtype = mismatch->expected.dtype;
    double error = dtype == DTYPE_F64   ? ulps * 0x1p-52
                   : dtype == DTYPE_F32 ? ulps * 0x1p-23
                                        : 0x1p-7;
    Tolerance tolerance = {.absolute = error / 16, .relative = error};
    Comparison loose = compare_trials(cx, expected, actual, &tolerance);
    FOR_EACH (remaining, loose.mismatches) {
        if (strcmp(remaining->product.name, mismatch->product.name) == 0) return false;
    }
    return true;
}

static void require_none(Context *cx, const char *what, const Comparison *comparison) {
    if (!comparison_agrees(comparison))
        fail(cx, FW_ERR_INTERNAL, "%s:\n%s", what, comparison_string(cx, comparison));
}

bool require_agreement(Context *cx, const char *what, const Trial *expected, const Trial *actual,
                       double ulps) {
    require_status(cx, what, expected, FW_OK);
    require_status(cx, what, actual, FW_OK);
    if (actual->fault && !expected->fault) fail(cx, FW_ERR_INTERNAL, "%s: %s", what, actual->fault);
    Comparison exact = compare_trials(cx, expected, actual, NULL), wrong = {.strays = exact.strays};
    FOR_EACH (mismatch, exact.mismatches) {
        if (!is_near(cx, expected, actual, mismatch, ulps))
            VEC_PUSH(cx, wrong.mismatches, *mismatch);
    }
    require_none(cx, what, &wrong);
    return comparison_agrees(&exact);
}

void require_refusal(Context *cx, const char *what, const Trial *start, const Trial *actual,
                     fw_status status) {
    require_status(cx, what, actual, status);
    Comparison changes =
        compare_trials(cx, trial_copy(cx, start), actual, &(Tolerance){.bitwise = true});
    require_none(cx, what, &changes);
}

uint64_t setting(const char *name, uint64_t otherwise) {
    const char *text = getenv(name);
    if (!text) return otherwise;
    char *end;
    uint64_t value = strtoull(text, &end, 10);
    ck_assert_msg(*text >= '0' && *text <= '9' && *end == '\0', "%s must be a number", name);
    return value;
}

uint64_t usual_seed_count(void) {
    uint64_t count = judged_backend == FW_BACKEND_REFERENCE ? SEEDS_FOR_ALL_OPS
                     : judged_backend == FW_BACKEND_CUDA    ? 560 /* for 500 that are not refused */
                                                            : 200;
#ifdef __SANITIZE_ADDRESS__
    count /= 8;
#endif
    return count;
}
