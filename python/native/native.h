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

extern PyTypeObject *graph_type, *program_type;

PyObject *raise_error(const fw_error *error);
/* Whether the exception that is set is that of the status. */
bool raised(fw_status status);
/* Raises InvalidError. An exception that is already set becomes its cause, and ends its message. */
bool refuse(const char *format, ...);
/* Frees the text, or raises the error if there is none. */
PyObject *take_text(char *text, const fw_error *error);
PyObject *module_attribute(const char *module_name, const char *name);

/* kinds.c */

/* The layout of DLPackExchangeAPI. */
typedef struct {
    uint32_t major, minor;
    void *earlier, *allocate, *export_managed, *import_managed;
    int (*borrow)(void *array, fw_tensor *tensor); /* may be NULL */
    int (*current_stream)(int32_t device_type, int32_t device_id, void **stream);
} Exchange;

/* The attributes of a fusewire.kinds.Kind, with NULL for None. Both last for good. */
typedef struct Kind {
    PyObject *object, *export, *stream, *makers, *dtypes, *is_lazy, *is_freed, *touch, *finish,
        *threads;
    const Exchange *exchange;
    bool read_only, writes_legacy;
    const struct Kind *next;
} Kind;

const Kind *kind_from(PyObject *object);
/* Sets *kind to NULL for an object that is no array. */
bool find_kind(PyObject *array, const Kind **kind);
/* An entry of one of a kind's tables, which fill themselves. */
PyObject *table_entry(PyObject *table, long key);

/* arrays.c */

/* Where a call's arrays live. */
typedef struct {
    const Kind *kind; /* of the first array */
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
        uint8_t byte;
    } number;
} Hold;

bool place_at(Place *place, fw_device device);
/* Views an array, ready for the place's stream. The first array starts the place. */
bool import_array(Place *place, PyObject *array, fw_tensor *tensor, uint64_t *flags, Hold *hold);
bool import_number(PyObject *number, fw_dtype dtype, fw_tensor *tensor, Hold *hold);
/* How one result was last made, which usually serves again. All zeros is none. */
typedef struct {
    const Kind *kind;
    fw_device device;
    int64_t shape[FW_MAX_RANK];
    PyObject *maker, *arguments;
} Recipe;

/* A fresh array of the place's kind, and its memory. */
PyObject *make_array(Place *place, Recipe *recipe, const fw_tensor *type, void **data);
void recipe_clear(Recipe *recipe);
PyObject *describe_array(PyObject *module, PyObject *array);
PyObject *find_overlaps(PyObject *module, PyObject *arrays);

/* graph.c, program.c, executor.c and simulate.c */

typedef struct {
    PyObject base;
    fw_graph *graph;
} Graph;

extern PyType_Spec graph_spec, program_spec, executor_spec;
PyObject *program_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count);
PyObject *simulate(PyObject *module, PyObject *given);

#endif
