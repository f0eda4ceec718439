/* One launch in the simulator, on host arrays, numbers and tensor maps. */
#include "python/native/native.h"

#include "fusewire_sim.h"

#include <string.h>

typedef struct {
    fw_sim_module *module;
    fw_sim_memory *memory;
    fw_sim_report *report;
    Hold *holds;
    char (*maps)[FW_SIM_TENSOR_MAP_BYTES];
    void **parameters;
    size_t count;
} Simulation;

static bool add_array(Simulation *s, size_t i, PyObject *array, fw_tensor *view) {
    Place place = {0};
    fw_tensor tensor;
    uint64_t flags = 0;
    if (!import_array(&place, array, &tensor, &flags, &s->holds[i])) return false;
    if (tensor.device.device_type != FW_DEVICE_CPU) return refuse("it is not in host memory");
    *view = tensor;
    char name[32];
    snprintf(name, sizeof name, "arg%zu", i);
    uintptr_t address = (uintptr_t)tensor.data + tensor.byte_offset;
    s->holds[i].number.i64 = (int64_t)address;
    fw_sim_region region = {
        sizeof region,         name,
        (void *)address,       .element_size = (size_t)tensor.dtype.bits * tensor.dtype.lanes / 8,
        .ndim = tensor.ndim,   .flags = flags & FW_FLAG_READ_ONLY ? FW_SIM_READ_ONLY : 0,
        .shape = tensor.shape, .strides = tensor.strides};
    fw_error error;
    return fw_sim_memory_add(s->memory, &region, &error) == FW_OK || raise_error(&error);
}

/* `fields` are the array, the swizzle, and the box from axis 0 on. */
static bool add_map(Simulation *s, size_t i, PyObject *fields) {
    fw_sim_tensor_map map = {.struct_size = sizeof map};
    PyObject *array;
    fw_tensor view = {0};
    if (!PyArg_ParseTuple(fields, "OII|IIII", &array, &map.swizzle_bytes, &map.box[0], &map.box[1],
                          &map.box[2], &map.box[3], &map.box[4]) ||
        !add_array(s, i, array, &view))
        return false;
    if (view.ndim != PyTuple_Size(fields) - 2)
        return refuse("the array has %d axes, unlike the box", view.ndim);
    map.address = (char *)view.data + view.byte_offset;
    map.element_bytes = view.dtype.bits * view.dtype.lanes / 8U;
    int64_t row_major = 1;
    for (int32_t axis = view.ndim; axis-- > 0; row_major *= view.shape[axis]) {
        int64_t stride = view.strides ? view.strides[axis] : row_major;
        if (view.shape[axis] == 1) stride = map.rank == 0; /* it is never used */
        if (map.rank == 0 && stride != 1) return refuse("the array's last axis is not contiguous");
        if (map.rank > 0) map.strides[map.rank - 1] = (uint64_t)stride * map.element_bytes;
        map.extents[map.rank++] = (uint64_t)view.shape[axis];
    }
    _Alignas(FW_SIM_TENSOR_MAP_ALIGNMENT) char bytes[FW_SIM_TENSOR_MAP_BYTES];
    fw_error error;
    if (fw_sim_tensor_map_encode(&map, bytes, &error) != FW_OK) return raise_error(&error);
    s->parameters[i] = memcpy(s->maps[i], bytes, sizeof bytes);
    return true;
}

static bool add_argument(Simulation *s, size_t i, PyObject *argument, size_t size) {
    s->parameters[i] = &s->holds[i].number;
    if (PyBytes_Check(argument)) {
        s->parameters[i] = PyBytes_AsString(argument);
        return PyBytes_Size(argument) == (Py_ssize_t)size ||
               refuse("it has %zd", PyBytes_Size(argument));
    }
    if (PyTuple_Check(argument))
        return size == FW_SIM_TENSOR_MAP_BYTES ? add_map(s, i, argument)
                                               : refuse("a tensor map has 128");
    bool is_float = PyFloat_Check(argument);
    if (!is_float && !PyLong_Check(argument))
        return size == sizeof(void *) ? add_array(s, i, argument, &(fw_tensor){0})
                                      : refuse("an address has 8");
    if (size > 8 || (size & (size - 1)) || (is_float && size == 1))
        return refuse("no number has so many");
    fw_dtype dtype = {is_float ? FW_TYPE_FLOAT : FW_TYPE_INT, (uint8_t)(8 * size), 1};
    if (!is_float && size < 8 && PyLong_AsLongLong(argument) > 0) dtype.code = FW_TYPE_UINT;
    return !PyErr_Occurred() && import_number(argument, dtype, &(fw_tensor){0}, &s->holds[i]);
}

static bool prepare(Simulation *s, const char *kernel, PyObject *arguments) {
    const size_t *sizes;
    size_t count;
    fw_error error;
    if (fw_sim_module_parameters(s->module, kernel, &sizes, &count, &error) != FW_OK ||
        fw_sim_memory_create(&s->memory, &error) != FW_OK)
        return raise_error(&error);
    if ((size_t)PyTuple_Size(arguments) != count)
        return refuse("%s takes %zu arguments, but has %zd", kernel, count,
                      PyTuple_Size(arguments));
    s->holds = PyMem_Calloc(count, sizeof *s->holds);
    s->parameters = (void **)PyMem_Calloc(count, sizeof *s->parameters);
    s->maps = PyMem_Calloc(count, sizeof *s->maps);
    if (!s->holds || !s->parameters || !s->maps) return PyErr_NoMemory();
    s->count = count;
    for (size_t i = 0; i < count; i++)
        if (!add_argument(s, i, PyTuple_GetItem(arguments, (Py_ssize_t)i), sizes[i]))
            return refuse("argument %zu, of %zu bytes, is not usable", i, sizes[i]);
    return true;
}

static PyObject *site_fields(const fw_sim_finding *finding, size_t number) {
    if (number >= finding->site_count) Py_RETURN_NONE;
    const fw_sim_site *site = finding->sites[number];
    return Py_BuildValue("(III)(III)sszii", site->block[0], site->block[1], site->block[2],
                         site->thread[0], site->thread[1], site->thread[2], site->action,
                         site->instruction, site->file, site->line, site->ptx_line);
}

static PyObject *report_fields(const fw_sim_report *report) {
    PyObject *findings = PyList_New((Py_ssize_t)report->finding_count);
    for (size_t i = 0; findings && i < report->finding_count; i++) {
        const fw_sim_finding *f = report->findings[i];
        PyObject *fields =
            Py_BuildValue("szzzLs(NN)", f->kind_name, f->space, f->argument, f->element,
                          (long long)f->offset, f->text, site_fields(f, 0), site_fields(f, 1));
        if (!fields || PyList_SetItem(findings, (Py_ssize_t)i, fields) != 0) Py_CLEAR(findings);
    }
    return Py_BuildValue("NKNN", findings, (unsigned long long)report->steps,
                         PyBool_FromLong(report->completed), PyBool_FromLong(report->truncated));
}

/* More than the default, since a caller can filter the list. */
enum { FINDING_LIMIT = 256 };

PyObject *simulate(PyObject *module, PyObject *given) {
    (void)module;
    const char *ptx, *source;
    Py_ssize_t length;
    PyObject *arguments;
    int order;
    unsigned long long seed, step_limit;
    fw_sim_launch launch = {.struct_size = sizeof launch};
    if (!PyArg_ParseTuple(given, "s#zs(III)(III)O!IIiKK", &ptx, &length, &source, &launch.kernel,
                          &launch.grid[0], &launch.grid[1], &launch.grid[2], &launch.block[0],
                          &launch.block[1], &launch.block[2], &PyTuple_Type, &arguments,
                          &launch.shared_bytes, &launch.cooperative, &order, &seed, &step_limit))
        return NULL;
    fw_sim_options options = {sizeof options,           seed,
                              (fw_sim_order)order,      (fw_sim_order)order,
                              .step_limit = step_limit, .finding_limit = FINDING_LIMIT};
    Simulation s = {0};
    fw_error error;
    if (fw_sim_module_load(ptx, (size_t)length, source, &s.module, &error) == FW_OK &&
        prepare(&s, launch.kernel, arguments)) {
        launch.parameters = s.parameters;
        launch.parameter_count = s.count;
        PyThreadState *thread = PyEval_SaveThread();
        fw_sim_run(s.module, s.memory, &launch, &options, &s.report, &error);
        PyEval_RestoreThread(thread);
    }
    PyObject *result = s.report ? report_fields(s.report) : raise_error(&error);
    for (size_t i = 0; i < s.count; i++) Py_XDECREF(s.holds[i].capsule);
    PyMem_Free(s.holds);
    PyMem_Free(s.maps);
    PyMem_Free((void *)s.parameters);
    fw_sim_report_destroy(s.report);
    fw_sim_memory_destroy(s.memory);
    fw_sim_module_destroy(s.module);
    return result;
}
