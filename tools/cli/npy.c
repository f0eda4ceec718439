/* A file is a magic string, a version, the header's length, the header (a Python dict with the keys
 * descr, fortran_order and shape), and the data. */
#include "tools/cli/npy.h"

#include "tools/judge/elements.h"

#include <ctype.h>
#include <inttypes.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "hosts are little-endian");

static const char magic[] = "\x93NUMPY";
enum { MAGIC_BYTES = sizeof magic - 1, VERSION_END = MAGIC_BYTES + 2, DATA_ALIGNMENT = 64 };

typedef struct {
    Context *cx;
    const char *path;
    const char *at, *end;
    View view;
    bool big_endian, fortran_order;
} Header;

#define REFUSE(header, format, ...) \
    fail((header)->cx, FW_ERR_INVALID, "%s: " format, (header)->path, __VA_ARGS__)

static _Noreturn void expected(const Header *header, const char *what) {
    REFUSE(header, "bad .npy header: expected %s", what);
}

/* Like "f4". */
static const char *type_code(Context *cx, DType dtype) {
    const char *kind = dtype == DTYPE_BOOL             ? "b"
                       : dtype_is(dtype, CLASS_FLOAT)  ? "f"
                       : dtype_is(dtype, CLASS_SIGNED) ? "i"
                                                       : "u";
    return context_format(cx, "%s%d", kind, dtype_bytes(dtype));
}

static void skip_space(Header *header) {
    while (header->at < header->end && isspace((unsigned char)*header->at)) header->at++;
}

static bool take(Header *header, const char *token) {
    skip_space(header);
    size_t length = strlen(token);
    if ((size_t)(header->end - header->at) < length || memcmp(header->at, token, length) != 0)
        return false;
    header->at += length;
    return true;
}

static const char *take_string(Header *header, const char *what) {
    if (!take(header, "'") && !take(header, "\"")) expected(header, what);
    const char *first = header->at;
    for (; header->at < header->end && isprint((unsigned char)*header->at); header->at++)
        if (*header->at == first[-1])
            return context_string(header->cx, first, (size_t)(header->at++ - first));
    expected(header, "a closing quote");
}

static void read_descr(Header *header) {
    if (take(header, "[")) REFUSE(header, "%s", "a structured array is not a tensor");
    const char *descr = take_string(header, "a string for 'descr'"), *code = descr;
    header->big_endian = *code == '>';
    if (*code && strchr("<>|=", *code)) code++;
    for (DType dtype = 0; dtype < (DType)TENSOR_DTYPE_COUNT; dtype++) {
        header->view.dtype = dtype;
        if (npy_dtype(dtype) == dtype && strcmp(code, type_code(header->cx, dtype)) == 0) return;
    }
    REFUSE(header,
           "the dtype '%.40s' is not one of bool, uint8 to uint64, int8 to int64, and float16 to "
           "float64 "
           "(save bf16 and 8-bit floats as float32)",
           descr);
}

static void read_order(Header *header) {
    header->fortran_order = take(header, "True");
    if (!header->fortran_order && !take(header, "False"))
        expected(header, "True or False for 'fortran_order'");
}

static int64_t read_extent(Header *header) {
    const char *first = header->at;
    int64_t extent = 0;
    for (; header->at < header->end && isdigit((unsigned char)*header->at); header->at++) {
        extent = extent * 10 + (*header->at - '0');
        if (extent > MAX_ELEMENTS) REFUSE(header, "%s", "the shape has more than 2^48 elements");
    }
    if (header->at == first) expected(header, "a whole number, 0 or more, in 'shape'");
    take(header, "L"); /* from Python 2 */
    return extent;
}

static void read_shape(Header *header) {
    View *view = &header->view;
    if (!take(header, "(")) expected(header, "a tuple for 'shape'");
    int64_t elements = 1; /* leaving out zeros, so that no stride overflows either */
    for (bool more = true; !take(header, ")"); more = take(header, ",")) {
        if (!more) expected(header, "',' or ')' in 'shape'");
        if (view->rank == MAX_RANK) REFUSE(header, "the shape has more than %d axes", MAX_RANK);
        int64_t extent = view->shape[view->rank++] = read_extent(header);
        if (extent > MAX_ELEMENTS / elements)
            REFUSE(header, "%s", "the shape has more than 2^48 elements");
        if (extent > 0) elements *= extent;
    }
}

static void read_dict(Header *header) {
    static const struct {
        const char *name;
        void (*read)(Header *header);
    } keys[] = {{"descr", read_descr}, {"fortran_order", read_order}, {"shape", read_shape}};
    bool seen[COUNT_OF(keys)] = {0};
    if (!take(header, "{")) expected(header, "'{'");
    for (bool more = true; !take(header, "}"); more = take(header, ",")) {
        if (!more) expected(header, "',' or '}'");
        const char *name = take_string(header, "a key or '}'");
        size_t key = 0;
        while (key < COUNT_OF(keys) && strcmp(keys[key].name, name) != 0) key++;
        if (key == COUNT_OF(keys) || seen[key])
            REFUSE(header, "bad .npy header: unknown or repeated key '%.40s'", name);
        seen[key] = true;
        if (!take(header, ":")) expected(header, "':'");
        keys[key].read(header);
    }
    for (size_t key = 0; key < COUNT_OF(keys); key++)
        if (!seen[key]) REFUSE(header, "bad .npy header: the key '%s' is missing", keys[key].name);
    skip_space(header);
    if (header->at != header->end) expected(header, "nothing after '}'");
}

static void locate_dict(Header *header, const Text *file) {
    const unsigned char *bytes = (const unsigned char *)file->bytes;
    if (file->length == 0) REFUSE(header, "%s", "the file is empty");
    if (file->length >= 2 && memcmp(bytes, "PK", 2) == 0)
        REFUSE(header, "%s", "not a .npy file but a zip archive, such as .npz; use numpy.save");
    if (memcmp(bytes, magic, file->length < MAGIC_BYTES ? file->length : MAGIC_BYTES) != 0)
        REFUSE(header, "%s", "not a .npy file: it does not start with \\x93NUMPY");
    size_t begin = VERSION_END, length = 0;
    if (file->length >= begin) {
        int major = bytes[MAGIC_BYTES], minor = bytes[MAGIC_BYTES + 1];
        if (major < 1 || major > 3 || minor != 0)
            REFUSE(header, "unknown .npy version %d.%d", major, minor);
        begin += major == 1 ? 2 : 4;
    }
    if (file->length >= begin) memcpy(&length, bytes + VERSION_END, begin - VERSION_END);
    if (length > MAX_NPY_HEADER_BYTES)
        REFUSE(header, "the limit on a .npy header is %d bytes", MAX_NPY_HEADER_BYTES);
    if (file->length < begin + length)
        REFUSE(header, "truncated: it ends inside the header, after %zu bytes", file->length);
    header->at = file->bytes + begin;
    header->end = header->at + length;
}

static void swap_bytes(char *data, size_t length, size_t width) {
    for (char *element = data; element < data + length; element += width)
        for (size_t i = 0; i < width / 2; i++) {
            char byte = element[i];
            element[i] = element[width - 1 - i];
            element[width - 1 - i] = byte;
        }
}

static Header read_header(const Text *file, const char *path) {
    Header header = {.cx = file->cx, .path = path};
    locate_dict(&header, file);
    read_dict(&header);
    return header;
}

static size_t data_bytes(const View *view) {
    return (size_t)(view_elements(view) * dtype_bytes(view->dtype));
}

/* Gives the length of the whole file. */
static size_t require_data(const Header *header, const Text *head, size_t size) {
    size_t start = (size_t)(header->end - head->bytes), needed = data_bytes(&header->view);
    if (size - start < needed)
        REFUSE(header, "truncated: %s takes %zu bytes of data, but the file has %zu",
               view_type_string(head->cx, &header->view), needed, size - start);
    return start + needed;
}

size_t npy_length(const Text *head, size_t size, const char *path) {
    Header header = read_header(head, path);
    return require_data(&header, head, size);
}

View npy_decode(Text *file, const char *path) {
    Header header = read_header(file, path);
    View view = header.view;
    size_t needed = data_bytes(&view);
    if (file->length > require_data(&header, file, file->length))
        REFUSE(&header, "too long: %s takes %zu bytes of data, but the file has more",
               view_type_string(file->cx, &view), needed);
    view.data = memmove(file->bytes, header.end, needed);
    if (header.big_endian) swap_bytes(view.data, needed, (size_t)dtype_bytes(view.dtype));
    view_make_row_major(&view);
    for (int axis = 0; header.fortran_order && axis < view.rank; axis++)
        view.strides[axis] = axis == 0 ? 1 : view.strides[axis - 1] * view.shape[axis - 1];
    return view;
}

Text npy_encode(Context *cx, const View *view) {
    View stored = *view;
    stored.dtype = npy_dtype(view->dtype);
    view_make_row_major(&stored);
    int width = dtype_bytes(stored.dtype);

    Text dict = {.cx = cx};
    text_printf(&dict, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                width == 1 ? '|' : '<', type_code(cx, stored.dtype));
    for (int axis = 0; axis < view->rank; axis++)
        text_printf(&dict, "%s%" PRId64, axis ? ", " : "", view->shape[axis]);
    text_add(&dict, view->rank == 1 ? ",), }" : "), }");
    size_t begin = VERSION_END + 2;
    while ((begin + dict.length + 1) % DATA_ALIGNMENT != 0) text_add(&dict, " ");
    text_add(&dict, "\n");

    Text file = {.cx = cx, .capacity = begin + dict.length + data_bytes(&stored) + 1};
    file.bytes = context_alloc(cx, file.capacity, 1);
    text_add(&file, magic);
    text_append(&file, (char[]){1, 0, (char)(dict.length % 256), (char)(dict.length / 256)}, 4);
    text_add(&file, text_string(&dict));
    stored.data = file.bytes + file.length;
    elements_copy(&stored, view);
    file.length += data_bytes(&stored);
    return file;
}
