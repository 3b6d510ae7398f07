/* For both C extensions. The one file of each that imports NumPy's API defines IS_MODULE first. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#define PY_ARRAY_UNIQUE_SYMBOL nbdispatch_arrays
#define PY_UFUNC_UNIQUE_SYMBOL nbdispatch_ufuncs
#ifndef IS_MODULE
#define NO_IMPORT
#endif
#include <numpy/arrayobject.h>

#include "platform.h"

#define MAX_DIMS 16
#define DECLARE_COST(type, name) type name;
/* `np.int64`, which is a `long` only where that has 64 bits. */
#if NPY_BITSOF_LONG == 64
#define Int64Type PyLongArrType_Type
#else
#define Int64Type PyLongLongArrType_Type
#endif
#define int64_of(scalar) (((PyLongLongScalarObject *)(scalar))->obval)

/* An array's lowest address, and the one after its highest. */
typedef struct {
    npy_intp low, high;
} Extent;

static inline Extent extent_of(PyArrayObject *array)
{
    npy_intp first = (npy_intp)PyArray_DATA(array);
    Extent extent = {first, first + PyArray_ITEMSIZE(array)};
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        if (PyArray_DIM(array, axis) == 0)
            return (Extent){first, first};
        npy_intp span = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        *(span < 0 ? &extent.low : &extent.high) += span;
    }
    return extent;
}
