/* The module, and its errors. */
#include "python/native/native.h"

PyTypeObject *graph_type;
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
    raise_status(FW_ERR_INVALID,
                 start && cause ? PyUnicode_FromFormat("%U: %S", start, cause) : Py_XNewRef(start));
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

static PyMethodDef functions[] = {{"describe_array", describe_array, METH_O, NULL},
                                  {"describe_part", describe_part, METH_VARARGS, NULL},
                                  {"find_overlaps", find_overlaps, METH_O, NULL},
                                  {"simulate", simulate, METH_VARARGS, NULL},
                                  {"synchronize", synchronize, METH_VARARGS, NULL},
                                  {0}};

static bool fill_module(PyObject *module) {
    if (!(errors_by_status = module_attribute("fusewire.errors", "BY_STATUS"))) return false;
    if (!(graph_type = (PyTypeObject *)PyType_FromSpec(&graph_spec))) return false;
    PyObject *program_type = PyType_FromSpec(&program_spec);
    bool filled = program_type && PyModule_AddType(module, graph_type) == 0 &&
                  PyModule_AddType(module, (PyTypeObject *)program_type) == 0 &&
                  PyModule_AddStringConstant(module, "VERSION", fw_version()) == 0;
    Py_XDECREF(program_type);
    return filled;
}

PyMODINIT_FUNC PyInit__native(void);
PyMODINIT_FUNC PyInit__native(void) {
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "fusewire._native", .m_size = -1,
                                     .m_methods = functions};
    PyObject *module = PyModule_Create(&definition);
    if (module && !fill_module(module)) Py_CLEAR(module);
    return module;
}
