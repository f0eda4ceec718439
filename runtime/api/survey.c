/* fw_find_overlaps: which of any tensors share a byte. */
#include "runtime/overlap/overlap.h"

typedef struct {
    Context cx;
    const fw_tensor *tensors;
    uint32_t count;
    Pairs found;
} Survey;

/* An element wider than any dtype here becomes a last axis. */
static View view_of_any(Context *cx, const fw_tensor *given, uint32_t number) {
    fw_tensor tensor = *given;
    int bytes = (tensor.dtype.bits * tensor.dtype.lanes + 7) / 8;
    int unit = bytes % 8 == 0 ? 8 : bytes & -bytes;
    bool valid = bytes > 0 && tensor.ndim >= 0 && tensor.ndim <= MAX_RANK - (bytes > unit) &&
                 (tensor.shape || tensor.ndim == 0);
    View view = {0};
    tensor.dtype = (fw_dtype){FW_TYPE_INT, (uint8_t)(8 * unit), 1};
    if (valid) view_of_tensor(&tensor, &view);
    for (int axis = 0; axis < view.rank; axis++)
        valid &= view.shape[axis] >= 0 &&
                 !__builtin_mul_overflow(view.strides[axis], bytes / unit, &view.strides[axis]);
    if (valid && bytes > unit) {
        view.shape[view.rank] = bytes / unit;
        view.strides[view.rank++] = 1;
    }
    int64_t low, high;
    if (!valid || !view_reach(&view, &low, &high))
        fail(cx, FW_ERR_INVALID, "tensor %u has a bad dtype, rank, shape or strides", number);
    return view;
}

/* As in a call, the CPU's number means nothing. */
static bool same_device(fw_device a, fw_device b) {
    return a.device_type == b.device_type &&
           (a.device_type == FW_DEVICE_CPU || a.device_id == b.device_id);
}

static void survey(void *argument) {
    Survey *job = argument;
    Context *cx = &job->cx;
    View *views = NEW_ARRAY(cx, View, job->count);
    const View **placed = context_alloc(cx, job->count, sizeof(void *));
    for (uint32_t i = 0; i < job->count; i++) {
        views[i] = view_of_any(cx, &job->tensors[i], i);
        if (job->tensors[i].data) placed[i] = &views[i];
    }
    Pairs pairs = nearby_views(cx, placed, job->count);
    FOR_EACH (pair, pairs) {
        if (same_device(job->tensors[pair->first].device, job->tensors[pair->second].device) &&
            views_share(&views[pair->first], &views[pair->second]) != SHARED_NONE)
            VEC_PUSH(cx, job->found, *pair);
    }
}

fw_status fw_find_overlaps(const fw_tensor *tensors, size_t count,
                           void (*found)(void *user, size_t first, size_t second), void *user,
                           fw_error *error) {
    if ((!tensors && count > 0) || !found) return NULL_ARGUMENT(error);
    if (count > UINT32_MAX) return FAILURE(error, FW_ERR_INVALID, "there are too many tensors");
    Survey job = {.tensors = tensors, .count = (uint32_t)count};
    fw_status status = context_protect(&job.cx, error, survey, &job);
    for (uint32_t i = 0; status == FW_OK && i < job.found.count; i++)
        found(user, job.found.items[i].first, job.found.items[i].second);
    context_release(&job.cx);
    return status;
}
