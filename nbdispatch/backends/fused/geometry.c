/* What a launch works out from its arrays: their walks, the result, blocks and tasks. */
#include "engine.h"

/* The shape that the operands broadcast to. */
int measure(Run *run, PyObject *const *args)
{
    const Schedule *schedule = run->schedule;
    for (int axis = 0; axis < schedule->ndim; axis++)
        run->shape[axis] = 1;
    int fits = 1;
    for (int i = 0; fits && i < schedule->ninputs + schedule->stores; i++) {
        int slot = i < schedule->ninputs ? schedule->inputs[i].slot : WALKED;
        PyArrayObject *array = (PyArrayObject *)args[i];
        fits = slot >= 0 || (PyArray_Check(args[i]) && PyArray_NDIM(array) <= schedule->ndim);
        for (int axis = 0; fits && slot == WALKED && axis < PyArray_NDIM(array); axis++) {
            npy_intp own = PyArray_DIM(array, axis),
                     *length = &run->shape[schedule->ndim - PyArray_NDIM(array) + axis];
            fits = own == 1 || (own > 1 && (*length == 1 || *length == own));
            *length = MAX(*length, own);
        }
    }
    if (!fits) {
        PyErr_SetString(PyExc_TypeError, "the operands do not fit this kernel");
        return 0;
    }
    run->outer = run->length = run->inner = 1;
    for (int i = 0; i < schedule->ndim; i++) {
        npy_intp axis = schedule->order[i];
        if (run->shape[axis] == 1) /* then no operand varies along it */
            run->shape[axis] = schedule->shape[axis];
        *(schedule->reduction.axes >> axis & 1 ? &run->length
          : run->length > 1             ? &run->inner
                                        : &run->outer) *= run->shape[axis];
    }
    run->size = run->outer * run->length * run->inner;
    return 1;
}

/* Merges axes wherever one stride serves both. */
void walk_over(const Run *run, Walk *walk, PyArrayObject *array)
{
    const Schedule *schedule = run->schedule;
    const npy_intp *shape = PyArray_DIMS(array), *strides = PyArray_STRIDES(array);
    int itemsize = (int)PyArray_ITEMSIZE(array), ndim = PyArray_NDIM(array), last = -1;
    walk->itemsize = itemsize;
    walk->shape[0] = 1;
    walk->strides[0] = itemsize;
    for (int i = schedule->ndim - 1; i >= 0; i--) {
        npy_intp length = run->shape[schedule->order[i]], own = schedule->order[i] - (schedule->ndim - ndim);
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
    const Schedule *schedule = run->schedule;
    npy_intp shape[MAX_DIMS];
    int ndim = 0, is_as_planned = 1;
    for (int axis = 0; axis < schedule->ndim; axis++) {
        is_as_planned &= run->shape[axis] == schedule->shape[axis];
        if (!(schedule->reduction.axes >> axis & 1))
            shape[ndim++] = run->shape[axis];
        else if (schedule->result_ndim == schedule->ndim)
            shape[ndim++] = 1;
    }
    const npy_intp *strides = is_as_planned ? schedule->result_strides : NULL;
    PyObject *result = new_result(schedule->descr, ndim, shape, strides);
    if (!result)
        return NULL;
    run->out = PyArray_BYTES((PyArrayObject *)result);
    run->output.itemsize = (int)PyDataType_ELSIZE(schedule->descr);
    if (!schedule->reduces)
        walk_over(run, &run->output, (PyArrayObject *)result);
    return result;
}

static void choose_blocks(Run *run)
{
    const Schedule *schedule = run->schedule;
    npy_intp block = schedule->block, row = schedule->reduces ? run->size : run->output.shape[0];
    for (int i = 0; i < schedule->ninputs; i++)
        if (schedule->inputs[i].slot == WALKED)
            row = MIN(row, run->walks[i].shape[0]);
    if (run->chains && !schedule->reduces && row < MIN(costs.LONG_ROW, block))
        block -= block % row;
    if (row < costs.LONG_ROW || row == run->size)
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
    return stride > walk->itemsize ? (double)MIN(stride, LINE_BYTES) * costs.GAP_SECONDS_PER_BYTE : 0;
}

npy_intp whole_blocks(const Run *run, npy_intp count)
{
    return ROUND_UP(MAX(count, run->block), run->row && run->row <= run->block ? run->row : run->block);
}

double uncounted_seconds;

/* For work that would take one thread so many seconds.
 * Affinity may change at any time, and is cheap to read. A quota is not, so short cells go without. */
int threads_for(int setting, double seconds)
{
    static int cpus = MAX_THREADS; /* the GIL guards it */
    if (setting)
        return setting;
    if ((uncounted_seconds += seconds) > costs.SECONDS_BETWEEN_CPU_COUNTS) {
        uncounted_seconds = 0;
        PyObject *module = PyImport_ImportModule("nbdispatch.backends.fused.cpus");
        PyObject *count = module ? PyObject_CallMethod(module, "cpu_count", NULL) : NULL;
        Py_XDECREF(module);
        if (!count)
            return 0;
        cpus = (int)PyLong_AsLong(count);
        Py_DECREF(count);
    }
    int allowed = pool_cpus();
    return (int)MIN(cpus, allowed);
}

int divide_work(Run *run)
{
    const Schedule *schedule = run->schedule;
    atomic_init(&run->chains, suits_chain(run));
    choose_blocks(run);
    double seconds = schedule->seconds + (schedule->stores ? seconds_for_gaps(&run->output) : 0);
    for (int i = 0; i < schedule->ninputs; i++)
        seconds += schedule->inputs[i].slot == WALKED ? seconds_for_gaps(&run->walks[i]) : 0;
    double useful = (double)run->size * seconds / costs.SECONDS_PER_THREAD;
    run->threads = 1;
    run->task = run->size;
    if (useful >= 2) {
        int allowed = threads_for(schedule->threads, (double)run->size * seconds);
        if (!allowed)
            return 0;
        run->threads = (int)MIN(useful, allowed);
        npy_intp task = run->size / (costs.TASKS_PER_THREAD * run->threads);
        run->task = whole_blocks(run, MIN(costs.LONGEST_TASK, task));
    }
    return 1;
}
