/* Quicker loops with the same bits, for float64 ufuncs of which NumPy does one element at a time. */
#include "engine.h"

/* A float that wraps round by less than one period needs no `fmod`, which is exact but slow. */
static void wrapping_remainder(char **args, const npy_intp *count, const npy_intp *strides, void *numpys)
{
    for (npy_intp i = 0; i < *count; i++) {
        char *at[] = {args[0] + i * strides[0], args[1] + i * strides[1], args[2] + i * strides[2]};
        double value = *(double *)at[0], period = *(double *)at[1];
        if (isgreater(period, 1e-100) && isless(period, 1e100) && isgreater(value, -period) &&
            value < 2 * period)
            *(double *)at[2] = value + ((value < 0) - (value >= period)) * period;
        else
            ((PyUFuncGenericFunction)numpys)(at, &(npy_intp){1}, strides, NULL);
    }
}

VECTORISED static void scale(char **args, const npy_intp *count, const npy_intp *strides, void *factor)
{
    const double by = *(const double *)factor;
    const npy_intp length = *count, step = strides[0] / 8, out_step = strides[1] / 8;
    const double *values = (const double *)args[0];
    double *out = (double *)args[1];
    for (npy_intp i = 0; i < length; i++)
        out[i * out_step] = values[i * step] * by;
}

Loop loop_for(PyUFuncObject *ufunc, int index)
{
    static double to_radians = M_PI / 180, to_degrees = 180 / M_PI;
    Loop own = {ufunc->functions[index], ufunc->data ? ufunc->data[index] : NULL};
    const char *name = ufunc->types[index * ufunc->nargs] == NPY_DOUBLE ? ufunc->name : "";
    if (strcmp(name, "remainder") == 0 && !own.data)
        return (Loop){wrapping_remainder, own.function};
    if (strcmp(name, "radians") == 0 || strcmp(name, "deg2rad") == 0)
        return (Loop){scale, &to_radians};
    if (strcmp(name, "degrees") == 0 || strcmp(name, "rad2deg") == 0)
        return (Loop){scale, &to_degrees};
    return own;
}
