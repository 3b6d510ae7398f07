/* Work that a device has done before, on data that it has: a kernel's launch, and the key to a call's. */
#include "../hooks.h"

static int as_numbers(PyObject *tuple, npy_intp *numbers)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        numbers[i] = PyLong_AsSsize_t(ITEM(tuple, i));
    return (int)PyTuple_GET_SIZE(tuple);
}

/* The host's array for a new buffer. */
static PyObject *adopt(Repeat *repeat, Residency *table, PyObject *buffer)
{
    npy_intp shape[NPY_MAXDIMS], strides[NPY_MAXDIMS];
    as_numbers(repeat->strides, strides);
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(repeat->dtype),
                                           as_numbers(repeat->shape, shape), shape, strides, NULL, 0, NULL);
    Allocation *entry = array ? add_entry(table, array, buffer) : NULL;
    if (!entry || mark_written(table, entry, (PyObject *)repeat->account) < 0)
        Py_CLEAR(array);
    Py_XDECREF(entry);
    return array;
}

/* NULL with no error where an array is not on the device. */
static PyObject *launch_at(Repeat *repeat, Residency *table, PyObject *const *args, Py_ssize_t nargs)
{
    PyObject *operands[MAX_LEAVES], *result = NULL;
    Allocation *entry = NULL;
    Py_ssize_t count = 0;
    for (; count < nargs; count++) {
        PyArrayObject *array = (PyArrayObject *)args[count];
        if (!PyArray_CheckExact(array) || !PyArray_NDIM(array)) {
            operands[count] = Py_NewRef(array);
            continue;
        }
        if (!(entry = entry_for(table, args[count])) || entry->buffer == Py_None ||
            !(operands[count] = PyLong_FromLongLong(entry->address + (npy_intp)PyArray_DATA(array) - entry->start)))
            goto done;
        entry->touches *= repeat->gain <= 0;
    }
    /* A barrier can come even now, as when a generator is collected. It leaves these on the device. */
    PyObject *kept = as_tuple(args, nargs);
    Py_XINCREF(entry);
    if (kept && PyList_Append(table->operands, kept) == 0) {
        result = PyObject_Vectorcall(repeat->at, operands, nargs, NULL);
        PyObject *error = result ? NULL : take_error();
        Py_ssize_t last = PyList_GET_SIZE(table->operands) - 1;
        PyList_SetSlice(table->operands, last, last + 1, NULL);
        int may_have_run = result || !PyErr_GivenExceptionMatches(error, PyExc_Exception);
        if (repeat->stores && may_have_run && mark_written(table, entry, (PyObject *)repeat->account) < 0)
            Py_CLEAR(result);
        if (error)
            give_error(error);
    }
    Py_XDECREF(entry);
    Py_XDECREF(kept);
done:
    while (count)
        Py_DECREF(operands[--count]);
    return result;
}

static int count_launch(Repeat *repeat, Residency *table)
{
    repeat->countdown--;
    repeat->untimed += repeat->seconds == 0;
    repeat->account->visits++;
    credit(table, repeat->account, repeat->gain);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(repeat->shares); i++) {
        Share *share = (Share *)ITEM(repeat->shares, i);
        if (count(share->counter, share->nbytes, repeat->seconds * share->time) < 0)
            return -1;
    }
    return 0;
}

/* Whatever is out of the ordinary, a failure too, is left to the launch that is written in Python. */
static PyObject *repeat_call(Repeat *repeat, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    Residency *table = (Residency *)thread.residency;
    Py_ssize_t nargs = PyVectorcall_NARGS(nargsf);
    if (table && repeat->epoch == table->epoch && repeat->countdown > 0 &&
        (table->balance >= -costs.MOST_DEBT || repeat->account->net >= 0 || !repeat->may_retreat)) {
        double started = table->poisons ? now() - table->spent : 0;
        PyObject *result = launch_at(repeat, table, args, nargs);
        if (result && repeat->stores)
            Py_SETREF(result, Py_NewRef(args[nargs - 1]));
        else if (result && PyTuple_GET_SIZE(repeat->shape))
            Py_SETREF(result, adopt(repeat, table, result));
        if (table->poisons)
            table->spent = now() - started;
        if (result && count_launch(repeat, table) < 0)
            Py_CLEAR(result);
        if (result ||
            (PyErr_Occurred() && (PyErr_ExceptionMatches(shared.Refusal) || !PyErr_ExceptionMatches(PyExc_Exception))))
            return result;
        PyErr_Clear();
    }
    PyObject *operands = as_tuple(args, nargs), *result = operands ? ask(repeat->first, NULL, 2, repeat, operands) : NULL;
    Py_XDECREF(operands);
    return result;
}

static int repeat_init(Repeat *repeat, PyObject *args, PyObject *kwargs)
{
    repeat->vectorcall = (vectorcallfunc)repeat_call;
    return record_init((PyObject *)repeat, args, kwargs);
}

#define M(name) MEMBER(Repeat, name)
PyTypeObject RepeatType = {
    TYPE(Repeat, M(first), M(at), M(shares), M(dtype), M(shape), M(strides), M(account), M(epoch),
         M(countdown), M(untimed), M(seconds), M(gain), M(stores), M(may_retreat)),
    .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_init = (initproc)repeat_init,
    .tp_dealloc = record_dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Repeat, vectorcall),
};

/* The key to a call */

#define KEY_WORDS 256
typedef struct {
    npy_intp words[KEY_WORDS];
    int count;
    PyObject *arrays;
} Key;

static int put(Key *key, const void *bytes, size_t size)
{
    size_t words = (size + sizeof(npy_intp) - 1) / sizeof(npy_intp);
    if (key->count + words + 1 > KEY_WORDS)
        return 0;
    memset(&key->words[key->count], 0, (words + 1) * sizeof(npy_intp));
    key->words[key->count] = (npy_intp)size;
    memcpy(&key->words[key->count + 1], bytes, size);
    key->count += (int)words + 1;
    return 1;
}

static int put_array(Key *key, PyArrayObject *array)
{
    Py_ssize_t number = 0, count = PyList_GET_SIZE(key->arrays);
    while (number < count && PyList_GET_ITEM(key->arrays, number) != (PyObject *)array)
        number++;
    npy_intp facts[] = {number, PyArray_TYPE(array), PyArray_FLAGS(array) & ~NPY_ARRAY_OWNDATA};
    size_t size = PyArray_NDIM(array) * sizeof(npy_intp);
    return size && PyArray_ISNOTSWAPPED(array) && !PyDataType_METADATA(PyArray_DESCR(array)) &&
           put(key, facts, sizeof facts) && put(key, PyArray_DIMS(array), size) &&
           put(key, PyArray_STRIDES(array), size) &&
           (number < count || PyList_Append(key->arrays, (PyObject *)array) == 0);
}

static int put_value(Key *key, PyObject *value)
{
    PyTypeObject *type = Py_TYPE(value);
    if (!put(key, &type, sizeof type))
        return 0;
    if (kind_of(value) == ARRAY)
        return put_array(key, (PyArrayObject *)value);
    if (type == &PyTuple_Type || type == &PyList_Type) {
        Py_ssize_t count = PySequence_Fast_GET_SIZE(value);
        int fits = put(key, &count, sizeof count);
        for (Py_ssize_t i = 0; fits && i < count; i++)
            fits = put_value(key, PySequence_Fast_GET_ITEM(value, i));
        return fits;
    }
    if (type == &PySlice_Type)
        return put_value(key, ((PySliceObject *)value)->start) && put_value(key, ((PySliceObject *)value)->stop) &&
               put_value(key, ((PySliceObject *)value)->step);
    if (type == &PyFloat_Type || type == &PyDoubleArrType_Type)
        return put(key, &((PyFloatObject *)value)->ob_fval, sizeof(double));
    if (type == &PyLong_Type && is_small_number(value))
        return put(key, &(Py_ssize_t){small_number(value)}, sizeof(Py_ssize_t));
    if (type == &PyUnicode_Type && PyUnicode_IS_ASCII(value))
        return put(key, PyUnicode_DATA(value), PyUnicode_GET_LENGTH(value));
    int is_immortal = value == Py_None || value == Py_Ellipsis || type == &PyBool_Type ||
                      (type == &PyType_Type && !(((PyTypeObject *)value)->tp_flags & Py_TPFLAGS_HEAPTYPE));
    return is_immortal && put(key, &value, sizeof value);
}

/* Bytes that are equal for arguments which differ only in their arrays' values, with those arrays. None for
 * arguments that are not so simple. */
PyObject *call_key(PyObject *module, PyObject *values)
{
    Key key;
    key.count = 0;
    if (!(key.arrays = PyList_New(0)))
        return NULL;
    if (put_value(&key, values))
        return Py_BuildValue("y#N", key.words, (Py_ssize_t)(key.count * sizeof(npy_intp)), key.arrays);
    Py_DECREF(key.arrays);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
