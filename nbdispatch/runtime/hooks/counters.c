/* Counting what ran. Python collects the counts with `drain`. */
#include "hooks.h"

static PyObject *counted; /* the counters with anything in them */

int count(Counter *counter, long long bytes, double seconds)
{
    if (counter->calls == 0 &&
        ((!counted && !(counted = PyList_New(0))) || PyList_Append(counted, (PyObject *)counter) < 0))
        return -1;
    counter->calls++;
    counter->bytes += bytes;
    counter->seconds += seconds;
    counter->stamp = thread.effort.hooks;
    return 0;
}

/* What ran since then is about to go on uncounted. */
void mark_sampled(long long since)
{
    for (Py_ssize_t i = 0; counted && i < PyList_GET_SIZE(counted); i++) {
        Counter *counter = (Counter *)PyList_GET_ITEM(counted, i);
        counter->sampled |= counter->stamp >= since;
    }
}

PyObject *drain(PyObject *module, PyObject *unused)
{
    PyObject *rows = counted ? counted : PyList_New(0);
    counted = NULL;
    for (Py_ssize_t i = 0; rows && i < PyList_GET_SIZE(rows); i++) {
        Counter *counter = (Counter *)PyList_GET_ITEM(rows, i), copy = *counter;
        counter->calls = counter->bytes = counter->sampled = 0;
        counter->seconds = 0;
        PyObject *row = Py_BuildValue("OLdLi", copy.key, copy.calls, copy.seconds, copy.bytes, copy.sampled);
        if (!row || PyList_SetItem(rows, i, row) < 0)
            Py_CLEAR(rows);
    }
    return rows;
}

/* A new reference. Under `--strict` the dispatcher raises for a reason that is a fallback. */
Counter *find_counter(Hook *hook, Dispatcher *dispatcher, PyObject *spelling, PyObject *reason)
{
    npy_intp key[] = {dispatcher->serial, (npy_intp)spelling, (npy_intp)reason};
    PyObject *entry = memo_get(&hook->counters, key, sizeof key);
    if (!entry) {
        entry = Py_BuildValue("NOO", ask((PyObject *)dispatcher, names.counter, 3, hook->place, spelling, reason),
                              spelling, reason);
        if (!entry || memo_put(&hook->counters, key, sizeof key, entry) < 0) {
            Py_XDECREF(entry);
            return NULL;
        }
    }
    Py_SETREF(entry, Py_NewRef(FIELD(entry, 0)));
    return (Counter *)entry;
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

static PyObject *counter_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *key;
    Counter *counter = PyArg_ParseTuple(args, "O", &key) ? (Counter *)type->tp_alloc(type, 0) : NULL;
    if (counter)
        counter->key = Py_NewRef(key);
    return (PyObject *)counter;
}

static void counter_dealloc(Counter *counter)
{
    Py_DECREF(counter->key);
    Py_TYPE(counter)->tp_free(counter);
}

static PyObject *counter_count(Counter *counter, PyObject *args)
{
    long long bytes;
    double seconds;
    return PyArg_ParseTuple(args, "Ld", &bytes, &seconds) && count(counter, bytes, seconds) == 0
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyMethodDef counter_methods[] = {{"count", (PyCFunction)counter_count, METH_VARARGS}, {NULL}};

PyTypeObject CounterType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Counter",
    .tp_basicsize = sizeof(Counter),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = counter_new,
    .tp_dealloc = (destructor)counter_dealloc,
    .tp_methods = counter_methods,
};
