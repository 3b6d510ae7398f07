/* Memos, calls into the dispatcher, and the settings in force. */
#include "hooks.h"

#include <stdarg.h>

#define MEMO_ENTRIES 64

struct Shared shared;
struct Reasons reasons;
struct Costs costs;
struct Names names;
_Thread_local ThreadState thread;

static void remember(Memo *memo, PyObject *key, PyObject *value)
{
    PyObject *old_key = memo->key, *old_value = memo->value;
    memo->key = key;
    memo->value = Py_NewRef(value);
    Py_XDECREF(old_key);
    Py_XDECREF(old_value);
}

PyObject *memo_search(Memo *memo, const void *key, size_t size)
{
    PyObject *bytes = PyBytes_FromStringAndSize(key, size);
    PyObject *value = bytes ? Py_XNewRef(PyDict_GetItem(memo->entries, bytes)) : NULL;
    if (value)
        remember(memo, bytes, value);
    else {
        Py_XDECREF(bytes);
        PyErr_Clear();
    }
    return value;
}

/* An object whose address is part of the key must be kept alive by the value. */
int memo_put(Memo *memo, const void *key, size_t size, PyObject *value)
{
    if (!memo->entries && !(memo->entries = PyDict_New()))
        return -1;
    if (PyDict_GET_SIZE(memo->entries) >= MEMO_ENTRIES)
        PyDict_Clear(memo->entries);
    PyObject *bytes = PyBytes_FromStringAndSize(key, size);
    if (!bytes || PyDict_SetItem(memo->entries, bytes, value) < 0) {
        Py_XDECREF(bytes);
        return -1;
    }
    remember(memo, bytes, value);
    return 0;
}

void memo_clear(Memo *memo)
{
    Py_CLEAR(memo->key);
    Py_CLEAR(memo->value);
    Py_CLEAR(memo->entries);
}

PyObject *take_error(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback)
        PyException_SetTraceback(value, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return value;
}

/* Takes the reference. */
void give_error(PyObject *error)
{
    PyErr_Restore(Py_NewRef(Py_TYPE(error)), error, PyException_GetTraceback(error));
}

/* An error from our Python code, such as an interrupt, is shown at the user's line. */
PyObject *without_our_frames(PyObject *result)
{
    if (!result) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyErr_NormalizeException(&type, &value, &traceback);
        if (value)
            PyException_SetTraceback(value, Py_None);
        Py_XDECREF(traceback);
        PyErr_Restore(type, value, NULL);
    }
    return result;
}

/* Calls the method `name`, or `owner` itself. NULL arguments become None. */
PyObject *ask(PyObject *owner, PyObject *name, int count, ...)
{
    PyObject *args[9] = {owner};
    va_list rest;
    va_start(rest, count);
    for (int i = 1; i <= count; i++) {
        PyObject *arg = va_arg(rest, PyObject *);
        args[i] = arg ? arg : Py_None;
    }
    va_end(rest);
    return without_our_frames(name ? PyObject_VectorcallMethod(name, args, count + 1, NULL)
                                   : PyObject_Vectorcall(owner, args + 1, count, NULL));
}

PyObject *as_tuple(PyObject *const *items, Py_ssize_t count)
{
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t i = 0; tuple && i < count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(items[i]));
    return tuple;
}

/* The address of an array's first element, its lowest address, and the one after its highest. */
PyObject *extent(PyObject *module, PyObject *object)
{
    if (!PyArray_Check(object))
        return PyErr_Format(PyExc_TypeError, "expected an array");
    Extent extent = extent_of((PyArrayObject *)object);
    return Py_BuildValue("nnn", (npy_intp)PyArray_DATA((PyArrayObject *)object), extent.low, extent.high);
}

/* What lends an array its memory. NULL for the heap, whose bytes have one address each. */
static PyObject *lender_of(PyObject *object)
{
    for (PyObject *base = object; base;) {
        object = base;
        if (PyArray_Check(object) && PyArray_CHKFLAGS((PyArrayObject *)object, NPY_ARRAY_OWNDATA))
            return NULL;
        base = PyArray_Check(object)        ? PyArray_BASE((PyArrayObject *)object)
               : PyMemoryView_Check(object) ? PyMemoryView_GET_BASE(object)
                                            : NULL;
    }
    return PyBytes_CheckExact(object) || PyByteArray_CheckExact(object) ? NULL : object;
}

static int has_other_lender(PyObject *lender, PyObject *const *operands, Py_ssize_t count)
{
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *other = PyArray_Check(operands[i]) ? lender_of(operands[i]) : NULL;
        Deferred *deferred = Py_IS_TYPE(operands[i], &DeferredType) ? (Deferred *)operands[i] : NULL;
        if ((other && other != lender) ||
            (deferred && has_other_lender(lender, deferred->operands, deferred->count)))
            return 1;
    }
    return 0;
}

/* Whether the operands may read the target's memory at other addresses, as two maps of one file do. */
int may_alias(PyObject *target, PyObject *const *operands, Py_ssize_t count)
{
    PyObject *lender = target && PyArray_CheckExact(target) ? lender_of(target) : NULL;
    return lender && has_other_lender(lender, operands, count);
}

static PyObject *unscoped;

PyObject *set_dispatcher(PyObject *module, PyObject *dispatcher)
{
    if (!PyObject_TypeCheck(dispatcher, &DispatcherType))
        return PyErr_Format(PyExc_TypeError, "expected a dispatcher");
    Py_XSETREF(unscoped, Py_NewRef(dispatcher));
    Py_RETURN_NONE;
}

/* A new reference. */
Dispatcher *current_dispatcher(void)
{
    PyObject *scoped;
    if (PyContextVar_Get(shared.scope, Py_None, &scoped) < 0)
        return NULL;
    if (scoped == Py_None)
        Py_SETREF(scoped, Py_NewRef(unscoped));
    return (Dispatcher *)scoped;
}

/* The same, unless the op is pinned. */
Dispatcher *dispatcher_for(OpSpelling *spelling)
{
    Dispatcher *dispatcher = current_dispatcher();
    PyObject *backend =
        dispatcher && PyDict_GET_SIZE(shared.pins) ? PyDict_GetItem(shared.pins, spelling->op) : NULL;
    if (backend) {
        Py_INCREF(backend);
        Py_SETREF(dispatcher, (Dispatcher *)ask((PyObject *)dispatcher, names.pinned, 1, backend));
        Py_DECREF(backend);
    }
    return dispatcher;
}

/* Without a dispatcher, the current one is asked. */
int is_chunked_array(Dispatcher *dispatcher, PyObject *object)
{
    if (!(Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE))
        return 0;
    Dispatcher *asked = dispatcher ? (Dispatcher *)Py_NewRef(dispatcher) : current_dispatcher();
    int found = 0;
    for (Py_ssize_t i = 0; asked && i < PyTuple_GET_SIZE(asked->chunked_types); i++)
        found |= (PyObject *)Py_TYPE(object) == ITEM(asked->chunked_types, i);
    Py_XDECREF(asked);
    return found;
}

/* The number of axes, or -1 for too many or for a length that is not known yet. */
int chunked_shape(PyObject *array, npy_intp *shape)
{
    PyObject *lengths = PyObject_GetAttr(array, names.shape);
    int ndim = lengths && PyTuple_Check(lengths) && PyTuple_GET_SIZE(lengths) <= MAX_DIMS
                   ? (int)PyTuple_GET_SIZE(lengths)
                   : -1;
    for (int axis = 0; axis < ndim; axis++)
        if ((shape[axis] = PyNumber_AsSsize_t(ITEM(lengths, axis), NULL)) < 0)
            ndim = -1;
    Py_XDECREF(lengths);
    PyErr_Clear();
    return ndim;
}

int is_own(PyObject *object)
{
    return PySet_GET_SIZE(shared.own_types) && Py_IS_TYPE(Py_TYPE(object), &PyType_Type) &&
           PySet_Contains(shared.own_types, (PyObject *)Py_TYPE(object)) == 1;
}

static int filters_raise(PyObject *filters)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(filters); i++) {
        PyObject *filter = ITEM(filters, i);
        if (!PyTuple_Check(filter) || PyTuple_GET_SIZE(filter) != 5 || !PyUnicode_Check(ITEM(filter, 0)) ||
            !PyType_Check(ITEM(filter, 2)))
            return 1;
        if (!PyType_IsSubtype((PyTypeObject *)PyExc_RuntimeWarning, (PyTypeObject *)ITEM(filter, 2)))
            continue;
        if (PyUnicode_Compare(ITEM(filter, 0), names.error) == 0)
            return 1;
        if (ITEM(filter, 1) == Py_None && ITEM(filter, 3) == Py_None && !PyObject_IsTrue(ITEM(filter, 4)))
            return 0; /* matches every message, module and line, so later filters have no say */
    }
    return 0;
}

static int warnings_raise(void)
{
    static PyObject *known; /* the filters that `raise` is for */
    static int raise;
    PyObject *filters = PyDict_GetItemWithError(PyModule_GetDict(shared.warnings), names.filters);
    if (!filters || !PyList_Check(filters))
        return 1;
    Py_ssize_t count = PyList_GET_SIZE(filters);
    if (!known || count != PyTuple_GET_SIZE(known) ||
        (count && memcmp(&ITEM(known, 0), &PyList_GET_ITEM(filters, 0), count * sizeof filters) != 0)) {
        PyObject *copy = PyList_AsTuple(filters);
        if (!copy) {
            PyErr_Clear();
            return 1;
        }
        raise = filters_raise(copy);
        Py_XSETREF(known, copy);
    }
    return raise;
}

/* What `check_errstate` says of the state in force. A borrowed reference. */
PyObject *errstate_verdict(void)
{
    static PyObject *checked, *verdict;
    PyObject *state;
    if (PyContextVar_Get(shared.errstate, Py_None, &state) < 0)
        return NULL;
    if (state != checked) {
        PyObject *fresh = ask(shared.check_errstate, NULL, 0);
        if (!fresh) {
            Py_DECREF(state);
            return NULL;
        }
        Py_XSETREF(verdict, fresh);
        Py_XSETREF(checked, Py_NewRef(state));
    }
    Py_DECREF(state);
    return verdict;
}

/* Why a floating-point error could end an op half way, or None. A borrowed reference. */
PyObject *check_warnings(void)
{
    PyObject *verdict = errstate_verdict();
    if (!verdict || is_reason(verdict))
        return verdict;
    return verdict != Py_None && warnings_raise() ? reasons.WARNINGS_RAISE : Py_None;
}
