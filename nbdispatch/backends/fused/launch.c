/* Calling a kernel from Python: operands in, the result or a refusal out. */
#include "engine.h"

/* Below this many elements a kernel ends before another thread could use the GIL. */
#define RELEASES_GIL 2048
/* A store cannot stop half way, so one that would take longer is finished elsewhere first. */
#define UNINTERRUPTED_SECONDS 0.4
#define WORTH_ESTIMATING 100000

PyObject *Refusal;

static void extent(PyArrayObject *array, char **low, char **high)
{
    *low = *high = PyArray_BYTES(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        npy_intp span = (PyArray_DIM(array, axis) - 1) * PyArray_STRIDE(array, axis);
        *(span < 0 ? low : high) += span;
    }
    *high += PyArray_ITEMSIZE(array);
}

/* Whether storing one element of the target could change another element of an input. */
static int target_overlaps(const Kernel *kernel, PyObject *const *args)
{
    PyArrayObject *target = (PyArrayObject *)args[kernel->ninputs];
    char *target_low, *target_high, *low, *high;
    extent(target, &target_low, &target_high);
    for (int i = 0; i < kernel->ninputs; i++) {
        if (kernel->inputs[i].slot >= 0)
            continue;
        PyArrayObject *input = (PyArrayObject *)args[i];
        int in_step = PyArray_BYTES(input) == PyArray_BYTES(target) &&
                      memcmp(&kernel->inputs[i].walk, &kernel->output, sizeof(Walk)) == 0;
        extent(input, &low, &high);
        if (!in_step && low < target_high && target_low < high)
            return 1;
    }
    return 0;
}

static int bind_inputs(Run *run, PyObject *const *args)
{
    const Kernel *kernel = run->kernel;
    for (int i = 0; i < kernel->ninputs + kernel->stores; i++) {
        if (i < kernel->ninputs && kernel->inputs[i].slot >= 0) {
            if (PyArray_Pack(kernel->inputs[i].descr, run->scalars[i].bytes, args[i]) < 0)
                return -1;
        }
        else if (PyArray_Check(args[i]))
            run->bases[i] = PyArray_BYTES((PyArrayObject *)args[i]);
        else {
            PyErr_Format(PyExc_TypeError, "operand %d of this kernel is an array", i);
            return -1;
        }
    }
    return 0;
}

/* Raises for a launch that was stopped, and hands any floating-point flags to Python. */
static int conclude(Run *run)
{
    const Kernel *kernel = run->kernel;
    switch (run->outcome) {
    case INTERRUPTED:
        return -1;
    case NO_MEMORY:
        PyErr_NoMemory();
        return -1;
    case OUT_OF_RANGE:
        PyErr_SetString(Refusal, "a float does not fit the integer type it is cast to");
        return -1;
    case SIGNED_ZEROS:
        PyErr_SetString(Refusal, "the result is 0.0 or -0.0 depending on the order of comparisons");
        return -1;
    }
    char flags[MAX_STEPS + 1], any = 0;
    for (int i = 0; i <= kernel->nsteps; i++)
        any |= flags[i] = (char)run->flags[i];
    if (!any)
        return 0;
    PyObject *reported =
        PyObject_CallFunction(kernel->report_flags, "y#", flags, (Py_ssize_t)kernel->nsteps + 1);
    Py_XDECREF(reported);
    return reported ? 0 : -1;
}

static void compute(Run *run, void (*body)(Run *))
{
    if (run->kernel->size >= RELEASES_GIL)
        run->saved = PyEval_SaveThread();
    body(run);
    if (run->saved)
        PyEval_RestoreThread(run->saved);
    run->saved = NULL;
}

static PyObject *produce(Run *run)
{
    const Kernel *kernel = run->kernel;
    PyObject *result = new_result(kernel->descr, kernel->ndim, kernel->shape, kernel->strides);
    if (!result)
        return NULL;
    run->out = PyArray_BYTES((PyArrayObject *)result);
    run->interruptible = 1;
    compute(run, kernel->folds ? run_fold : run_elementwise);
    if (run->outcome == RUNNING)
        result = PyArray_Return((PyArrayObject *)result);
    if (result && run->outcome == RUNNING &&
        kernel->finish != Py_None) /* may refuse, so before any warning */
        Py_SETREF(result, PyObject_CallOneArg(kernel->finish, result));
    if (result && conclude(run) < 0)
        Py_CLEAR(result);
    return result;
}

static PyObject *store(Run *run, PyObject *const *args)
{
    const Kernel *kernel = run->kernel;
    PyObject *target = args[kernel->ninputs];
    int overlaps = target_overlaps(kernel, args);
    if (overlaps && kernel->refuses_overlap) {
        PyErr_SetString(Refusal, "the target overlaps an operand, which makes NumPy pick another loop");
        return NULL;
    }
    if (!overlaps && !kernel->may_stop &&
        (kernel->size < WORTH_ESTIMATING || estimate_seconds(run) < UNINTERRUPTED_SECONDS)) {
        run->out = run->bases[kernel->ninputs];
        compute(run, run_elementwise);
        return conclude(run) < 0 ? NULL : Py_NewRef(target);
    }
    PyObject *staged = new_result(kernel->descr, 1, &kernel->size, NULL);
    if (!staged)
        return NULL;
    Walk flat = {1, kernel->output.itemsize, {kernel->size}, {kernel->output.itemsize}};
    run->out = run->staged = PyArray_BYTES((PyArrayObject *)staged);
    run->out_walk = &flat;
    run->interruptible = 1;
    compute(run, run_elementwise);
    run->out_walk = &kernel->output;
    if (run->outcome == RUNNING) {
        run->out = run->bases[kernel->ninputs];
        run->interruptible = 0;
        compute(run, run_copy_back);
    }
    Py_DECREF(staged);
    return conclude(run) < 0 ? NULL : Py_NewRef(target);
}

PyObject *launch(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    const Kernel *kernel = (Kernel *)self;
    if (kwnames || PyVectorcall_NARGS(nargsf) != kernel->ninputs + kernel->stores)
        return PyErr_Format(PyExc_TypeError, "this kernel takes %d operands",
                            kernel->ninputs + kernel->stores);
    Run run; /* large, so only what is read gets set */
    run.kernel = kernel;
    run.out_walk = &kernel->output;
    run.threads = kernel->threads > 0 ? kernel->threads : MIN(-kernel->threads, pool_cpus());
    run.interruptible = run.blocks_seen = 0;
    run.saved = NULL;
    run.next_poll = kernel->size >= RELEASES_GIL ? pool_clock() + POLL_SECONDS : 0;
    atomic_init(&run.outcome, RUNNING);
    for (int i = 0; i <= kernel->nsteps; i++)
        atomic_init(&run.flags[i], 0);
    if (bind_inputs(&run, args) < 0)
        return NULL;
    char *scratch = malloc(run.threads * scratch_size(kernel) + 64);
    if (!scratch)
        return PyErr_NoMemory();
    run.scratch = scratch + (64 - (size_t)scratch % 64);
    PyObject *result = kernel->stores ? store(&run, args) : produce(&run);
    free(scratch);
    return result;
}
