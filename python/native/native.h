/* The extension module fusewire._native: the C API on Python's arrays. It uses the limited API, so
 * one build serves every Python from 3.10 on. fusewire/_native.pyi describes it. */
#ifndef FW_PYTHON_NATIVE_H
#define FW_PYTHON_NATIVE_H

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "fusewire.h"

#include <stdbool.h>

/* Functions that give a bool or a pointer have raised an exception if it is false or NULL. */

/* module.c */

#define NAMES(X) \
    X(dtypes) X(exchange) X(export) X(finish) X(is_lazy) X(makers) X(read_only) X(stream) X(touch)

typedef struct {
#define AS_NAME_FIELD(name) PyObject *(name);
    NAMES(AS_NAME_FIELD)
} Names;

extern Names names; /* interned */
extern PyTypeObject *graph_type;

PyObject *raise_error(const fw_error *error);
/* Raises InvalidError. An exception that is already set becomes its cause, and ends its message. */
bool refuse(const char *format, ...);
/* Frees the text, or raises the error if there is none. */
PyObject *take_text(char *text, const fw_error *error);
/* An entry of a dict that fills itself. */
PyObject *lazy_entry(PyObject *table, PyObject *key);
/* The Kind of an array, as fusewire.kinds defines them, or None for any other object. */
PyObject *kind_of(PyObject *array);

/* arrays.c */

/* Where a call's arrays live. */
typedef struct {
    PyObject *kind; /* of the first array; owned */
    const struct Exchange *exchange;
    PyObject *is_lazy;
    fw_device device;
    void *stream;
} Place;

/* Keeps a tensor's memory alive. */
typedef struct {
    PyObject *capsule;
    union {
        int64_t i64;
        int32_t i32;
        int16_t i16;
        int8_t i8;
        double f64;
        float f32;
        uint16_t half;
    } number;
} Hold;

bool place_start(Place *place, PyObject *kind);
bool place_at(Place *place, fw_device device);
void place_end(Place *place);
/* Views an array, ready for the place's stream. The first array starts the place. */
bool import_array(Place *place, PyObject *array, fw_tensor *tensor, uint64_t *flags, Hold *hold);
bool import_number(PyObject *number, fw_dtype dtype, fw_tensor *tensor, Hold *hold);
/* A fresh array of the place's kind, and its memory. */
PyObject *make_array(Place *place, const fw_tensor *type, void **data);
PyObject *describe_array(PyObject *module, PyObject *array);
PyObject *find_overlaps(PyObject *module, PyObject *arrays);

/* graph.c, program.c and simulate.c */

typedef struct {
    PyObject_HEAD fw_graph *graph;
} Graph;

extern PyType_Spec graph_spec, program_spec;
PyObject *simulate(PyObject *module, PyObject *arguments);

#endif
