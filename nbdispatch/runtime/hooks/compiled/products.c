/* Shortcuts for reductions and linear algebra on small arrays. Each calls the loop in which NumPy's own
 * function would end, and gives 0 wherever that is in doubt. */
#include "frame.h"

/* The step of an array that NumPy would walk in one stretch, or 0. */
static npy_intp one_stretch(Frame *frame, Word *slot, npy_intp *size)
{
    Strided array = strided(slot);
    npy_intp step = PyDataType_ELSIZE(slot[LAYOUT].layout->dtype);
    *size = 1;
    for (int axis = array.ndim - 1; axis >= 0; axis--) {
        if (array.ndim > 1 && array.strides[axis] != step * *size)
            return 0;
        *size *= array.shape[axis];
    }
    step = array.ndim == 1 ? array.strides[0] : step;
    return *size > 1 && *size <= NPY_BUFSIZE && is_small(frame, *size) && step > 0 ? step : 0;
}

static int finish(Frame *frame, Operation *op)
{
    OUT[LAYOUT].layout = RESULT_LAYOUT;
    return !(raised_flags() & frame->code->watched);
}

/* From zero, or else from the first element. */
static npy_intp reduce(Frame *frame, Operation *op)
{
    npy_intp size, step = one_stretch(frame, ARG(0), &size), count = size - !op->zeroed;
    char *data = strided(ARG(0)).data, *total = (char *)(OUT + PARTS);
    if (!step)
        return 0;
    OUT[PARTS].integer = 0;
    if (!op->zeroed)
        memcpy(total, data, PyDataType_ELSIZE(RESULT_LAYOUT->dtype));
    clear_flags();
    ((PyUFuncGenericFunction)op->loop)((char *[]){total, data + step * !op->zeroed, total}, &count,
                                       (npy_intp[]){0, step, 0}, (void *)op->data);
    return size;
}

HELPER(reduce_all)
{
    return reduce(frame, op) && finish(frame, op);
}

HELPER(mean_of_all)
{
    npy_intp size = reduce(frame, op);
    if (size && RESULT_LAYOUT->dtype->type_num == NPY_FLOAT) /* by a count that is an int64 */
        *(volatile float *)(OUT + PARTS) = (float)(*(float *)(OUT + PARTS) / (double)size);
    else if (size)
        *(volatile double *)(OUT + PARTS) /= (double)size;
    return size && finish(frame, op);
}

HELPER(count_true)
{
    npy_intp size, step = one_stretch(frame, ARG(0), &size), total = 0;
    char *data = strided(ARG(0)).data;
    for (npy_intp i = 0; step && i < size; i++)
        total += data[i * step] != 0;
    OUT[PARTS].integer = total;
    OUT[LAYOUT].layout = RESULT_LAYOUT;
    return step != 0;
}

/* As the builtin `sum`, from the integer 0. */
HELPER(add_in_turn)
{
    npy_intp size, step = one_stretch(frame, ARG(0), &size);
    char *data = strided(ARG(0)).data;
    double total = 0;
    for (npy_intp i = 0; step && i < size; i++)
        total += *(double *)(data + i * step);
    OUT[PARTS].real = total;
    OUT[LAYOUT].layout = RESULT_LAYOUT;
    return step && isfinite(total);
}

/* Along the first axis of a matrix in C order, where NumPy applies its loop row by row. */
HELPER(reduce_rows)
{
    Strided matrix = strided(ARG(0));
    npy_intp size, step = one_stretch(frame, ARG(0), &size), width = matrix.shape[1];
    PyArrayObject *result = step && width > 1 && matrix.shape[0] > 1 ? new_array(frame, op, &width) : NULL;
    if (!result)
        return 0;
    char *total = PyArray_BYTES(result);
    op->zeroed ? memset(total, 0, width * step) : memcpy(total, matrix.data, width * step);
    clear_flags();
    for (npy_intp row = !op->zeroed; row < matrix.shape[0]; row++)
        ((PyUFuncGenericFunction)op->loop)((char *[]){total, matrix.data + row * width * step, total}, &width,
                                           (npy_intp[]){step, step, step}, (void *)op->data);
    return finish(frame, op);
}

#define MOST_COLUMNS 256

/* Gives whether no NaN was met, which NumPy would pick. */
VECTORISED static int first_largest(const double *data, npy_intp rows, npy_intp width, double sign,
                                    npy_intp *restrict places)
{
    double best[MOST_COLUMNS];
    npy_intp has_nan = 0;
    for (npy_intp column = 0; column < width; column++) {
        best[column] = -INFINITY;
        places[column] = 0;
    }
    for (npy_intp row = 0; row < rows; row++)
        for (npy_intp column = 0; column < width; column++) {
            double value = sign * data[row * width + column];
            npy_intp is_better = -(npy_intp)(value > best[column]);
            has_nan |= value != value;
            places[column] ^= (places[column] ^ row) & is_better;
            best[column] = value > best[column] ? value : best[column];
        }
    return !has_nan;
}

/* `argmax` of doubles, or `argmin` if `op->data` is -1: of them all, or along the first axis of a matrix. */
HELPER(find_extreme)
{
    Strided array = strided(ARG(0));
    npy_intp size, width = RESULT_LAYOUT->ndim ? array.shape[1] : 1;
    if (one_stretch(frame, ARG(0), &size) != sizeof(double) || width > MOST_COLUMNS ||
        (RESULT_LAYOUT->ndim ? !new_array(frame, op, &width) : size > MOST_COLUMNS / 4))
        return 0;
    OUT[LAYOUT].layout = RESULT_LAYOUT;
    return first_largest((double *)array.data, size / width, width, (double)op->data,
                         (npy_intp *)strided(OUT).data);
}

#define RUNNING(type, next) \
    for (type total = *(type *)out = *(type *)data, *to = (type *)out, *end = to + size; ++to < end; \
         *to = total) { \
        type item = *(type *)(data += step); \
        total = next; \
    }

/* Of a vector. `op->data` is 0 for sums of doubles or of int64, and -1 or 1 for the least or greatest int64.
 */
HELPER(accumulate)
{
    npy_intp size, step = one_stretch(frame, ARG(0), &size);
    if (!step || !new_array(frame, op, &size))
        return 0;
    char *data = strided(ARG(0)).data, *out = strided(OUT).data;
    if (RESULT_LAYOUT->dtype->type_num == NPY_DOUBLE) {
        RUNNING(double, total + item)
        return isfinite(((double *)out)[size - 1]);
    }
    if (op->data == 0)
        RUNNING(uint64_t, total + item)
    else if (op->data < 0)
        RUNNING(int64_t, item < total ? item : total)
    else
        RUNNING(int64_t, item > total ? item : total)
    return 1;
}

static int dot(Frame *frame, Operation *op, Word *left, Word *right)
{
    npy_intp size, other, step = one_stretch(frame, left, &size);
    if (step != sizeof(double) || one_stretch(frame, right, &other) != step || other != size)
        return 0;
    clear_flags();
    PyDataType_GetArrFuncs(RESULT_LAYOUT->dtype)
        ->dotfunc(strided(left).data, step, strided(right).data, step, OUT + PARTS, size, NULL);
    return finish(frame, op);
}

HELPER(dot_vectors)
{
    return dot(frame, op, ARG(0), ARG(1));
}

HELPER(norm_of_vector)
{
    if (!dot(frame, op, ARG(0), ARG(0)))
        return 0;
    OUT[PARTS].real = sqrt(OUT[PARTS].real);
    return 1;
}

/* A generalized ufunc on float64 operands with no outer axes. `op->core` numbers the core axes of each
 * operand and then of the result, with None for one that is left out. */
HELPER(core_loop)
{
    npy_intp lengths[4] = {1}, steps[9] = {0}, shape[2], size = 1;
    char *args[3];
    int count = ARG_COUNT, step = count + 1;
    for (int i = 0; i <= count; i++) {
        PyObject *axes = ITEM(op->core, i);
        Strided array = {(char *)(OUT + PARTS)};
        if (i < count)
            array = strided(ARG(i));
        else if (RESULT_LAYOUT->ndim) {
            for (int k = 0, axis = 0; k < PyTuple_GET_SIZE(axes); k++)
                if (ITEM(axes, k) != Py_None)
                    size *= shape[axis++] = lengths[1 + WORD_AT(axes, k)];
            if (!is_small(frame, size) || !new_array(frame, op, shape))
                return 0;
            array = strided(OUT);
        }
        if (array.ndim && !is_small(frame, array.shape[0] * (array.ndim > 1 ? array.shape[1] : 1)))
            return 0;
        args[i] = array.data;
        for (int k = 0, axis = 0; k < PyTuple_GET_SIZE(axes); k++, step++) {
            if (ITEM(axes, k) == Py_None)
                continue;
            npy_intp *length = lengths + 1 + WORD_AT(axes, k), given = array.shape[axis];
            if (given < 2 || (*length && *length != given))
                return 0;
            *length = given;
            steps[step] = array.strides[axis++];
        }
    }
    for (int i = 1; i < 4; i++)
        lengths[i] += !lengths[i];
    clear_flags();
    ((PyUFuncGenericFunction)op->loop)(args, lengths, steps, (void *)op->data);
    return finish(frame, op) && !(raised_flags() & FLAG_INVALID) && (!PyErr_Occurred() || failed(frame));
}
