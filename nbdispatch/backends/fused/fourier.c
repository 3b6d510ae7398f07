/* NumPy's loop for an FFT, over rows that are shared among threads. Rows with gaps go through a buffer, a few
 * at a time, since a long stride keeps only a few of their elements in the cache. */
#include "engine.h"

#define ROWS_PER_TASK 16

static const npy_uint64 UNWRITTEN = 0x7ff5c3e17fa5c3e1; /* signalling NaNs, which no arithmetic gives */

typedef struct {
    Loop loop;
    PyArrayObject *in, *out; /* the transform is along the last axis */
    char *factor, *buffers;
    npy_intp rows, tasks_per_run, in_pitch, out_pitch; /* a run is the rows along the last axis but one */
    atomic_int flags, has_failed;
} Transform;

#define FROM_END(values, array, place) values(array)[PyArray_NDIM(array) - place]

static char *first_row(const Transform *transform, PyArrayObject *array, npy_intp task)
{
    char *at = PyArray_BYTES(array) +
               task % transform->tasks_per_run * transform->rows * FROM_END(PyArray_STRIDES, array, 2);
    task /= transform->tasks_per_run;
    for (int axis = PyArray_NDIM(array) - 3; axis >= 0; task /= PyArray_DIM(array, axis--))
        at += task % PyArray_DIM(array, axis) * PyArray_STRIDE(array, axis);
    return at;
}

static inline void move(PyArrayObject *array, char *at, npy_intp rows, char *buffer, npy_intp pitch,
                        int to_array)
{
    npy_intp between = FROM_END(PyArray_STRIDES, array, 2), stride = FROM_END(PyArray_STRIDES, array, 1);
    npy_intp length = FROM_END(PyArray_DIMS, array, 1);
#define MOVE(size) \
    for (npy_intp i = 0; i < length; i++) \
        for (npy_intp row = 0; row < rows; row++) { \
            char *own = at + row * between + i * stride, *buffered = buffer + row * pitch + i * size; \
            memcpy(to_array ? own : buffered, to_array ? buffered : own, size); \
        }
    if (PyArray_ITEMSIZE(array) == 16)
        MOVE(16)
    else if (PyArray_ITEMSIZE(array) == 8)
        MOVE(8)
    else
        MOVE(4)
}

static int has_gaps(PyArrayObject *array)
{
    return FROM_END(PyArray_STRIDES, array, 1) != PyArray_ITEMSIZE(array);
}

static int transform_task(void *context, int worker, ptrdiff_t task)
{
    Transform *transform = context;
    PyArrayObject *in = transform->in, *out = transform->out;
    npy_intp done = task % transform->tasks_per_run * transform->rows;
    npy_intp lengths[] = {MIN(transform->rows, FROM_END(PyArray_DIMS, in, 2) - done),
                          FROM_END(PyArray_DIMS, in, 1), FROM_END(PyArray_DIMS, out, 1)};
    npy_intp strides[] = {FROM_END(PyArray_STRIDES, in, 2), 0, FROM_END(PyArray_STRIDES, out, 2),
                          PyArray_ITEMSIZE(in), PyArray_ITEMSIZE(out)};
    char *target = first_row(transform, out, task),
         *args[] = {first_row(transform, in, task), transform->factor, target};
    char *buffer =
        transform->buffers + worker * transform->rows * (transform->in_pitch + transform->out_pitch);
    if (transform->in_pitch) {
        move(in, args[0], lengths[0], buffer, strides[0] = transform->in_pitch, 0);
        args[0] = buffer;
    }
    if (transform->out_pitch) {
        args[2] = buffer + transform->rows * transform->in_pitch;
        strides[2] = transform->out_pitch;
    }
    char *last = args[2] + (lengths[0] - 1) * strides[2] + lengths[2] * strides[4] - 8;
    memcpy(last, &UNWRITTEN, 8); /* a loop that runs out of memory cannot tell a worker */
    PyUFunc_getfperr();
    transform->loop.function(args, lengths, strides, transform->loop.data);
    transform->flags |= PyUFunc_getfperr();
    if (memcmp(last, &UNWRITTEN, 8) == 0)
        return atomic_exchange(&transform->has_failed, 1) | 1;
    if (transform->out_pitch)
        move(out, target, lengths[0], args[2], transform->out_pitch, 1);
    return 0;
}

static npy_intp pitch_of(PyArrayObject *array, int is_buffered)
{
    return is_buffered ? FROM_END(PyArray_DIMS, array, 1) * PyArray_ITEMSIZE(array) + LINE_BYTES : 0;
}

/* (threads, the loop, in, the factor as an array, out) gives NumPy's floating-point flags. The two arrays may
 * be one. */
PyObject *transform_rows(PyObject *module, PyObject *args)
{
    Transform transform = {{0}};
    PyArrayObject *factor;
    int threads;
    if (!PyArg_ParseTuple(args, "iO&O!O!O!", &threads, read_loop, &transform.loop, &PyArray_Type,
                          &transform.in, &PyArray_Type, &factor, &PyArray_Type, &transform.out))
        return NULL;
    PyArrayObject *in = transform.in, *out = transform.out;
    npy_intp run = FROM_END(PyArray_DIMS, in, 2),
             runs = PyArray_MultiplyList(PyArray_DIMS(in), PyArray_NDIM(in) - 2);
    transform.factor = PyArray_BYTES(factor);
    transform.rows = MIN(MIN(ROWS_PER_TASK, run), CEIL_DIV(run * runs, threads));
    transform.tasks_per_run = CEIL_DIV(run, transform.rows);
    transform.in_pitch = pitch_of(in, has_gaps(in) || PyArray_DATA(in) == PyArray_DATA(out));
    transform.out_pitch = pitch_of(out, has_gaps(out));
    threads = (int)MIN(threads, runs * transform.tasks_per_run);
    if (!(transform.buffers =
              malloc(threads * transform.rows * (transform.in_pitch + transform.out_pitch) + 1)))
        return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    pool_run(&(Job){transform_task, NULL, &transform, runs * transform.tasks_per_run}, threads);
    Py_END_ALLOW_THREADS
    free(transform.buffers);
    return transform.has_failed ? PyErr_NoMemory() : PyLong_FromLong(transform.flags);
}
