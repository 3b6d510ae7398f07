/* The Python module. It reads a schedule from `schedule.py`, whose numbers it trusts. */
#define IS_MODULE
#include "engine.h"

struct Costs costs;
static PyObject *reasons;

#define NAME(name) #name,
static const char *const step_kinds[] = {STEP_KINDS(NAME) NULL}, *const actions[] = {ACTIONS(NAME) NULL};

/* Converts a member as PyArg_ParseTuple would. What it borrows lives as long as the record. */
static int read_member(PyObject *record, const char *name, const char *format, ...)
{
    PyObject *member = Py_BuildValue("(N)", PyObject_GetAttrString(record, name));
    va_list outputs;
    va_start(outputs, format);
    int is_read = member && PyArg_VaParse(member, format, outputs);
    va_end(outputs);
    Py_XDECREF(member);
    return is_read;
}

/* Into the struct's member of the same name. */
#define READ(record, into, name) \
    read_member(record, #name, _Generic((into)->name, int: "i", long: "l", long long: "L", double: "d", PyObject *: "O"), \
                &(into)->name)

int refuse(const char *name)
{
    PyObject *refusal = PyObject_CallMethod(reasons, "Refusal", "N", PyObject_GetAttrString(reasons, name));
    if (refusal)
        PyErr_SetObject((PyObject *)Py_TYPE(refusal), refusal);
    Py_XDECREF(refusal);
    return 0;
}

static int read_enum(PyObject *record, const char *name, const char *const *choices, int *number)
{
    const char *given;
    if (!read_member(record, name, "s", &given))
        return 0;
    for (*number = 0; choices[*number]; ++*number)
        if (strcmp(choices[*number], given) == 0)
            return 1;
    PyErr_Format(PyExc_ValueError, "the engine has no %s called %s", name, given);
    return 0;
}

static int read_numbers(PyObject *record, const char *name, npy_intp numbers[MAX_DIMS], int *count)
{
    PyObject *tuple;
    if (!read_member(record, name, "O!", &PyTuple_Type, &tuple))
        return 0;
    if ((*count = (int)PyTuple_GET_SIZE(tuple)) > MAX_DIMS)
        return refuse("UNUSUAL_MEMORY");
    return PyArray_IntpFromSequence(tuple, numbers, MAX_DIMS) >= 0;
}

int read_loop(PyObject *record, void *into)
{
    PyUFuncObject *ufunc;
    int index;
    if (!read_member(record, "ufunc", "O!", &PyUFunc_Type, &ufunc) ||
        !read_member(record, "number", "i", &index))
        return 0;
    if (index < 0 || index >= ufunc->ntypes || !ufunc->functions[index])
        return refuse("PRIVATE_LOOP");
    *(Loop *)into = loop_for(ufunc, index);
    return 1;
}

static int read_step(PyObject *record, BlockStep *step)
{
    PyArray_Descr *dtype, *source;
    npy_intp slots[MAX_DIMS];
    int kind;
    if (!read_enum(record, "kind", step_kinds, &kind) || !read_numbers(record, "args", slots, &step->nargs) ||
        !READ(record, step, out) || !read_member(record, "dtype", "O!", &PyArrayDescr_Type, &dtype) ||
        !read_member(record, "source", "O!", &PyArrayDescr_Type, &source))
        return 0;
    if (step->nargs > MAX_ARGS)
        return refuse("TOO_LONG");
    for (int i = 0; i < step->nargs; i++)
        step->args[i] = (int)slots[i];
    step->kind = kind;
    step->itemsize = (int)PyDataType_ELSIZE(dtype);
    step->index_size = (int)PyDataType_ELSIZE(source);
    if (kind == UFUNC)
        return read_member(record, "loop", "O&", read_loop, &step->loop);
    if (kind == CHECK_RANGE)
        return READ(record, step, low) && READ(record, step, high);
    if (kind == CAST && !(step->cast = find_cast(source, dtype)))
        return refuse("NO_CAST");
    return 1;
}

static int read_reduction(PyObject *record, void *into)
{
    Schedule *schedule = into;
    ReductionSchedule *reduction = &schedule->reduction;
    const char *identity, *neutral;
    Py_ssize_t size;
    if (!(schedule->reduces = record != Py_None))
        return 1;
    if (!read_member(record, "loop", "O&", read_loop, &reduction->loop) || !READ(record, reduction, axes) ||
        !READ(record, reduction, chunk) || !READ(record, reduction, half_multiple) ||
        !READ(record, reduction, watch_zeros) || !READ(record, reduction, sums_floats) ||
        !read_member(record, "identity", "y#", &identity, &size) ||
        !read_member(record, "neutral", "y#", &neutral, &size))
        return 0;
    reduction->has_identity = size > 0;
    memcpy(reduction->identity.bytes, identity, MIN(size, MAX_ITEMSIZE));
    memcpy(reduction->neutral.bytes, neutral, MIN(size, MAX_ITEMSIZE));
    return 1;
}

static int read_lists(Schedule *schedule, PyObject *inputs, PyObject *steps, PyObject *moves)
{
    schedule->ninputs = (int)PyTuple_GET_SIZE(inputs);
    schedule->nsteps = (int)PyTuple_GET_SIZE(steps);
    schedule->nmoves = (int)PyTuple_GET_SIZE(moves);
    if (schedule->ninputs >= MAX_INPUTS || schedule->nsteps > MAX_STEPS ||
        schedule->ninputs + schedule->nbuffers > MAX_SLOTS)
        return refuse("TOO_LONG");
    if (schedule->ninputs + schedule->nspills >= MAX_INPUTS) /* the steps do the same work */
        schedule->nmoves = schedule->nspills = 0;
    schedule->inputs = PyMem_Calloc(schedule->ninputs, sizeof(Input));
    schedule->steps = PyMem_Calloc(schedule->nsteps, sizeof(BlockStep));
    schedule->moves = PyMem_Calloc(schedule->nmoves, sizeof(Move));
    if (!schedule->inputs || !schedule->steps || !schedule->moves) {
        PyErr_NoMemory();
        return 0;
    }
    for (int i = 0, is_array; i < schedule->ninputs; i++) {
        PyObject *value = PyTuple_GET_ITEM(inputs, i);
        if (!read_member(value, "dtype", "O!", &PyArrayDescr_Type, &schedule->inputs[i].descr) ||
            !read_member(value, "shape", "p", &is_array))
            return 0;
        schedule->inputs[i].slot = is_array ? WALKED : schedule->nbuffers + i;
    }
    for (int i = 0; i < schedule->nsteps; i++) {
        if (!read_step(PyTuple_GET_ITEM(steps, i), &schedule->steps[i]))
            return 0;
        if (schedule->steps[i].kind == LOOK_UP)
            schedule->inputs[schedule->ninputs - 1].slot = TABLE;
    }
    for (int i = 0, action; i < schedule->nmoves; i++) {
        if (!read_enum(PyTuple_GET_ITEM(moves, i), "action", actions, &action) ||
            !read_member(PyTuple_GET_ITEM(moves, i), "operand", "b", &schedule->moves[i].operand))
            return 0;
        schedule->moves[i].action = action;
    }
    return 1;
}

static int read_schedule(PyObject *record, Schedule *schedule)
{
    PyObject *inputs, *steps, *chain, *moves;
    return READ(record, schedule, block) && READ(record, schedule, seconds) &&
           READ(record, schedule, threads) && READ(record, schedule, stores) &&
           READ(record, schedule, may_stop) && READ(record, schedule, refuses_overlap) &&
           READ(record, schedule, report_flags) && READ(record, schedule, finish) &&
           read_member(record, "buffers", "i", &schedule->nbuffers) &&
           read_member(record, "dtype", "O!", &PyArrayDescr_Type, &schedule->descr) &&
           read_numbers(record, "shape", schedule->shape, &schedule->ndim) &&
           read_numbers(record, "order", schedule->order, &schedule->ndim) &&
           read_numbers(record, "result_strides", schedule->result_strides, &schedule->result_ndim) &&
           read_member(record, "reduction", "O&", read_reduction, schedule) &&
           read_member(record, "inputs", "O!", &PyTuple_Type, &inputs) &&
           read_member(record, "steps", "O!", &PyTuple_Type, &steps) &&
           read_member(record, "chain", "O", &chain) &&
           read_member(chain, "spills", "i", &schedule->nspills) &&
           read_member(chain, "moves", "O!", &PyTuple_Type, &moves) &&
           read_lists(schedule, inputs, steps, moves);
}

static PyObject *launch_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *record;
    if (!PyArg_ParseTuple(args, "O", &record))
        return NULL;
    Schedule *schedule = (Schedule *)type->tp_alloc(type, 0);
    if (!schedule)
        return NULL;
    schedule->vectorcall = launch;
    schedule->record = Py_NewRef(record);
    if (!read_schedule(record, schedule))
        Py_CLEAR(schedule);
    return (PyObject *)schedule;
}

static void launch_dealloc(Schedule *schedule)
{
    PyMem_Free(schedule->inputs);
    PyMem_Free(schedule->steps);
    PyMem_Free(schedule->moves);
    Py_XDECREF(schedule->record);
    Py_TYPE(schedule)->tp_free(schedule);
}

static PyTypeObject LaunchType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.backends.fused._engine.FusedLaunch",
    .tp_basicsize = sizeof(Schedule),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = launch_new,
    .tp_dealloc = (destructor)launch_dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Schedule, vectorcall),
};

/* For compiled loops, which call it by its address: `task` for each thread, and at most `*tasks`. */
static void share_out(int (*task)(void *, int, ptrdiff_t), void *context, ptrdiff_t *tasks, int setting)
{
    static int cpus;
    static double counted;
    if (!setting && (!cpus || now() - counted > costs.SECONDS_BETWEEN_CPU_COUNTS)) {
        cpus = threads_for(0, 0);
        counted = now();
    }
    *tasks = MIN(*tasks, setting ? setting : cpus);
    pool_run(&(Job){task, NULL, context, *tasks}, (int)*tasks);
}

static PyMethodDef functions[] = {
    {"by_mask", by_mask, METH_VARARGS, "Read or write the rows that a mask picks."},
    {"by_integers", by_integers, METH_VARARGS, "Read the rows with these numbers."},
    {"on_threads", on_threads, METH_VARARGS, "Call a function on several threads."},
    {"count_threads", count_threads, METH_VARARGS, "How many threads may share some work."},
    {"transform_rows", transform_rows, METH_VARARGS, "Run an FFT's loop over the last axis."},
    {"draw_pcg64", draw_pcg64, METH_VARARGS, "Fill an array with a Generator's draws."},
    {"draw_mt19937", draw_mt19937, METH_VARARGS, "Fill an array with a RandomState's draws."},
    {"keep_results", keep_results, METH_O, "Start or stop keeping dead arrays' memory for new ones."},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_engine", NULL, -1, functions};

#ifndef INIT_ENGINE /* another build has another name */
#define INIT_ENGINE PyInit__engine
#endif
PyMODINIT_FUNC INIT_ENGINE(void)
{
    if (PyArray_ImportNumPyAPI() < 0 || PyUFunc_ImportUFuncAPI() < 0)
        return NULL;
    reasons = PyImport_ImportModule("nbdispatch.reasons");
    PyObject *constants = reasons ? PyImport_ImportModule("nbdispatch.costs") : NULL;
#define READ_COST(type, name) && READ(constants, &costs, name)
    PyObject *module = constants COSTS(READ_COST) ? PyModule_Create(&definition) : NULL;
    Py_XDECREF(constants);
    if (module && (PyModule_AddType(module, &LaunchType) < 0 || PyModule_AddIntMacro(module, MAX_DIMS) < 0 ||
                   PyModule_AddIntConstant(module, "HAS_AVX2", has_avx2()) < 0 ||
                   PyModule_AddObject(module, "SHARE_OUT", PyLong_FromVoidPtr((void *)share_out)) < 0))
        Py_CLEAR(module);
    return module;
}
