/* Finds what fusewire.kinds says of an array, without asking Python on each call. */
#include "python/native/native.h"

static PyObject *attribute(PyObject *object, const char *name) {
    PyObject *value = PyErr_Occurred() ? NULL : PyObject_GetAttrString(object, name);
    if (value == Py_None || value == Py_False) Py_CLEAR(value);
    return value;
}

const Kind *kind_from(PyObject *object) {
    static const Kind *kinds;
    for (const Kind *kind = kinds; kind; kind = kind->next)
        if (kind->object == object) return kind;
    Kind read = {Py_NewRef(object),
                 attribute(object, "export"),
                 attribute(object, "stream"),
                 attribute(object, "makers"),
                 attribute(object, "dtypes"),
                 attribute(object, "is_lazy"),
                 attribute(object, "is_freed"),
                 attribute(object, "touch"),
                 attribute(object, "finish"),
                 attribute(object, "threads"),
                 .read_only = attribute(object, "read_only"),
                 .writes_legacy = attribute(object, "writes_legacy")};
    PyObject *capsule = attribute(object, "exchange");
    const Exchange *table = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    if (PyErr_Occurred()) return NULL;
    if (table && table->major == 1 && table->borrow) read.exchange = table;
    read.next = kinds;
    Kind *kept = PyMem_Malloc(sizeof *kept);
    if (!kept) return (const Kind *)PyErr_NoMemory();
    *kept = read;
    return kinds = kept;
}

static PyObject *entry(PyObject *table, PyObject *key) {
    PyObject *known = PyDict_GetItemWithError(table, key); /* much quicker than a subclass's [] */
    return known ? Py_NewRef(known) : PyErr_Occurred() ? NULL : PyObject_GetItem(table, key);
}

PyObject *table_entry(PyObject *table, long key) {
    PyObject *number = PyLong_FromLong(key), *value = number ? entry(table, number) : NULL;
    Py_XDECREF(number);
    return value;
}

bool find_kind(PyObject *array, const Kind **kind) {
    static PyObject *by_type, *last_type;
    static const Kind *last_kind;
    PyObject *type = (PyObject *)Py_TYPE(array);
    *kind = last_kind;
    if (type == last_type) return true;
    if (!by_type) by_type = module_attribute("fusewire.kinds", "BY_TYPE");
    PyObject *object = by_type ? entry(by_type, type) : NULL;
    *kind = object && object != Py_None ? kind_from(object) : NULL;
    bool found = object == Py_None || *kind;
    Py_XDECREF(object);
    if (!*kind) return found;
    PyObject *earlier = last_type;
    last_type = Py_NewRef(type); /* so that no other type can take its address */
    last_kind = *kind;
    Py_XDECREF(earlier);
    return true;
}
