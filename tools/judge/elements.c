#include "tools/judge/elements.h"

#include <string.h>

View view_without_repeats(const View *view) {
    View cut = *view;
    for (int axis = 0; axis < cut.rank; axis++)
        if (cut.strides[axis] == 0 && cut.shape[axis] > 1) cut.shape[axis] = 1;
    return cut;
}

void elements_copy(const View *to, const View *from) {
    FOR_EACH_ELEMENT (at, to) {
        char *element = view_at(to, at.index);
        if (to->dtype == from->dtype)
            memcpy(element, view_at(from, at.index), (size_t)dtype_bytes(to->dtype));
        else
            scalar_store(to->dtype, element_at(from, at.index), element);
    }
}

const char *view_type_string(Context *cx, const View *view) {
    Text text = {.cx = cx};
    text_add(&text, dtype_name(view->dtype));
    text_integers(&text, view->shape, view->rank);
    return text_string(&text);
}

const char *percent_string(Context *cx, int64_t part, int64_t whole) {
    if (part == 0 || part == whole) return part == 0 ? "0%" : "100%";
    int tenths = (int)(1000.0 * (double)part / (double)whole);
    return tenths == 0 ? "under 0.1%" : context_format(cx, "%d.%d%%", tenths / 10, tenths % 10);
}
