/* The type Graph: fw_graph's parser and builder. */
#include "python/native/native.h"

static fw_graph *own(PyObject *self) { return ((Graph *)self)->graph; }

/* Graph(name) is empty, and Graph(path, text) is parsed. */
static PyObject *graph_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    const char *name, *text = NULL;
    Py_ssize_t length = 0;
    if (!PyArg_ParseTuple(arguments, "s|s#", &name, &text, &length)) return NULL;
    Graph *self = (Graph *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    fw_error error;
    if ((text ? fw_graph_parse(text, (size_t)length, name, &self->graph, &error)
              : fw_graph_create(name, &self->graph, &error)) == FW_OK)
        return (PyObject *)self;
    Py_DECREF(self);
    return raise_error(&error);
}

static void graph_dealloc(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    fw_graph_destroy(own(self));
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *graph_input(PyObject *self, PyObject *arguments) {
    const char *name, *type;
    if (!PyArg_ParseTuple(arguments, "ss", &name, &type)) return NULL;
    fw_value value;
    fw_error error;
    if (fw_graph_input(own(self), name, type, &value, &error) != FW_OK) return raise_error(&error);
    return PyLong_FromUnsignedLong(value.id);
}

static PyObject *graph_op(PyObject *self, PyObject *arguments) {
    const char *op, *attributes;
    PyObject *ids;
    unsigned char count;
    if (!PyArg_ParseTuple(arguments, "sO!sb", &op, &PyTuple_Type, &ids, &attributes, &count))
        return NULL;
    Py_ssize_t arity = PyTuple_Size(ids);
    fw_value *operands = PyMem_Calloc((size_t)arity, sizeof *operands), results[FW_MAX_RESULTS];
    if (!operands) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < arity && !PyErr_Occurred(); i++)
        operands[i].id = (uint32_t)PyLong_AsUnsignedLong(PyTuple_GetItem(ids, i));
    fw_error error;
    bool applied = !PyErr_Occurred() && fw_graph_op(own(self), op, operands, (size_t)arity,
                                                    attributes, results, count, &error) == FW_OK;
    PyMem_Free(operands);
    if (!applied) return raise_error(&error);
    PyObject *made = PyTuple_New(count);
    for (int i = 0; made && i < count; i++) {
        PyObject *id = PyLong_FromUnsignedLong(results[i].id);
        if (!id || PyTuple_SetItem(made, i, id) != 0) Py_CLEAR(made);
    }
    return made;
}

static PyObject *graph_update(PyObject *self, PyObject *arguments) {
    fw_value destination, value;
    if (!PyArg_ParseTuple(arguments, "II", &destination.id, &value.id)) return NULL;
    fw_error error;
    if (fw_graph_update(own(self), destination, value, &error) != FW_OK) return raise_error(&error);
    Py_RETURN_NONE;
}

static PyObject *graph_output(PyObject *self, PyObject *arguments) {
    fw_value value;
    if (!PyArg_ParseTuple(arguments, "I", &value.id)) return NULL;
    fw_error error;
    if (fw_graph_output(own(self), value, &error) != FW_OK) return raise_error(&error);
    Py_RETURN_NONE;
}

static PyObject *graph_type_of(PyObject *self, PyObject *arguments) {
    fw_value value;
    if (!PyArg_ParseTuple(arguments, "I", &value.id)) return NULL;
    char *text;
    fw_error error;
    fw_graph_type(own(self), value, &text, &error);
    return take_text(text, &error);
}

static PyObject *graph_text(PyObject *self, PyObject *unused) {
    (void)unused;
    char *text;
    fw_error error;
    fw_graph_print(own(self), &text, &error);
    return take_text(text, &error);
}

static PyObject *graph_inputs(PyObject *self, PyObject *unused) {
    (void)unused;
    size_t count = fw_graph_input_count(own(self));
    PyObject *inputs = PyList_New((Py_ssize_t)count);
    for (size_t i = 0; inputs && i < count; i++) {
        uint32_t role = fw_graph_input_role(own(self), i, NULL);
        PyObject *input = Py_BuildValue("sNN", fw_graph_input_name(own(self), i),
                                        PyBool_FromLong(role & FW_INPUT_BY_VALUE),
                                        PyBool_FromLong(role & FW_INPUT_UPDATED));
        if (!input || PyList_SetItem(inputs, (Py_ssize_t)i, input) != 0) Py_CLEAR(inputs);
    }
    return inputs;
}

static PyMethodDef methods[] = {
    {"input", graph_input, METH_VARARGS, NULL},   {"op", graph_op, METH_VARARGS, NULL},
    {"update", graph_update, METH_VARARGS, NULL}, {"output", graph_output, METH_VARARGS, NULL},
    {"type", graph_type_of, METH_VARARGS, NULL},  {"text", graph_text, METH_NOARGS, NULL},
    {"inputs", graph_inputs, METH_NOARGS, NULL},  {0}};

static PyType_Slot slots[] = {
    {Py_tp_new, graph_new}, {Py_tp_dealloc, graph_dealloc}, {Py_tp_methods, methods}, {0}};

PyType_Spec graph_spec = {"fusewire._native.Graph", sizeof(Graph), 0, Py_TPFLAGS_DEFAULT, slots};
