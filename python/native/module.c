/* The module, and its errors. */
#include "python/native/native.h"

PyTypeObject *graph_type, *program_type;
static PyObject *errors_by_status;

static void raise_status(fw_status status, PyObject *message) {
    PyObject *type = PySequence_GetItem(errors_by_status, status);
    if (type && message) PyErr_SetObject(type, message);
    Py_XDECREF(type);
    Py_XDECREF(message);
}

PyObject *raise_error(const fw_error *error) {
    if (!PyErr_Occurred()) /* a callback's exception says more */
        raise_status(
            error->status,
            PyUnicode_DecodeUTF8(error->message, (Py_ssize_t)strlen(error->message), "replace"));
    return NULL;
}

bool raised(fw_status status) {
    return PyErr_ExceptionMatches(PyTuple_GetItem(errors_by_status, status));
}

static PyObject *take_exception(void) {
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (value && traceback) PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

bool refuse(const char *format, ...) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyObject *cause = take_exception();
    va_list arguments;
    va_start(arguments, format);
    PyObject *start = PyUnicode_FromFormatV(format, arguments);
    va_end(arguments);
    PyObject *whole =
        start && cause ? PyUnicode_FromFormat("%U: %S", start, cause) : Py_XNewRef(start);
    /* PyTorch's messages go on with a stack. */
    PyObject *lines = whole ? PyUnicode_Splitlines(whole, 0) : NULL;
    if (lines) raise_status(FW_ERR_INVALID, PySequence_GetItem(lines, 0));
    Py_XDECREF(lines);
    Py_XDECREF(whole);
    Py_XDECREF(start);
    if (!cause) return false;
    PyObject *refusal = take_exception();
    PyException_SetCause(refusal, cause);
    PyErr_Restore(Py_NewRef((PyObject *)Py_TYPE(refusal)), refusal, NULL);
    return false;
}

PyObject *take_text(char *text, const fw_error *error) {
    if (!text) return raise_error(error);
    PyObject *string = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    fw_text_free(text);
    return string;
}

PyObject *module_attribute(const char *module_name, const char *name) {
    PyObject *module = PyImport_ImportModule(module_name);
    PyObject *attribute = module ? PyObject_GetAttrString(module, name) : NULL;
    Py_XDECREF(module);
    return attribute;
}

static PyObject *describe_part(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *part;
    if (!PyArg_ParseTuple(arguments, "s", &part)) return NULL;
    char *text;
    fw_error error;
    fw_describe(part, &text, &error);
    return take_text(text, &error);
}

static PyObject *synchronize(PyObject *module, PyObject *arguments) {
    (void)module;
    fw_device device = {FW_DEVICE_CUDA, 0};
    if (!PyArg_ParseTuple(arguments, "i", &device.device_id)) return NULL;
    fw_error error;
    PyThreadState *thread = PyEval_SaveThread();
    fw_status status = fw_synchronize(device, NULL, &error);
    PyEval_RestoreThread(thread);
    return status == FW_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *collect_faults(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyThreadState *thread = PyEval_SaveThread();
    char *messages = fw_collect_faults();
    PyEval_RestoreThread(thread);
    return messages ? take_text(messages, NULL) : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {{"collect_faults", collect_faults, METH_NOARGS, NULL},
                                  {"describe_array", describe_array, METH_O, NULL},
                                  {"describe_part", describe_part, METH_VARARGS, NULL},
                                  {"find_overlaps", find_overlaps, METH_O, NULL},
                                  {"simulate", simulate, METH_VARARGS, NULL},
                                  {"synchronize", synchronize, METH_VARARGS, NULL},
                                  {0}};

static PyTypeObject *add_type(PyObject *module, PyType_Spec *spec) {
    PyTypeObject *type = (PyTypeObject *)PyType_FromSpec(spec);
    return type && PyModule_AddType(module, type) == 0 ? type : NULL;
}

static bool fill_module(PyObject *module) {
    errors_by_status = module_attribute("fusewire.errors", "BY_STATUS");
    graph_type = errors_by_status ? add_type(module, &graph_spec) : NULL;
    program_type = graph_type ? add_type(module, &program_spec) : NULL;
    return program_type && add_type(module, &executor_spec) &&
           PyModule_AddStringConstant(module, "VERSION", fw_version()) == 0;
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fusewire._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill_module(module)) Py_CLEAR(module);
    return module;
}
