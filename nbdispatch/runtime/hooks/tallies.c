/* Counting what ran. Python collects the counts with `drain`. */
#include "hooks.h"

static PyObject *counted; /* the tallies with anything in them */

int count(Tally *tally, long long bytes, double seconds)
{
    if (tally->calls == 0 &&
        ((!counted && !(counted = PyList_New(0))) || PyList_Append(counted, (PyObject *)tally) < 0))
        return -1;
    tally->calls++;
    tally->bytes += bytes;
    tally->seconds += seconds;
    tally->stamp = thread.effort.hooks;
    return 0;
}

/* What ran since then is about to go on uncounted. */
void mark_sampled(long long since)
{
    for (Py_ssize_t i = 0; counted && i < PyList_GET_SIZE(counted); i++) {
        Tally *tally = (Tally *)PyList_GET_ITEM(counted, i);
        tally->sampled |= tally->stamp >= since;
    }
}

PyObject *drain(PyObject *module, PyObject *unused)
{
    PyObject *rows = counted ? counted : PyList_New(0);
    counted = NULL;
    for (Py_ssize_t i = 0; rows && i < PyList_GET_SIZE(rows); i++) {
        Tally *tally = (Tally *)PyList_GET_ITEM(rows, i), copy = *tally;
        tally->calls = tally->bytes = tally->sampled = 0;
        tally->seconds = 0;
        PyObject *row = Py_BuildValue("OLdLi", copy.key, copy.calls, copy.seconds, copy.bytes, copy.sampled);
        if (!row || PyList_SetItem(rows, i, row) < 0)
            Py_CLEAR(rows);
    }
    return rows;
}

/* A new reference. Under `--strict` the dispatcher raises for a reason that is a fallback. */
Tally *find_tally(Hook *hook, Dispatcher *dispatcher, PyObject *form, PyObject *reason)
{
    npy_intp key[] = {dispatcher->serial, (npy_intp)form, (npy_intp)reason};
    PyObject *entry = memo_get(&hook->tallies, key, sizeof key);
    if (!entry) {
        entry = Py_BuildValue("NOO", ask((PyObject *)dispatcher, names.tally, 3, hook->place, form, reason),
                              form, reason);
        if (!entry || memo_put(&hook->tallies, key, sizeof key, entry) < 0) {
            Py_XDECREF(entry);
            return NULL;
        }
    }
    Py_SETREF(entry, Py_NewRef(FIELD(entry, 0)));
    return (Tally *)entry;
}

static long long array_bytes(PyObject *object, npy_intp *largest)
{
    if (!PyArray_Check(object))
        return 0;
    npy_intp size = size_of((PyArrayObject *)object);
    if (size > *largest)
        *largest = size;
    return size * PyArray_ITEMSIZE((PyArrayObject *)object);
}

/* Of an array, or of the arrays in a list or tuple. Raises `largest` to the size of any of them. */
long long bytes_of(PyObject *object, npy_intp *largest)
{
    if (!PyList_Check(object) && !PyTuple_Check(object))
        return array_bytes(object, largest);
    long long bytes = 0;
    Py_ssize_t length = PySequence_Fast_GET_SIZE(object);
    if (length > MAX_DIMS && !PyArray_Check(PySequence_Fast_GET_ITEM(object, 0)))
        return 0;
    for (Py_ssize_t i = 0; i < length; i++)
        bytes += array_bytes(PySequence_Fast_GET_ITEM(object, i), largest);
    return bytes;
}

static PyObject *tally_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *key;
    Tally *tally = PyArg_ParseTuple(args, "O", &key) ? (Tally *)type->tp_alloc(type, 0) : NULL;
    if (tally)
        tally->key = Py_NewRef(key);
    return (PyObject *)tally;
}

static void tally_dealloc(Tally *tally)
{
    Py_DECREF(tally->key);
    Py_TYPE(tally)->tp_free(tally);
}

static PyObject *tally_count(Tally *tally, PyObject *args)
{
    long long bytes;
    double seconds;
    return PyArg_ParseTuple(args, "Ld", &bytes, &seconds) && count(tally, bytes, seconds) == 0
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyMethodDef tally_methods[] = {{"count", (PyCFunction)tally_count, METH_VARARGS}, {NULL}};

PyTypeObject TallyType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Tally",
    .tp_basicsize = sizeof(Tally),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = tally_new,
    .tp_dealloc = (destructor)tally_dealloc,
    .tp_methods = tally_methods,
};
