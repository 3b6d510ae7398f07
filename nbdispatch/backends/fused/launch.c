/* Calling a kernel from Python: operands in, the result or a refusal out. */
#include "engine.h"

#define LARGEST_SPARE (1 << 20)

static int bind_inputs(Run *run, PyObject *const *args)
{
    const Schedule *schedule = run->schedule;
    for (int i = 0; i < schedule->ninputs; i++) {
        const Input *input = &schedule->inputs[i];
        PyArrayObject *array = (PyArrayObject *)args[i];
        if (input->slot == WALKED)
            walk_over(run, &run->walks[i], array);
        if (input->slot < 0)
            run->bases[i] = PyArray_BYTES(array);
        else if (input->descr->type_num == NPY_DOUBLE && PyFloat_Check(args[i]))
            memcpy(run->scalars[i].bytes, &((PyFloatObject *)args[i])->ob_fval, sizeof(double));
        else if (PyArray_Pack(input->descr, run->scalars[i].bytes, args[i]) < 0)
            return 0;
    }
    return 1;
}

/* Raises for a launch that was stopped, and hands any floating-point flags to Python. */
int conclude(Run *run)
{
    const Schedule *schedule = run->schedule;
    switch (atomic_load(&run->outcome)) {
    case NO_MEMORY:
        PyErr_NoMemory();
        return 0;
    case INTERRUPTED:
        return 0;
    case OUT_OF_RANGE:
        return refuse("BAD_CAST");
    case SIGNED_ZEROS:
        return refuse("EITHER_ZERO");
    }
    char flags[MAX_STEPS + 1], any = 0;
    for (int i = 0; i <= schedule->nsteps; i++)
        any |= flags[i] = (char)atomic_load_explicit(&run->flags[i], memory_order_relaxed);
    if (!any)
        return 1;
    PyObject *reported =
        PyObject_CallFunction(schedule->report_flags, "y#", flags, (Py_ssize_t)schedule->nsteps + 1);
    Py_XDECREF(reported);
    return reported != NULL;
}

/* Runs `body` with scratch memory and, unless it is short, without the GIL. 0 if it was stopped. */
int compute(Run *run, void (*body)(Run *))
{
    static struct Scratch {
        char *memory;
        npy_intp size;
    } spare; /* the GIL guards it */
    struct Scratch scratch = {NULL, run->threads * scratch_size(run) + 64};
    if (spare.size >= scratch.size) {
        scratch = spare;
        spare = (struct Scratch){0};
    }
    else if (!(scratch.memory = malloc(scratch.size))) {
        run->outcome = NO_MEMORY;
        return 0;
    }
    run->scratch = scratch.memory + (64 - (size_t)scratch.memory % 64);
    if (run->size >= costs.SMALLEST_WITHOUT_GIL) {
        run->next_poll = now() + POLL_SECONDS;
        run->saved = PyEval_SaveThread();
    }
    body(run);
    if (run->saved)
        PyEval_RestoreThread(run->saved);
    run->saved = NULL;
    int keeps = scratch.size > spare.size && scratch.size <= LARGEST_SPARE;
    free(keeps ? spare.memory : scratch.memory);
    spare = keeps ? scratch : spare;
    return run->outcome == RUNNING;
}

static PyObject *produce(Run *run)
{
    const Schedule *schedule = run->schedule;
    PyObject *result = result_for(run);
    if (!result || !divide_work(run)) {
        Py_XDECREF(result);
        return NULL;
    }
    run->interruptible = 1;
    if (compute(run, schedule->reduces ? run_reduction : run_elementwise)) {
        result = PyArray_Return((PyArrayObject *)result);
        if (result && schedule->finish != Py_None && Py_IS_TYPE(result, &PyDoubleArrType_Type) &&
            isgreater(fabs(PyFloat_AS_DOUBLE(result)), 1e-280)) /* a mean that cannot underflow */
            ((PyFloatObject *)result)->ob_fval /= (double)run->length;
        else if (result && schedule->finish != Py_None) /* may refuse, so before any warning */
            Py_SETREF(result, PyObject_CallFunction(schedule->finish, "On", result, run->length));
    }
    if (result && !conclude(run))
        Py_CLEAR(result);
    return result;
}

PyObject *launch(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    const Schedule *schedule = (Schedule *)self;
    if (kwnames || PyVectorcall_NARGS(nargsf) != schedule->ninputs + schedule->stores)
        return PyErr_Format(PyExc_TypeError, "this kernel takes %d operands",
                            schedule->ninputs + schedule->stores);
    Run run; /* large, so only what is read gets set */
    run.schedule = schedule;
    run.interruptible = run.blocks_seen = run.reads_target = 0;
    run.saved = NULL;
    atomic_init(&run.outcome, RUNNING);
    for (int i = 0; i <= schedule->nsteps; i++)
        atomic_init(&run.flags[i], 0);
    if (!measure(&run, args) || !bind_inputs(&run, args))
        return NULL;
    if (!schedule->stores)
        return produce(&run);
    return store(&run, args) ? Py_NewRef(args[schedule->ninputs]) : NULL;
}
