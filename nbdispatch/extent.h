/* For both C extensions, after NumPy's headers. */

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
