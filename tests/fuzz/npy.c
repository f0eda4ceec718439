/* Fuzzes the command's reader of .npy files. What it accepts must survive writing and reading. */
#include "tools/cli/npy.h"

#include "tests/fuzz/fuzz.h"
#include "tools/judge/elements.h"

#include <math.h>

typedef struct {
    Text file;
    View view;
} Reading;

static void decode(void *argument) {
    Reading *reading = argument;
    size_t length = npy_length(&reading->file, SIZE_MAX, "input");
    reading->view = npy_decode(&reading->file, "input");
    EXPECT(length == reading->file.length, "the header says %zu bytes", length);
}

static void write_and_read(void *argument) {
    const Reading *reading = argument;
    const View *view = &reading->view;
    Text file = npy_encode(reading->file.cx, view);
    View copy = npy_decode(&file, "output");
    EXPECT(copy.dtype == view->dtype && copy.rank == view->rank &&
               memcmp(copy.shape, view->shape, sizeof copy.shape) == 0,
           "the type changed");
    FOR_EACH_ELEMENT (at, view) {
        Scalar a = element_at(view, at.index), b = element_at(&copy, at.index);
        EXPECT(a.i == b.i || (dtype_is(view->dtype, CLASS_FLOAT) && isnan(a.f) && isnan(b.f)),
               "an element changed");
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    Context cx = {0};
    fw_error error;
    Reading reading = {.file = {&cx, malloc(size + !size), size, size}};
    EXPECT(reading.file.bytes, "out of memory");
    memcpy(reading.file.bytes, data, size);
    if (succeeded(context_protect(&cx, &error, decode, &reading), &error))
        EXPECT(context_protect(&cx, &error, write_and_read, &reading) == FW_OK, "%s",
               error.message);
    context_release(&cx);
    free(reading.file.bytes);
    return 0;
}
