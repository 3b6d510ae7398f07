/* For both C extensions. The one file of each that imports NumPy's API defines IS_MODULE first. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#define PY_ARRAY_UNIQUE_SYMBOL nbdispatch_arrays
#define PY_UFUNC_UNIQUE_SYMBOL nbdispatch_ufuncs
#ifndef IS_MODULE
#define NO_IMPORT
#endif
#include <fenv.h>
#include <numpy/arrayobject.h>
#include <time.h>

#define MAX_DIMS 16
#define DECLARE_COST(type, name) type name;
#define FLOAT_ERRORS (FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW | FE_INVALID)

/* Where the loader can pick a function for the CPU, our own loops also get wider vectors. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

/* Monotonic seconds. Inlined, it would lengthen the paths that seldom ask for them. */
__attribute__((noinline, unused)) static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* The library's function costs as much as a short loop. */
static inline int raised_flags(void)
{
#if defined(__x86_64__) && defined(__GNUC__)
    unsigned short x87;
    unsigned sse;
    __asm__ volatile("fnstsw %0" : "=m"(x87) : : "memory");
    __asm__ volatile("stmxcsr %0" : "=m"(sse) : : "memory");
    return (x87 | sse) & FLOAT_ERRORS;
#else
    return fetestexcept(FLOAT_ERRORS);
#endif
}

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
