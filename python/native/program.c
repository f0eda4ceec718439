/* The type Program: a graph with its options, which compiles on its first run. */
#include "python/native/native.h"

#include <structmember.h>

enum { USUAL_INPUTS = 16 }; /* so many need no malloc */

typedef struct {
    fw_dtype dtype;
    uint32_t role;
} Parameter;

typedef struct Program {
    PyObject base;
    PyObject *arguments; /* the constructor's, which keep the graph and the options alive */
    const fw_graph *graph;
    fw_options options;
    fw_program *program;
    Parameter *parameters;
    Recipe *recipes; /* for the results, then for the workspace */
    Py_ssize_t input_count, output_count;
    int touches;            /* tells the arrays' framework about updates */
    struct Program *origin; /* whose code it shares, or NULL; among the arguments */
} Program;

static PyObject *program_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    Graph *graph;
    Program *origin = NULL;
    int rejects, backend, touches, asserts;
    const char *repair, *arch, *reduction, *tmem;
    if (!PyArg_ParseTuple(arguments, "O!pizzpzzp|O!", graph_type, &graph, &rejects, &backend,
                          &repair, &arch, &touches, &reduction, &tmem, &asserts, program_type,
                          &origin))
        return NULL;
    Program *self = (Program *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->arguments = Py_NewRef(arguments);
    self->graph = graph->graph;
    self->options = (fw_options){sizeof(fw_options),
                                 (fw_on_hazard)rejects,
                                 (fw_backend)backend,
                                 repair,
                                 arch,
                                 reduction,
                                 tmem,
                                 (uint64_t)asserts};
    self->touches = touches;
    self->origin = origin;
    self->input_count = (Py_ssize_t)fw_graph_input_count(self->graph);
    self->output_count = (Py_ssize_t)fw_graph_output_count(self->graph);
    self->parameters = PyMem_Calloc((size_t)self->input_count, sizeof(Parameter));
    self->recipes = PyMem_Calloc((size_t)self->output_count + 1, sizeof(Recipe));
    if (!self->parameters || !self->recipes) {
        Py_DECREF(self);
        return PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; i < self->input_count; i++) {
        Parameter *parameter = &self->parameters[i];
        parameter->role = fw_graph_input_role(self->graph, (size_t)i, &parameter->dtype);
    }
    return (PyObject *)self;
}

static void program_dealloc(PyObject *object) {
    Program *self = (Program *)object;
    PyTypeObject *type = Py_TYPE(object);
    fw_program_destroy(self->program);
    for (Py_ssize_t i = 0; self->recipes && i <= self->output_count; i++)
        recipe_clear(&self->recipes[i]);
    PyMem_Free(self->recipes);
    PyMem_Free(self->parameters);
    Py_XDECREF(self->arguments);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

/* A call's arguments */

typedef struct {
    const Program *program;
    PyObject *inputs; /* a tuple */
    Place place;
    Py_ssize_t held;
    fw_call call;
    Hold *holds;
    void *heap;
    PyThreadState *thread;
    PyObject *results, *workspace;
} Call;

typedef struct {
    fw_tensor tensors[USUAL_INPUTS];
    uint64_t flags[USUAL_INPUTS];
    Hold holds[USUAL_INPUTS];
} Room;

static bool is_list(PyObject *object) { return PyList_Check(object) || PyTuple_Check(object); }

/* As a tuple, with the items of any list in it spliced in. */
static PyObject *flatten(PyObject *inputs) {
    if (!is_list(inputs)) {
        refuse("the inputs must be a list or a tuple, and not %R", Py_TYPE(inputs));
        return NULL;
    }
    PyObject *items = PySequence_Tuple(inputs);
    Py_ssize_t count = items ? PyTuple_Size(items) : 0, at = 0;
    while (at < count && !is_list(PyTuple_GetItem(items, at))) at++;
    if (at == count) return items;
    PyObject *flat = PySequence_List(items);
    for (at = count - 1; flat && at >= 0; at--) {
        PyObject *item = PyTuple_GetItem(items, at);
        if (is_list(item) && PyList_SetSlice(flat, at, at + 1, item) != 0) Py_CLEAR(flat);
    }
    Py_DECREF(items);
    items = flat ? PyList_AsTuple(flat) : NULL;
    Py_XDECREF(flat);
    return items;
}

static bool require_count(const Program *program, Py_ssize_t given) {
    return given == program->input_count ||
           refuse("the fusion takes %zd inputs, but the call has %zd", program->input_count, given);
}

static bool import_scalar(PyObject *input, fw_dtype dtype, fw_tensor *tensor, Hold *hold) {
    const Kind *kind;
    if (!find_kind(input, &kind)) return false;
    return kind ? import_array(&(Place){0}, input, tensor, &(uint64_t){0}, hold)
                : import_number(input, dtype, tensor, hold);
}

static bool bind_inputs(Call *c, PyObject *inputs, Room *room) {
    const Program *program = c->program;
    size_t count = (size_t)program->input_count;
    c->inputs = flatten(inputs);
    if (!c->inputs || !require_count(program, PyTuple_Size(c->inputs))) return false;
    fw_tensor *tensors = room->tensors;
    uint64_t *flags = room->flags;
    c->holds = room->holds;
    if (count > USUAL_INPUTS) {
        tensors = c->heap = PyMem_Calloc(count, sizeof(Room) / USUAL_INPUTS);
        if (!tensors) return PyErr_NoMemory();
        flags = (uint64_t *)(tensors + count);
        c->holds = (Hold *)(flags + count);
    }
    c->call = (fw_call){sizeof(fw_call), tensors, count, flags, .user = c};
    for (size_t i = 0; i < count; i++) {
        PyObject *input = PyTuple_GetItem(c->inputs, (Py_ssize_t)i);
        const Parameter *parameter = &program->parameters[i];
        bool by_value = parameter->role & FW_INPUT_BY_VALUE;
        Hold *hold = &c->holds[c->held++];
        *hold = (Hold){0};
        flags[i] = 0;
        if (by_value ? !import_scalar(input, parameter->dtype, &tensors[i], hold)
                     : !import_array(&c->place, input, &tensors[i], &flags[i], hold))
            return refuse("input '%s' is not a usable %s", fw_graph_input_name(program->graph, i),
                          by_value ? "scalar" : "array");
    }
    return true;
}

/* `gpu` is None, -1 for the CPU, or a GPU's number. `kind` serves if no input is an array. */
static bool bind_device(Call *c, PyObject *gpu, PyObject *kind) {
    if (gpu != Py_None) {
        long number = PyLong_AsLong(gpu);
        if (PyErr_Occurred()) return false;
        c->call.device = (fw_device){number < 0 ? FW_DEVICE_CPU : FW_DEVICE_CUDA, (int32_t)number};
    }
    if (!c->place.kind && kind != Py_None) {
        c->place.kind = kind_from(kind);
        if (!c->place.kind || !place_at(&c->place, c->call.device)) return false;
    }
    c->call.stream = c->place.stream;
    return true;
}

static bool bind_threads(Call *c) {
    const Kind *kind = c->place.kind;
    if (!kind || !kind->threads || c->place.device.device_type == FW_DEVICE_CUDA) return true;
    PyObject *count = PyObject_CallNoArgs(kind->threads);
    if (count) c->call.threads = PyLong_AsSize_t(count);
    Py_XDECREF(count);
    return !PyErr_Occurred();
}

static void end_call(Call *c) {
    for (Py_ssize_t i = 0; i < c->held; i++) Py_XDECREF(c->holds[i].capsule);
    PyMem_Free(c->heap);
    Py_XDECREF(c->inputs);
    Py_XDECREF(c->results);
    Py_XDECREF(c->workspace);
}

/* Running. The interpreter's lock is slow to pass around, so all but a program's first call keep it
 * until their results are made. */

static void unlock(Call *c) { c->thread = PyEval_SaveThread(); }

static void lock(Call *c) {
    if (c->thread) PyEval_RestoreThread(c->thread);
    c->thread = NULL;
}

static fw_status make_result(void *user, size_t index, const fw_tensor *type, void **data) {
    Call *c = user;
    lock(c);
    PyObject *array = make_array(&c->place, &c->program->recipes[index], type, data);
    if (array) PyList_SetItem(c->results, (Py_ssize_t)index, array);
    if ((Py_ssize_t)index + 1 == c->program->output_count) unlock(c);
    return array ? FW_OK : FW_ERR_NO_MEMORY;
}

static void *make_workspace(void *user, size_t bytes, fw_device device, void *stream) {
    (void)stream;
    Call *c = user;
    int64_t length = (int64_t)bytes, stride = 1;
    fw_tensor type = {NULL, device, 1, {FW_TYPE_UINT, 8, 1}, &length, &stride, 0};
    void *data = NULL;
    lock(c);
    c->workspace =
        make_array(&c->place, &c->program->recipes[c->program->output_count], &type, &data);
    unlock(c);
    return c->workspace ? data : NULL;
}

/* end_call does it. */
static void release_workspace(void *user, void *memory, fw_device device, void *stream) {
    (void)user, (void)memory, (void)device, (void)stream;
}

/* Takes the argument over. */
static bool call_hook(PyObject *hook, PyObject *argument) {
    PyObject *result = argument ? PyObject_CallFunctionObjArgs(hook, argument, NULL) : NULL;
    Py_XDECREF(argument);
    Py_XDECREF(result);
    return result;
}

static bool announce_updates(const Call *c) {
    PyObject *updated = NULL; /* those of the call's own kind go together */
    bool is_fine = true;
    for (Py_ssize_t i = 0; is_fine && i < c->program->input_count; i++) {
        if (!(c->program->parameters[i].role & FW_INPUT_UPDATED)) continue;
        PyObject *input = PyTuple_GetItem(c->inputs, i);
        const Kind *kind;
        is_fine = find_kind(input, &kind);
        if (!is_fine || !kind->touch) continue;
        if (kind != c->place.kind) {
            is_fine = call_hook(kind->touch, PyTuple_Pack(1, input));
            continue;
        }
        if (!updated) updated = PyList_New(0);
        is_fine = updated && PyList_Append(updated, input) == 0;
    }
    if (is_fine && updated) return call_hook(c->place.kind->touch, updated);
    Py_XDECREF(updated);
    return is_fine;
}

static fw_status compile(Program *self, fw_error *error) {
    if (self->program) return FW_OK;
    if (!self->origin) return fw_compile(self->graph, &self->options, &self->program, error);
    fw_status status = compile(self->origin, error);
    return status == FW_OK ? fw_program_share(self->origin->program, &self->program, error)
                           : status;
}

static bool run_call(Program *self, Call *c) {
    fw_error error;
    if (!c->place.kind) return refuse("a fusion with no arrays for inputs needs a device");
    bool is_first = !self->program;
    if (compile(self, &error) != FW_OK || fw_program_status(self->program, &error) != FW_OK)
        return raise_error(&error);
    c->results = PyList_New(self->output_count);
    if (!c->results) return false;
    for (Py_ssize_t i = 0; i < self->output_count; i++)
        PyList_SetItem(c->results, i, Py_NewRef(Py_None));
    const fw_allocator allocator = {make_workspace, release_workspace, c};
    fw_call call = c->call;
    call.allocator = &allocator;
    call.make_result = make_result;
    if (is_first || self->output_count == 0) unlock(c);
    fw_status status = fw_run(self->program, &call, &error);
    lock(c);
    bool landed = status == FW_OK || status == FW_ERR_INDEX;
    if (landed && self->touches && !announce_updates(c)) return false;
    if (status != FW_OK) return raise_error(&error);
    PyObject *finish = c->place.kind->finish;
    return !finish || call_hook(finish, Py_NewRef(c->results));
}

static PyObject *program_raise_faults(PyObject *self, PyObject *unused) {
    (void)unused;
    fw_program *program = ((Program *)self)->program;
    fw_error error;
    return !program || fw_program_status(program, &error) == FW_OK ? Py_NewRef(Py_None)
                                                                   : raise_error(&error);
}

static PyObject *program_kernel_count(PyObject *self, PyObject *unused) {
    (void)unused;
    return PyLong_FromSize_t(fw_program_kernel_count(((Program *)self)->program));
}

PyObject *program_run(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 1 && count != 3)
        return PyErr_Format(PyExc_TypeError, "run takes 1 or 3 arguments");
    Room room;
    Call c = {.program = (Program *)self};
    bool ran =
        bind_inputs(&c, arguments[0], &room) &&
        bind_device(&c, count > 1 ? arguments[1] : Py_None, count > 1 ? arguments[2] : Py_None) &&
        bind_threads(&c) && run_call((Program *)self, &c);
    PyObject *results = ran ? Py_XNewRef(c.results) : NULL;
    end_call(&c);
    return results;
}

/* Looking */

static PyObject *look_at(const Program *self, const fw_call *call, const char *question,
                         const char *detail, uint32_t flags) {
    char *text = NULL;
    fw_report *report = NULL;
    fw_error error;
    fw_repro_options repro = {sizeof repro, detail, .flags = flags};
    PyThreadState *thread = PyEval_SaveThread();
    if (strcmp(question, "check") == 0)
        fw_check(self->graph, &self->options, call, &report, &error);
    else if (strcmp(question, "emit") == 0)
        fw_emit(self->graph, &self->options, call, detail, flags, &text, &error);
    else
        fw_repro(self->graph, &self->options, call, &repro, &text, &error);
    PyEval_RestoreThread(thread);
    PyObject *answer = report ? PyUnicode_FromString(report->json) : take_text(text, &error);
    fw_report_destroy(report);
    return answer;
}

static PyObject *program_look(PyObject *self, PyObject *arguments) {
    PyObject *inputs, *answer = NULL;
    const char *question, *detail = "";
    uint32_t flags = 0;
    if (!PyArg_ParseTuple(arguments, "Os|sI", &inputs, &question, &detail, &flags)) return NULL;
    Room room;
    Call c = {.program = (Program *)self};
    if (inputs == Py_None || bind_inputs(&c, inputs, &room))
        answer = look_at(c.program, inputs == Py_None ? NULL : &c.call, question, detail, flags);
    end_call(&c);
    return answer;
}

static PyMethodDef methods[] = {
    {"run", (PyCFunction)(void (*)(void))program_run, METH_FASTCALL, NULL},
    {"raise_faults", program_raise_faults, METH_NOARGS, NULL},
    {"kernel_count", program_kernel_count, METH_NOARGS, NULL},
    {"look", program_look, METH_VARARGS, NULL},
    {0}};

static PyMemberDef members[] = {{"origin", T_OBJECT, offsetof(Program, origin), READONLY, NULL},
                                {0}};

static PyType_Slot slots[] = {{Py_tp_new, program_new},
                              {Py_tp_dealloc, program_dealloc},
                              {Py_tp_methods, methods},
                              {Py_tp_members, members},
                              {0}};

PyType_Spec program_spec = {"fusewire._native.Program", sizeof(Program), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
