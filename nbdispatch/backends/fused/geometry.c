/* What a launch works out from its arrays: their walks, the result, blocks and tasks. */
#include "engine.h"

/* Shorter rows of a view are gathered into whole blocks; longer ones are read in place. */
#define LONG_ROW 256
#define LONGEST_TASK 65536
#define TASKS_PER_THREAD 4
/* The least work that pays for handing it to another thread. */
#define SECONDS_PER_THREAD 15e-6
#define SECONDS_PER_BYTE 0.04e-9

/* The shape that the operands broadcast to. */
int measure(Run *run, PyObject *const *args)
{
    const Kernel *kernel = run->kernel;
    for (int axis = 0; axis < kernel->ndim; axis++)
        run->shape[axis] = 1;
    int fits = 1;
    for (int i = 0; fits && i < kernel->ninputs + kernel->stores; i++) {
        int slot = i < kernel->ninputs ? kernel->inputs[i].slot : WALKED;
        PyArrayObject *array = (PyArrayObject *)args[i];
        fits = slot >= 0 || (PyArray_Check(args[i]) && PyArray_NDIM(array) <= kernel->ndim);
        for (int axis = 0; fits && slot == WALKED && axis < PyArray_NDIM(array); axis++) {
            npy_intp own = PyArray_DIM(array, axis),
                     *length = &run->shape[kernel->ndim - PyArray_NDIM(array) + axis];
            fits = own == 1 || (own > 1 && (*length == 1 || *length == own));
            *length = MAX(*length, own);
        }
    }
    if (!fits) {
        PyErr_SetString(PyExc_TypeError, "the operands do not fit this kernel");
        return -1;
    }
    run->outer = run->length = run->inner = 1;
    for (int i = 0; i < kernel->ndim; i++) {
        npy_intp axis = kernel->order[i];
        if (run->shape[axis] == 1) /* then no operand varies along it */
            run->shape[axis] = kernel->shape[axis];
        *(kernel->reduction.axes >> axis & 1 ? &run->length
          : run->length > 1             ? &run->inner
                                        : &run->outer) *= run->shape[axis];
    }
    run->size = run->outer * run->length * run->inner;
    return 0;
}

/* Merges axes wherever one stride serves both. */
void walk_over(const Run *run, Walk *walk, PyArrayObject *array)
{
    const Kernel *kernel = run->kernel;
    const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    int itemsize = (int)PyArray_ITEMSIZE(array), ndim = PyArray_NDIM(array), last = -1;
    walk->itemsize = itemsize;
    walk->shape[0] = 1;
    walk->strides[0] = itemsize;
    for (int i = kernel->ndim - 1; i >= 0; i--) {
        npy_intp length = run->shape[kernel->order[i]], own = kernel->order[i] - (kernel->ndim - ndim);
        npy_intp stride = own < 0 || shape[own] == 1 ? 0 : strides[own];
        if (length == 1)
            continue;
        if (last >= 0 && stride == walk->shape[last] * walk->strides[last])
            walk->shape[last] *= length;
        else {
            walk->shape[++last] = length;
            walk->strides[last] = stride;
        }
    }
    walk->ndim = MAX(1, last + 1);
}

/* A new array, which becomes the run's output. */
PyObject *result_for(Run *run)
{
    const Kernel *kernel = run->kernel;
    npy_intp shape[MAX_DIMS];
    int ndim = 0, is_as_planned = 1;
    for (int axis = 0; axis < kernel->ndim; axis++) {
        is_as_planned &= run->shape[axis] == kernel->shape[axis];
        if (!(kernel->reduction.axes >> axis & 1))
            shape[ndim++] = run->shape[axis];
        else if (kernel->result_ndim == kernel->ndim)
            shape[ndim++] = 1;
    }
    PyObject *result = new_result(kernel->descr, ndim, shape, is_as_planned ? kernel->result_strides : NULL);
    if (!result)
        return NULL;
    run->out = PyArray_BYTES((PyArrayObject *)result);
    run->output.itemsize = (int)PyDataType_ELSIZE(kernel->descr);
    if (!kernel->reduces)
        walk_over(run, &run->output, (PyArrayObject *)result);
    return result;
}

static void choose_blocks(Run *run)
{
    const Kernel *kernel = run->kernel;
    npy_intp block = kernel->block, row = kernel->reduces ? run->size : run->output.shape[0];
    for (int i = 0; i < kernel->ninputs; i++)
        if (kernel->inputs[i].slot == WALKED)
            row = MIN(row, run->walks[i].shape[0]);
    if (run->chains && !kernel->reduces && row < MIN(LONG_ROW, block))
        block -= block % row;
    if (row < LONG_ROW || row == run->size)
        row = 0;
    else if (row <= 2 * block)
        block = ROUND_UP(row, 64);
    run->block = MIN(block, ROUND_UP(run->size, 256));
    run->row = row;
}

/* Elements with gaps between them each cost up to a cache line. */
static double seconds_for_gaps(const Walk *walk)
{
    npy_intp stride = MAX(walk->strides[0], -walk->strides[0]);
    return stride > walk->itemsize ? (double)MIN(stride, LINE_BYTES) * SECONDS_PER_BYTE : 0;
}

npy_intp whole_blocks(const Run *run, npy_intp count)
{
    return ROUND_UP(MAX(count, run->block), run->row && run->row <= run->block ? run->row : run->block);
}

void divide_work(Run *run)
{
    const Kernel *kernel = run->kernel;
    atomic_init(&run->chains, suits_chain(run));
    choose_blocks(run);
    double seconds = kernel->seconds + (kernel->stores ? seconds_for_gaps(&run->output) : 0);
    for (int i = 0; i < kernel->ninputs; i++)
        seconds += kernel->inputs[i].slot == WALKED ? seconds_for_gaps(&run->walks[i]) : 0;
    double useful = (double)run->size * seconds / SECONDS_PER_THREAD;
    run->threads = 1;
    run->task = run->size;
    if (useful >= 2) {
        int allowed = kernel->threads ? kernel->threads : pool_cpus();
        run->threads = (int)MIN(useful, allowed);
        run->task = whole_blocks(run, MIN(LONGEST_TASK, run->size / (TASKS_PER_THREAD * run->threads)));
    }
}
