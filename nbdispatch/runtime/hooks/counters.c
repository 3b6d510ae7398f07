/* Counting what ran. Python collects the counts with `drain`. */
#include "hooks.h"

static PyObject *counted; /* the counters with anything in them */

int count(Counter *counter, long long bytes, double seconds)
{
    if (counter->calls == 0 &&
        ((!counted && !(counted = PyList_New(0))) || PyList_Append(counted, (PyObject *)counter) < 0))
        return -1;
    counter->calls++;
    counter->nbytes += bytes;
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

/* Gives a copy of each counter that has counted, and starts it afresh. */
PyObject *drain(PyObject *module, PyObject *unused)
{
    PyObject *all = counted ? counted : PyList_New(0);
    counted = NULL;
    for (Py_ssize_t i = 0; all && i < PyList_GET_SIZE(all); i++) {
        Counter *counter = (Counter *)PyList_GET_ITEM(all, i), *copy = PyObject_New(Counter, &CounterType);
        if (copy) {
            *copy = (Counter){copy->ob_base, Py_NewRef(counter->key), counter->calls, counter->nbytes,
                              .seconds = counter->seconds, .sampled = counter->sampled};
            *counter = (Counter){counter->ob_base, counter->key};
        }
        if (!copy || PyList_SetItem(all, i, (PyObject *)copy) < 0)
            Py_CLEAR(all);
    }
    return all;
}

/* A new reference. Under `--strict` the dispatcher raises for a reason that is a fallback. */
Counter *find_counter(Hook *hook, Dispatcher *dispatcher, OpSpelling *spelling, PyObject *reason)
{
    npy_intp key[] = {dispatcher->serial, (npy_intp)spelling, (npy_intp)reason};
    PyObject *entry = memo_get(&hook->counters, key, sizeof key);
    if (!entry) {
        entry =
            Py_BuildValue("NOO", ask((PyObject *)dispatcher, names.counter, 3, hook->place, spelling, reason),
                          spelling, reason);
        if (!entry || memo_put(&hook->counters, key, sizeof key, entry) < 0) {
            Py_XDECREF(entry);
            return NULL;
        }
    }
    Py_SETREF(entry, Py_NewRef(ITEM(entry, 0)));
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

static PyObject *counter_count(Counter *counter, PyObject *args)
{
    long long bytes;
    double seconds;
    return PyArg_ParseTuple(args, "Ld", &bytes, &seconds) && count(counter, bytes, seconds) == 0
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyMethodDef counter_methods[] = {{"count", (PyCFunction)counter_count, METH_VARARGS}, {NULL}};

#define M(name) MEMBER(Counter, name)
PyTypeObject CounterType = {RECORD(Counter, M(key), M(calls), M(nbytes), M(seconds), M(sampled)),
                            .tp_methods = counter_methods};
