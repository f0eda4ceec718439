/* The type Executor, a base class whose `execute` goes straight to a program where it can. A frame
 * of Python would cost a tenth of such a call. */
#include "python/native/native.h"

#include <structmember.h>

typedef struct {
    PyObject base;
    PyObject *plain; /* a Program, which refers to no Executor, or None */
} Executor;

static void executor_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_XDECREF(((Executor *)self)->plain);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

static PyObject *execute_in_python(PyObject *self, PyObject *const *given, Py_ssize_t count,
                                   PyObject *names) {
    PyObject *arguments = PyTuple_New(count), *keywords = PyDict_New(), *results = NULL;
    PyObject *method = arguments && keywords ? PyObject_GetAttrString(self, "_execute") : NULL;
    for (Py_ssize_t i = 0; method && i < count; i++)
        PyTuple_SetItem(arguments, i, Py_NewRef(given[i]));
    for (Py_ssize_t i = 0; method && names && i < PyTuple_Size(names); i++)
        if (PyDict_SetItem(keywords, PyTuple_GetItem(names, i), given[count + i]) != 0)
            Py_CLEAR(method);
    if (method) results = PyObject_Call(method, arguments, keywords);
    Py_XDECREF(method);
    Py_XDECREF(arguments);
    Py_XDECREF(keywords);
    return results;
}

static PyObject *execute(PyObject *self, PyObject *const *given, Py_ssize_t count,
                         PyObject *names) {
    PyObject *plain = ((Executor *)self)->plain;
    if (count == 1 && !names && plain && PyObject_TypeCheck(plain, program_type)) {
        PyObject *results = program_run(plain, given, 1);
        if (results || !(raised(FW_ERR_INVALID) || raised(FW_ERR_UNAVAILABLE))) return results;
        PyErr_Clear();
    }
    return execute_in_python(self, given, count, names);
}

static PyMethodDef methods[] = {
    {"execute", (PyCFunction)(void (*)(void))execute, METH_FASTCALL | METH_KEYWORDS,
     "execute($self, inputs, *, device=None, **options)\n--\n\n"
     "Runs the fusion, and returns its results as arrays of the first array's kind.\n\n"
     "`device` says where to run if no input is an array. 'sim' runs the CUDA kernels over host\n"
     "arrays in the simulator, and 'reference' runs plain loops. The options are nvFuser's:\n"
     "`save_repro_inputs`, `print_repro`, and some that have no effect."},
    {0}};

static PyMemberDef members[] = {{"_plain", T_OBJECT, offsetof(Executor, plain), 0, NULL}, {0}};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, executor_dealloc}, {Py_tp_methods, methods}, {Py_tp_members, members}, {0}};

PyType_Spec executor_spec = {"fusewire._native.Executor", sizeof(Executor), 0,
                             Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
