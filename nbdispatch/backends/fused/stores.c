/* Kernels that store into a target. NumPy reads every operand before it writes, so where one overlaps the
 * target, results must wait: as few as will do. Once a store has begun to write, an interrupt waits for its
 * end, as in NumPy. */
#include "engine.h"

#define ANYWHERE NPY_MAX_INTP

/* How many elements from the target's element the input's one with that number may lie. */
static npy_intp reach_of(const Run *run, int input)
{
    const Walk *walk = &run->walks[input], *target = &run->output;
    int is_alike = walk->ndim == target->ndim && walk->itemsize == target->itemsize, rises = 1;
    for (int axis = 0; is_alike && axis < walk->ndim; axis++) {
        is_alike = walk->shape[axis] == target->shape[axis] && walk->strides[axis] == target->strides[axis];
        rises &=
            walk->strides[axis] >= (axis ? walk->shape[axis - 1] * walk->strides[axis - 1] : walk->itemsize);
    }
    npy_intp bytes = run->bases[input] - run->out;
    if (!is_alike || (bytes && !rises))
        return ANYWHERE;
    return bytes ? MAX(bytes, -bytes) / walk->strides[0] + 1 : 0;
}

/* Sets the run's reach. Small operands that overlap the target are replaced by copies, which `copies` owns.
 */
static int find_reach(Run *run, PyObject *const *args, PyObject **copies, int *ncopies)
{
    const Schedule *schedule = run->schedule;
    Extent target = extent_of((PyArrayObject *)args[schedule->ninputs]);
    run->reach = 0;
    for (int i = 0; i < schedule->ninputs; i++) {
        PyArrayObject *input = (PyArrayObject *)args[i];
        Extent extent = schedule->inputs[i].slot == WALKED ? extent_of(input) : (Extent){0};
        if (extent.high <= target.low || target.high <= extent.low)
            continue;
        npy_intp reach = reach_of(run, i);
        if (reach && schedule->refuses_overlap)
            return refuse("OVERLAP");
        if (reach && run->size > schedule->block &&
            PyArray_SIZE(input) <= run->size / costs.TIMES_LARGER_TO_COPY) {
            if (!(input = (PyArrayObject *)PyArray_NewCopy(input, NPY_KEEPORDER)))
                return 0;
            copies[(*ncopies)++] = (PyObject *)input;
            run->bases[i] = PyArray_BYTES(input);
            walk_over(run, &run->walks[i], input);
            continue;
        }
        run->reach = MAX(run->reach, reach);
        run->reads_target = 1;
    }
    return 1;
}

/* `staged` holds each task's two ends, which its neighbours read, and then a whole task for each thread.
 * Without a reach it holds all results. */
static char *ends_of(const Run *run, npy_intp task)
{
    return run->staged + task * (run->reach ? 2 * run->reach : run->task) * run->output.itemsize;
}

static int staging_task(void *context, int number, ptrdiff_t task)
{
    Run *run = context;
    npy_intp start = task * run->task, count = MIN(run->task, run->size - start), reach = run->reach;
    npy_intp itemsize = run->output.itemsize;
    int has_middle = reach && count > 2 * reach;
    char *ends = ends_of(run, task);
    char *results =
        has_middle ? ends_of(run, CEIL_DIV(run->size, run->task)) + number * run->task * itemsize : ends;
    Walk flat = {1, itemsize, {NPY_MAX_INTP}, {itemsize}};
    Worker worker;
    worker_start(&worker, run, number);
    if (fill(&worker, &flat, results, start, start, start + count))
        return 1;
    if (has_middle) {
        transfer(&run->output, run->out, start + reach, count - 2 * reach, results + reach * itemsize, 1);
        memcpy(ends, results, reach * itemsize);
        memcpy(ends + reach * itemsize, results + (count - reach) * itemsize, reach * itemsize);
    }
    return 0;
}

static int copy_back_task(void *context, int number, ptrdiff_t task)
{
    Run *run = context;
    npy_intp start = task * run->task, count = MIN(run->task, run->size - start), reach = run->reach;
    int has_middle = reach && count > 2 * reach;
    char *ends = ends_of(run, task);
    transfer(&run->output, run->out, start, has_middle ? reach : count, ends, 1);
    if (has_middle)
        transfer(&run->output, run->out, start + count - reach, reach, ends + reach * run->output.itemsize,
                 1);
    return 0;
}

static void run_staged(Run *run)
{
    Job job = {staging_task, poll_signals, run, CEIL_DIV(run->size, run->task)};
    pool_run(&job, run->threads);
    run->interruptible = 0;
    job.task = copy_back_task;
    if (run->outcome == RUNNING)
        pool_run(&job, run->threads);
}

/* The block is whole before any of it is stored. */
static void run_one_block(Run *run)
{
    Worker worker;
    worker_start(&worker, run, 0);
    char *result = evaluate(&worker, 0, run->size, NULL);
    if (result)
        transfer(&run->output, run->out, 0, run->size, result, 1);
}

static int stage(Run *run)
{
    int may_write_early = !run->schedule->may_stop && run->reach < run->size / costs.TIMES_REACH;
    npy_intp task = 0, items = run->size;
    if (may_write_early) {
        task = whole_blocks(run, MAX(costs.SHORTEST_STAGED_TASK, costs.TIMES_REACH * run->reach));
        items = CEIL_DIV(run->size, task) * 2 * run->reach + run->threads * task;
    }
    if (2 * items > run->size) { /* all results wait, and the launch can be stopped until they are whole */
        items = run->size;
        run->reach = 0;
        run->interruptible = 1;
    }
    else
        run->task = task;
    PyObject *staged = new_result(run->schedule->descr, 1, &items, NULL);
    if (!staged)
        return 0;
    run->staged = PyArray_BYTES((PyArrayObject *)staged);
    run->reads_target = 0;
    compute(run, run_staged);
    Py_DECREF(staged);
    return 1;
}

int store(Run *run, PyObject *const *args)
{
    const Schedule *schedule = run->schedule;
    PyArrayObject *target = (PyArrayObject *)args[schedule->ninputs];
    PyObject *copies[MAX_INPUTS];
    int ncopies = 0;
    run->out = PyArray_BYTES(target);
    walk_over(run, &run->output, target);
    int has_run = find_reach(run, args, copies, &ncopies) && divide_work(run);
    if (has_run) {
        /* A plain copy's block may be the operand itself. */
        int is_copy = schedule->steps[schedule->nsteps - 1].kind == PACK;
        if (!run->reach && !schedule->may_stop)
            compute(run, run_elementwise);
        else if (run->size <= run->block && !is_copy)
            compute(run, run_one_block);
        else
            has_run = stage(run);
    }
    while (ncopies)
        Py_DECREF(copies[--ncopies]);
    return has_run && conclude(run);
}
