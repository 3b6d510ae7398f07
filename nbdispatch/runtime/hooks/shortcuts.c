/* What NumPy does for the plainest indexing, products and lists, without its search for the case at hand.
 * That pays for the hooks in loops over rows. Each gives NULL or 0, with no error set, for whatever it leaves
 * to NumPy. */
#include "hooks.h"

#include <numpy/ufuncobject.h>

#define SHORTEST_LIST 32
#define LARGEST_PRODUCT 8192 /* it runs with the GIL held */

static inline int read_integer(PyObject *object, npy_intp *value)
{
    if (PyLong_CheckExact(object) && is_small_number(object))
        *value = small_number(object);
    else if (Py_IS_TYPE(object, &Int64Type))
        *value = int64_of(object);
    else if (Py_IS_TYPE(object, &PyIntArrType_Type))
        *value = PyArrayScalar_VAL(object, Int);
    else if (Py_IS_TYPE(object, &PyUIntArrType_Type))
        *value = PyArrayScalar_VAL(object, UInt);
    else
        return 0;
    return 1;
}

static inline int read_bound(PyObject *object, npy_intp length, npy_intp *bound)
{
    if (object == Py_None)
        return 1;
    if (!read_integer(object, bound))
        return 0;
    *bound += *bound < 0 ? length : 0;
    *bound = *bound < 0 ? 0 : *bound > length ? length : *bound;
    return 1;
}

/* For integers, None, and slices with no step that select something. */
int find_part(Part *part, PyObject *object, PyObject *index)
{
    PyArrayObject *array = (PyArrayObject *)object;
    int is_tuple = PyTuple_CheckExact(index), axis = 0, ndim = 0;
    Py_ssize_t count = is_tuple ? PyTuple_GET_SIZE(index) : 1;
    if (count == 0 || count + PyArray_NDIM(array) > MAX_DIMS)
        return 0;
    part->data = PyArray_BYTES(array);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *item = is_tuple ? ITEM(index, i) : index;
        if (item == Py_None) {
            part->shape[ndim] = 1;
            part->strides[ndim++] = 0;
            continue;
        }
        if (axis == PyArray_NDIM(array))
            return 0;
        npy_intp length = PyArray_DIM(array, axis), stride = PyArray_STRIDE(array, axis), start = 0,
                 stop = length;
        if (PySlice_Check(item)) {
            PySliceObject *slice = (PySliceObject *)item;
            if (slice->step != Py_None || !read_bound(slice->start, length, &start) ||
                !read_bound(slice->stop, length, &stop) || stop <= start)
                return 0;
            part->shape[ndim] = stop - start;
            part->strides[ndim++] = stride;
        }
        else if (!read_integer(item, &start) || (start += start < 0 ? length : 0) < 0 || start >= length)
            return 0;
        part->data += start * stride;
        axis++;
    }
    for (; axis < PyArray_NDIM(array); axis++) {
        part->shape[ndim] = PyArray_DIM(array, axis);
        part->strides[ndim++] = PyArray_STRIDE(array, axis);
    }
    part->ndim = ndim;
    return size_of(array) > 0;
}

static PyObject *new_double(double value)
{
    PyObject *scalar = PyArrayScalar_New(Double);
    if (scalar)
        PyArrayScalar_VAL(scalar, Double) = value;
    return scalar;
}

static int holds_doubles(PyArrayObject *array)
{
    return PyArray_TYPE(array) == NPY_DOUBLE && PyArray_ISBEHAVED_RO(array);
}

/* A view, or an element. */
PyObject *read_part(const Part *part, PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;
    thread.effort.saved += part->ndim ? costs.VIEW_SECONDS : 0;
    if (part->ndim == 0)
        return PyArray_Scalar(part->data, PyArray_DESCR(array), object);
    PyObject *view =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(array)), part->ndim,
                             part->shape, part->strides, part->data, PyArray_FLAGS(array), NULL);
    if (view && PyArray_SetBaseObject((PyArrayObject *)view, Py_NewRef(object)) < 0)
        Py_CLEAR(view);
    return view;
}

static int is_double(PyObject *object)
{
    return Py_IS_TYPE(object, &PyDoubleArrType_Type) || PyFloat_CheckExact(object);
}

static int is_short_vector(PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)object;
    return PyArray_CheckExact(object) && PyArray_NDIM(array) == 1 && holds_doubles(array) &&
           PyArray_DIM(array, 0) > 1 && PyArray_DIM(array, 0) <= LARGEST_PRODUCT &&
           PyArray_STRIDE(array, 0) > 0;
}

/* `a @ b` or `dot(a, b)` of two short float64 vectors, by the loop that `matmul` has for it. */
PyObject *vector_product(PyObject *left, PyObject *right)
{
    PyArrayObject *a = (PyArrayObject *)left, *b = (PyArrayObject *)right;
    if (!is_short_vector(left) || !is_short_vector(right) || PyArray_DIM(a, 0) != PyArray_DIM(b, 0))
        return NULL;
    PyUFuncObject *matmul = (PyUFuncObject *)shared.matmul;
    int loop = 0;
    while (loop < matmul->ntypes && matmul->types[3 * loop] != NPY_DOUBLE)
        loop++;
    if (loop == matmul->ntypes || !matmul->functions[loop])
        return NULL;
    double result;
    char *args[] = {PyArray_BYTES(a), PyArray_BYTES(b), (char *)&result};
    npy_intp lengths[] = {1, 1, PyArray_DIM(a, 0), 1};
    npy_intp strides[] = {0, 0, 0, 0, PyArray_STRIDE(a, 0), PyArray_STRIDE(b, 0), 0, 0, 0};
    clear_flags();
    matmul->functions[loop](args, lengths, strides, matmul->data ? matmul->data[loop] : NULL);
    if (raised_flags())
        return NULL;
    thread.effort.saved += costs.PRODUCT_SECONDS;
    return new_double(result);
}

/* `np.array` of the list that a loop has filled: of floats alone, or of small ints alone. */
PyObject *array_of_numbers(PyObject *list)
{
    npy_intp length = PyList_CheckExact(list) ? PyList_GET_SIZE(list) : 0;
    if (length < SHORTEST_LIST)
        return NULL;
    int has_floats = is_double(PyList_GET_ITEM(list, 0));
    for (npy_intp i = 0; i < length; i++) {
        PyObject *item = PyList_GET_ITEM(list, i);
        if (has_floats ? !is_double(item) : !PyLong_CheckExact(item) || !is_small_number(item))
            return NULL;
    }
    PyObject *array = PyArray_SimpleNew(1, &length, has_floats ? NPY_DOUBLE : NPY_INTP);
    void *data = array ? PyArray_DATA((PyArrayObject *)array) : NULL;
    for (npy_intp i = 0; data && i < length; i++)
        if (has_floats)
            ((double *)data)[i] = PyFloat_AS_DOUBLE(PyList_GET_ITEM(list, i));
        else
            ((npy_intp *)data)[i] = small_number(PyList_GET_ITEM(list, i));
    return array;
}

/* `np.roll(array, shift, axis)` of an array in C order, which NumPy does in Python. NULL for any other. */
PyObject *rolled(PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames)
{
    Py_ssize_t total = nargs + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0);
    PyArrayObject *array = (PyArrayObject *)args[0];
    if (nargs < 2 || total != 3 || (total > nargs && ITEM(kwnames, 0) != names.axis) ||
        kind_of(args[0]) != ARRAY || !PyArray_IS_C_CONTIGUOUS(array) || !PyArray_NDIM(array) ||
        size_of(array) == 0)
        return NULL;
    for (Py_ssize_t i = 1; i < total; i++)
        if (!PyLong_CheckExact(args[i]) || !is_small_number(args[i]))
            return NULL;
    npy_intp ndim = PyArray_NDIM(array), axis = small_number(args[2]);
    if (axis < -ndim || axis >= ndim)
        return NULL;
    axis += axis < 0 ? ndim : 0;
    PyObject *result = PyArray_NewLikeArray(array, NPY_KEEPORDER, NULL, 0);
    npy_intp length = PyArray_DIM(array, axis), size = size_of(array) * PyArray_ITEMSIZE(array);
    npy_intp row = size / PyArray_MultiplyList(PyArray_DIMS(array), (int)axis);
    npy_intp wrapped = (small_number(args[1]) % length + length) % length * (row / length);
    for (npy_intp start = 0; result && start < size; start += row) {
        char *from = PyArray_BYTES(array) + start, *to = PyArray_BYTES((PyArrayObject *)result) + start;
        memcpy(to, from + row - wrapped, wrapped);
        memcpy(to + wrapped, from, row - wrapped);
    }
    return result;
}
