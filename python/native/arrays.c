/* Arrays and numbers as tensors, through DLPack. A capsule is borrowed, never consumed, so its own
 * destructor releases the producer's tensor. */
#include "python/native/native.h"

#include "support/half.h"

enum { DEVICE_PINNED = 3, DEVICE_MANAGED = 13, TYPE_CODE_SHIFT = 8 };

/* The layout of DLManagedTensorVersioned. */
typedef struct {
    uint32_t major, minor;
    void *context, *deleter;
    uint64_t flags;
    fw_tensor tensor;
} Versioned;

bool place_at(Place *place, fw_device device) {
    const Kind *kind = place->kind;
    place->device = device;
    if (device.device_type != FW_DEVICE_CUDA) return true;
    if (kind->exchange)
        return kind->exchange->current_stream(FW_DEVICE_CUDA, device.device_id, &place->stream) ==
               0;
    PyObject *stream = PyObject_CallFunction(kind->stream, "i", device.device_id);
    if (stream) place->stream = PyLong_AsVoidPtr(stream);
    Py_XDECREF(stream);
    return !PyErr_Occurred();
}

/* Importing */

static fw_device plain_device(fw_device device) {
    if (device.device_type == DEVICE_PINNED) return (fw_device){FW_DEVICE_CPU, 0};
    if (device.device_type == DEVICE_MANAGED) device.device_type = FW_DEVICE_CUDA;
    return device;
}

static bool locate(Place *place, PyObject *array) {
    fw_device device;
    PyObject *pair = PyObject_CallMethod(array, "__dlpack_device__", NULL);
    bool found = pair && PyArg_ParseTuple(pair, "ii", &device.device_type, &device.device_id);
    Py_XDECREF(pair);
    return found && place_at(place, plain_device(device));
}

static bool read_capsule(const Kind *kind, PyObject *capsule, fw_tensor *tensor, uint64_t *flags) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        *tensor = *(const fw_tensor *)PyCapsule_GetPointer(capsule, "dltensor");
        *flags = kind->writes_legacy ? 0 : FW_FLAG_READ_ONLY;
        return true;
    }
    const Versioned *managed = PyCapsule_GetPointer(capsule, "dltensor_versioned");
    if (!managed) return false;
    if (managed->major != 1) return refuse("it speaks DLPack %u, not 1", managed->major);
    *tensor = managed->tensor;
    *flags = managed->flags;
    return true;
}

static bool export_array(Place *place, const Kind *kind, PyObject *array, fw_tensor *tensor,
                         uint64_t *flags, Hold *hold) {
    if (!place->device.device_type && !locate(place, array)) return false;
    PyObject *capsule, *pair = hold->capsule = PyObject_CallFunction(
                           kind->export, "OK", array, (unsigned long long)(uintptr_t)place->stream);
    unsigned unsaid;
    if (!pair || !PyArg_ParseTuple(pair, "OI", &capsule, &unsaid) ||
        !read_capsule(kind, capsule, tensor, flags))
        return false;
    /* CuPy divides a negative stride by the element's size as if it were unsigned. */
    int64_t size = tensor->dtype.bits / 8;
    for (int axis = 0; size > 1 && tensor->strides && axis < tensor->ndim; axis++) {
        int64_t bytes = (int64_t)((uint64_t)tensor->strides[axis] * (uint64_t)size);
        if (bytes < 0 && tensor->strides[axis] > 0) tensor->strides[axis] = bytes / size;
    }
    if (unsaid >> TYPE_CODE_SHIFT) tensor->dtype.code = (uint8_t)(unsaid >> TYPE_CODE_SHIFT);
    tensor->device = plain_device(tensor->device);
    if (kind->read_only || (unsaid & FW_FLAG_READ_ONLY)) *flags |= FW_FLAG_READ_ONLY;
    return true;
}

static bool borrow_array(Place *place, PyObject *array, fw_tensor *tensor) {
    if (place->kind->exchange->borrow(array, tensor) != 0) return false;
    tensor->device = plain_device(tensor->device);
    return place->device.device_type || place_at(place, tensor->device);
}

static bool view_array(Place *place, PyObject *array, fw_tensor *tensor, uint64_t *flags,
                       Hold *hold) {
    const Kind *kind;
    if (!find_kind(array, &kind)) return false;
    if (!kind) return refuse("%R has no __dlpack__", Py_TYPE(array));
    if (!place->kind) place->kind = kind;
    if (kind != place->kind || !kind->exchange)
        return export_array(place, kind, array, tensor, flags, hold);
    return borrow_array(place, array, tensor);
}

static bool is_false(PyObject *test, PyObject *array, const char *otherwise) {
    PyObject *answer = test ? PyObject_CallFunctionObjArgs(test, array, NULL) : Py_NewRef(Py_False);
    Py_XDECREF(answer);
    return answer == Py_False || (answer && refuse("%s", otherwise));
}

bool import_array(Place *place, PyObject *array, fw_tensor *tensor, uint64_t *flags, Hold *hold) {
    const Kind *kind;
    if (!view_array(place, array, tensor, flags, hold) || !find_kind(array, &kind)) return false;
    /* A view of no storage has its offset for an address. */
    bool is_low = (uintptr_t)tensor->data < (uintptr_t)1 << 40 && tensor->data;
    return is_false(kind->is_lazy, array, "it has a pending negation") &&
           (!is_low || is_false(kind->is_freed, array, "it has no storage"));
}

static bool import_u64(PyObject *number, Hold *hold) {
    PyObject *integer = PyNumber_Index(number);
    if (!integer) return false;
    hold->number.i64 = (int64_t)PyLong_AsUnsignedLongLong(integer);
    Py_DECREF(integer);
    return !PyErr_Occurred();
}

static bool import_integer(PyObject *number, fw_dtype dtype, Hold *hold) {
    if (dtype.code == FW_TYPE_UINT && dtype.bits == 64) return import_u64(number, hold);
    /* NumPy's bool is a number, but no integer. */
    bool is_flag = dtype.code == FW_TYPE_BOOL && !PyLong_Check(number) && !PyFloat_Check(number) &&
                   PyNumber_Check(number);
    long long value = is_flag ? PyObject_IsTrue(number) : PyLong_AsLongLong(number);
    if (value == -1 && PyErr_Occurred()) return false;
    int bits = dtype.code == FW_TYPE_BOOL ? 1 : dtype.bits;
    long long beyond = dtype.code == FW_TYPE_INT ? value >> (bits - 1) : value >> bits;
    if (beyond != 0 && (beyond != -1 || dtype.code != FW_TYPE_INT))
        return refuse("%R is out of its range", number);
    if (dtype.bits == 8) hold->number.i8 = (int8_t)value;
    if (dtype.bits == 16) hold->number.i16 = (int16_t)value;
    if (dtype.bits == 32) hold->number.i32 = (int32_t)value;
    if (dtype.bits == 64) hold->number.i64 = value;
    return true;
}

bool import_number(PyObject *number, fw_dtype dtype, fw_tensor *tensor, Hold *hold) {
    *tensor = (fw_tensor){&hold->number, {FW_DEVICE_CPU, 0}, .dtype = dtype};
    if (dtype.code == FW_TYPE_INT || dtype.code == FW_TYPE_UINT || dtype.code == FW_TYPE_BOOL)
        return import_integer(number, dtype, hold);
    double value = PyFloat_AsDouble(number);
    if (dtype.bits == 64) hold->number.f64 = value;
    if (dtype.bits == 32) hold->number.f32 = (float)value;
    if (dtype.code == FW_TYPE_F8E4M3) hold->number.byte = f8e4m3_from_double(value);
    if (dtype.code == FW_TYPE_F8E5M2) hold->number.byte = f8e5m2_from_double(value);
    if (dtype.bits == 16)
        hold->number.half =
            dtype.code == FW_TYPE_FLOAT ? f16_from_double(value) : bf16_from_double(value);
    return !PyErr_Occurred();
}

/* Making */

static PyObject *integers(const int64_t *values, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) != 0) Py_CLEAR(tuple);
    }
    return tuple;
}

/* Small, so that Python need not allocate them. */
static long dtype_key(fw_dtype dtype) { return dtype.code * 16 + dtype.bits / 8; }
static long device_key(fw_device device) {
    return device.device_type == FW_DEVICE_CUDA ? device.device_id : -1;
}

void recipe_clear(Recipe *recipe) {
    recipe->kind = NULL;
    Py_CLEAR(recipe->maker);
    Py_CLEAR(recipe->arguments);
}

/* A result's dtype and rank are fixed, and its strides follow from its shape. */
static bool update_recipe(Recipe *recipe, const Kind *kind, const fw_tensor *type) {
    int same = 0;
    while (same < type->ndim && recipe->shape[same] == type->shape[same]) same++;
    if (recipe->kind == kind && same == type->ndim &&
        device_key(recipe->device) == device_key(type->device))
        return true;
    Recipe fresh = {kind, type->device,
                    .maker = table_entry(kind->makers, device_key(type->device))};
    PyObject *dtype = fresh.maker ? table_entry(kind->dtypes, dtype_key(type->dtype)) : NULL;
    if (dtype)
        fresh.arguments = Py_BuildValue("NNN", integers(type->shape, type->ndim),
                                        integers(type->strides, type->ndim), dtype);
    for (int axis = 0; axis < type->ndim; axis++) fresh.shape[axis] = type->shape[axis];
    bool is_made = fresh.arguments;
    recipe_clear(is_made ? recipe : &fresh);
    if (is_made) *recipe = fresh;
    return is_made;
}

PyObject *make_array(Place *place, Recipe *recipe, const fw_tensor *type, void **data) {
    if (!update_recipe(recipe, place->kind, type)) return NULL;
    /* Another thread may change the recipe meanwhile. */
    PyObject *maker = Py_NewRef(recipe->maker), *arguments = Py_NewRef(recipe->arguments);
    PyObject *array = PyObject_Call(maker, arguments, NULL);
    Py_DECREF(maker);
    Py_DECREF(arguments);
    fw_tensor made = {0};
    Hold hold = {0};
    if (array && !view_array(place, array, &made, &(uint64_t){0}, &hold)) Py_CLEAR(array);
    if (array && (dtype_key(made.dtype) != dtype_key(type->dtype) ||
                  device_key(made.device) != device_key(type->device))) {
        refuse("%R made an array of another dtype or device than a result needs",
               place->kind->object);
        Py_CLEAR(array);
    }
    *data = (void *)((uintptr_t)made.data + made.byte_offset);
    Py_XDECREF(hold.capsule);
    return array;
}

/* Functions of the module */

PyObject *describe_array(PyObject *module, PyObject *array) {
    (void)module;
    Place place = {0};
    Hold hold = {0};
    fw_tensor t = {0};
    PyObject *result = NULL;
    if (view_array(&place, array, &t, &(uint64_t){0}, &hold))
        result = Py_BuildValue("lNNl", dtype_key(t.dtype), integers(t.shape, t.ndim),
                               t.strides ? integers(t.strides, t.ndim) : Py_NewRef(Py_None),
                               device_key(t.device));
    Py_XDECREF(hold.capsule);
    return result;
}

static void note_overlap(void *pairs, size_t first, size_t second) {
    if (PyErr_Occurred()) return;
    PyObject *pair = Py_BuildValue("nn", (Py_ssize_t)first, (Py_ssize_t)second);
    if (pair) PyList_Append(pairs, pair);
    Py_XDECREF(pair);
}

PyObject *find_overlaps(PyObject *module, PyObject *arrays) {
    (void)module;
    Py_ssize_t count = PyTuple_Size(arrays);
    if (count < 0) return NULL;
    fw_tensor *tensors = PyMem_Calloc((size_t)count, sizeof *tensors);
    Hold *holds = PyMem_Calloc((size_t)count, sizeof *holds);
    PyObject *pairs = tensors && holds ? PyList_New(0) : PyErr_NoMemory();
    Place place = {0};
    bool viewed = pairs && tensors && holds;
    for (Py_ssize_t i = 0; viewed && i < count; i++)
        viewed =
            view_array(&place, PyTuple_GetItem(arrays, i), &tensors[i], &(uint64_t){0}, &holds[i]);
    fw_error error;
    if (viewed && fw_find_overlaps(tensors, (size_t)count, note_overlap, pairs, &error) != FW_OK)
        raise_error(&error);
    for (Py_ssize_t i = 0; holds && i < count; i++) Py_XDECREF(holds[i].capsule);
    PyMem_Free(tensors);
    PyMem_Free(holds);
    if (PyErr_Occurred()) Py_CLEAR(pairs);
    return pairs;
}
