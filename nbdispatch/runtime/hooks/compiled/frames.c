/* A frame's life: fetching and checking its inputs, pausing for other code, and writing variables back. */
#include "frame.h"

static PyObject *or_unbound(PyObject *borrowed)
{
    return PyErr_Occurred() ? NULL : Py_NewRef(borrowed ? borrowed : shared.unbound);
}

static PyObject *global_of(PyObject *globals, PyObject *name)
{
    PyObject *found = PyDict_GetItemWithError(globals, name);
    PyObject *builtins = found ? NULL : PyDict_GetItemWithError(globals, names.__builtins__);
    if (builtins && PyModule_Check(builtins))
        builtins = PyModule_GetDict(builtins);
    return builtins && PyDict_CheckExact(builtins) ? PyDict_GetItemWithError(builtins, name) : found;
}

static PyObject *entry_of(PyObject *container, PyObject *key)
{
    if (PyDict_Check(container))
        return PyDict_GetItemWithError(container, key);
    Py_ssize_t index = PyLong_AsSsize_t(key);
    return index < PyTuple_GET_SIZE(container) ? ITEM(container, index) : NULL;
}

/* A new reference. No code of the user's runs. */
static PyObject *fetch(Frame *frame, Input *input)
{
    PyObject *owner = frame->words[input->owner + REFERENCE].object, *key = input->key;
    switch (input->way) {
    case LOCAL:
        return or_unbound(PyDict_GetItemWithError(frame->variables->locals, key));
    case GLOBALS:
        return Py_NewRef(key == Py_None ? frame->variables->globals : frame->variables->cells);
    case GLOBAL:
        return or_unbound(global_of(owner, key));
    case CELL:
        return or_unbound(PyCell_GET(owner));
    case ATTRIBUTE:
        return or_unbound(attribute_of(owner, key));
    case LOOKUP:
        return or_unbound(_PyType_Lookup((PyTypeObject *)((Layout *)ITEM(key, 0))->type, ITEM(key, 1)));
    case ENTRY:
        return or_unbound(entry_of(owner, key));
    case FIELD:
        return PyObject_GetAttr(owner, key);
    case SAME:
        return PyBool_FromLong(owner == frame->words[PyLong_AsLong(key) + REFERENCE].object);
    default:
        return ask(key, NULL, 1, owner);
    }
}

/* Finds the flags that NumPy would report, and a state that raises for them. */
static int read_errstate(Frame *frame)
{
    static PyObject *state, *answer;
    PyObject *present;
    if (PyContextVar_Get(shared.errstate, Py_None, &present) < 0)
        return -1;
    frame->errstate = present;
    if (present != state) {
        PyObject *new = ask(shared.raising_errstate, NULL, 0);
        if (!new)
            return -1;
        Py_XSETREF(answer, new);
        Py_XSETREF(state, Py_NewRef(present));
    }
    frame->raising = Py_NewRef(ITEM(answer, 1));
    return (int)PyLong_AsLong(ITEM(answer, 0));
}

/* NULL with no error where the code does not fit: then `missed` is the number of the input, or -1. */
Frame *enter(MachineCode *code, Variables *variables, npy_intp limit, int *missed, PyObject **culprit)
{
    Frame *frame = PyMem_Calloc(1, sizeof(Frame) + code->size * sizeof(Word));
    if (!frame)
        return (Frame *)PyErr_NoMemory();
    frame->code = (MachineCode *)Py_NewRef(code);
    frame->variables = variables;
    frame->limit = limit;
    *missed = -1;
    int fits = read_errstate(frame) == code->watched && limit == code->limit;
    for (Py_ssize_t i = 0; fits && i < PyTuple_GET_SIZE(code->inputs); i++) {
        Input *input = (Input *)ITEM(code->inputs, i);
        PyObject *object = fetch(frame, input);
        if (!(fits = object && unbox(object, input->layouts, frame->words + input->word))) {
            *missed = (int)i;
            Py_XSETREF(*culprit, object);
        }
    }
    if (fits)
        return frame;
    release_frame(frame);
    return NULL;
}

/* No collection may run a finalizer in the midst of machine code. */
void begin_native(Frame *frame)
{
    frame->collects = PyGC_Disable();
    frame->resumed_at = now();
    frame->items_dying = frame->is_overdue = 0;
}

void end_native(Frame *frame)
{
    if (frame->token && PyContextVar_Reset(shared.errstate, frame->token) < 0)
        PyErr_Clear();
    Py_CLEAR(frame->token);
    if (frame->collects)
        PyGC_Enable();
}

PyObject *home_of(Frame *frame, Output *output)
{
    return output->owner < 0 ? frame->variables->locals : frame->words[output->owner + REFERENCE].object;
}

/* Those that were assigned since the last time. */
int write_outputs(Frame *frame, int locals_too)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(frame->code->outputs); i++) {
        Output *output = (Output *)ITEM(frame->code->outputs, i);
        Word *slot = frame->words + output->word;
        if (!slot[LAYOUT].layout || (output->owner < 0 && !locals_too))
            continue;
        PyObject *value = box(frame, slot);
        int status = value ? PyDict_SetItem(home_of(frame, output), output->name, value) : -1;
        Py_XDECREF(value);
        if (status < 0)
            return -1;
        slot[LAYOUT].layout = NULL;
    }
    return 0;
}

void release_frame(Frame *frame)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(frame->code->owned); i++)
        Py_XDECREF(frame->words[WORD_AT(frame->code->owned, i)].object);
    PyObject *owned[] = {frame->errstate, frame->raising, frame->culprit,
                         frame->error,    frame->dying,   (PyObject *)frame->code};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++)
        Py_XDECREF(owned[i]);
    PyMem_Free(frame);
}

/* A tuple of what the assigned globals hold. */
static PyObject *assigned_globals(Frame *frame)
{
    Py_ssize_t count = PyTuple_GET_SIZE(frame->code->outputs);
    PyObject *values = PyTuple_New(count);
    for (Py_ssize_t i = 0; values && i < count; i++) {
        Output *output = (Output *)ITEM(frame->code->outputs, i);
        PyObject *value = output->owner < 0 ? NULL : PyDict_GetItem(home_of(frame, output), output->name);
        ITEM(values, i) = Py_NewRef(value ? value : shared.unbound);
    }
    return values;
}

static uint64_t mixed(uint64_t hash, uintptr_t value)
{
    hash = (hash ^ value) * 0x9E3779B97F4A7C15;
    return hash ^ hash >> 29;
}

/* A hash of what machine code reads once from the objects that it holds: classes, and arrays' headers. */
static uint64_t fingerprint(Frame *frame)
{
    uint64_t hash = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(frame->code->owned); i++) {
        PyArrayObject *array = (PyArrayObject *)frame->words[WORD_AT(frame->code->owned, i)].object;
        hash = array ? mixed(hash, (uintptr_t)Py_TYPE(array)) : hash;
        if (!array || !PyArray_CheckExact(array))
            continue;
        hash = mixed(mixed(hash, (uintptr_t)PyArray_DATA(array)), (uintptr_t)PyArray_DESCR(array));
        hash = mixed(hash, PyArray_FLAGS(array));
        for (int axis = 0; axis < PyArray_NDIM(array); axis++)
            hash = mixed(mixed(hash, PyArray_DIM(array, axis)), PyArray_STRIDE(array, axis));
    }
    return hash;
}

static int has_changed(Frame *frame, PyObject *globals_before)
{
    PyObject *present = NULL, *globals = assigned_globals(frame);
    int changed = !globals || PyContextVar_Get(shared.errstate, Py_None, &present) < 0 ||
                  present != frame->errstate || IS_WATCHED;
    for (Py_ssize_t i = 0; !changed && i < PyTuple_GET_SIZE(globals); i++)
        changed = ITEM(globals, i) != ITEM(globals_before, i);
    Py_XDECREF(present);
    Py_XDECREF(globals);
    for (Py_ssize_t i = 0; !changed && i < PyTuple_GET_SIZE(frame->code->inputs); i++) {
        Input *input = (Input *)ITEM(frame->code->inputs, i);
        if (input->is_variable || input->way == LOCAL)
            continue;
        PyObject *old = frame->words[input->word + REFERENCE].object, *new = fetch(frame, input);
        int are_ints = new && PyLong_CheckExact(new) && PyLong_CheckExact(old);
        changed = are_ints ? PyObject_RichCompareBool(new, old, Py_NE) : new != old;
        Py_XDECREF(new);
    }
    return changed;
}

/* Lets any code run, with the globals up to date. It gives the iterator's next item, if there is one to ask.
 * Afterwards the frame is stale if that code raised, or changed what the machine code has relied on. */
static PyObject *let_others_run(Frame *frame, PyObject *iterator)
{
    PyObject *item = NULL, *globals = write_outputs(frame, 0) < 0 ? NULL : assigned_globals(frame);
    uint64_t before = fingerprint(frame);
    end_native(frame);
    Py_CLEAR(frame->dying);
    if (globals) /* starting a Python function handles signals and hands over the GIL */
        item = iterator ? PyIter_Next(iterator) : ask(shared.do_nothing, NULL, 0);
    frame->is_stale = PyErr_Occurred() || has_changed(frame, globals) || fingerprint(frame) != before;
    if (PyErr_Occurred())
        Py_XSETREF(frame->error, take_error());
    Py_XDECREF(globals);
    begin_native(frame);
    return item;
}

/* Called every few thousand ops. Gives 0 if the code must leave. */
int pause_loop(Frame *frame)
{
    if (frame->dying || now() >= frame->resumed_at + costs.SECONDS_BETWEEN_PAUSES)
        Py_XDECREF(let_others_run(frame, NULL));
    return !frame->is_stale;
}

/* The same, but it leaves now and then, so that the loop's turns are counted and judged. */
int pause_outermost(Frame *frame)
{
    frame->is_stale = frame->has_turned = now() >= frame->leave_at;
    return !frame->is_stale && pause_loop(frame);
}

/* As `advance`, for an iterator that may run any code. */
HELPER(advance_unknown)
{
    PyObject *item = let_others_run(frame, ARG(0)[REFERENCE].object);
    if (!item)
        return 0;
    keep(frame, frame->words + op->kept, item);
    OUT[REFERENCE].object = item;
    return 1 + frame->is_stale;
}
