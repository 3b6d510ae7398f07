/* The Python module: reads a plan from `plan.py` into a Kernel. The plan is trusted. */
#define ENGINE_MODULE
#include "engine.h"

#include <stddef.h>

static int read_numbers(PyObject *tuple, npy_intp *numbers, int most)
{
    if (!PyTuple_Check(tuple) || PyTuple_GET_SIZE(tuple) > most) {
        PyErr_Format(PyExc_ValueError, "expected a tuple of at most %d numbers", most);
        return -1;
    }
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++)
        numbers[i] = PyLong_AsSsize_t(PyTuple_GET_ITEM(tuple, i));
    return PyErr_Occurred() ? -1 : (int)PyTuple_GET_SIZE(tuple);
}

static int read_loop(PyObject *spec, void *into)
{
    PyUFuncObject *ufunc;
    int index;
    if (!PyArg_ParseTuple(spec, "O!i", &PyUFunc_Type, &ufunc, &index))
        return 0;
    if (index < 0 || index >= ufunc->ntypes || !ufunc->functions[index]) {
        PyErr_SetString(Refusal, "this NumPy keeps the op's loop private");
        return 0;
    }
    *(Loop *)into = (Loop){ufunc->functions[index], ufunc->data ? ufunc->data[index] : NULL};
    return 1;
}

static int read_step(PyObject *spec, Step *step)
{
    PyObject *args, *detail;
    npy_intp slots[MAX_ARGS];
    if (!PyArg_ParseTuple(spec, "iOiiO", &step->code, &args, &step->out, &step->itemsize, &detail) ||
        (step->nargs = read_numbers(args, slots, MAX_ARGS)) < 0)
        return 0;
    for (int i = 0; i < step->nargs; i++)
        step->args[i] = (int)slots[i];
    if (step->code == UFUNC)
        return read_loop(detail, &step->loop);
    if (step->code == LOOK_UP)
        return PyArg_ParseTuple(detail, "ii", &step->table, &step->index_size);
    if (step->code == CHECK_RANGE)
        return PyArg_ParseTuple(detail, "dd", &step->low, &step->high);
    if (step->code == CAST) {
        PyArray_Descr *from, *to;
        if (!PyArg_ParseTuple(detail, "O!O!", &PyArrayDescr_Type, &from, &PyArrayDescr_Type, &to))
            return 0;
        if (!(step->cast = find_cast(from, to))) {
            PyErr_SetString(Refusal, "the fused engine has no loop for this cast");
            return 0;
        }
    }
    return 1;
}

static int read_reduction(PyObject *spec, Kernel *kernel)
{
    Reduction *reduction = &kernel->reduction;
    const char *identity, *neutral;
    Py_ssize_t size;
    if (!(kernel->reduces = spec != Py_None))
        return 1;
    if (!PyArg_ParseTuple(spec, "O&iniy#y#pp", read_loop, &reduction->loop, &reduction->axes, &reduction->chunk,
                          &reduction->half_multiple, &identity, &size, &neutral, &size, &reduction->watch_zeros,
                          &reduction->sums_floats))
        return 0;
    reduction->has_identity = size > 0;
    memcpy(reduction->identity.bytes, identity, MIN(size, MAX_ITEMSIZE));
    memcpy(reduction->neutral.bytes, neutral, MIN(size, MAX_ITEMSIZE));
    return 1;
}

static int read_plan(Kernel *kernel, PyObject *plan)
{
    PyObject *inputs, *steps, *order, *shape, *strides, *reduction;
    Py_ssize_t move_bytes;
    if (!PyArg_ParseTuple(plan, "O!O!i(y#i)ndiOOO!OpppOOO", &PyTuple_Type, &inputs, &PyTuple_Type, &steps,
                          &kernel->nbuffers, &kernel->moves, &move_bytes, &kernel->nspills, &kernel->block,
                          &kernel->seconds, &kernel->threads, &order, &shape, &PyArrayDescr_Type,
                          &kernel->descr, &strides, &kernel->stores, &kernel->may_stop,
                          &kernel->refuses_overlap, &reduction, &kernel->report_flags, &kernel->finish) ||
        (kernel->ndim = read_numbers(shape, kernel->shape, MAX_DIMS)) < 0 ||
        read_numbers(order, kernel->order, MAX_DIMS) < 0 ||
        (kernel->result_ndim = read_numbers(strides, kernel->result_strides, MAX_DIMS)) < 0 ||
        !read_reduction(reduction, kernel))
        return 0;
    kernel->nmoves = (int)(move_bytes / sizeof(Move));
    kernel->ninputs = (int)PyTuple_GET_SIZE(inputs);
    kernel->nsteps = (int)PyTuple_GET_SIZE(steps);
    if (kernel->ninputs + kernel->nspills >= MAX_INPUTS || kernel->nsteps > MAX_STEPS ||
        kernel->ninputs + kernel->nbuffers > MAX_SLOTS) {
        PyErr_SetString(Refusal, "the expression is too long for one kernel");
        return 0;
    }
    kernel->inputs = PyMem_Calloc(kernel->ninputs, sizeof(Input));
    kernel->steps = PyMem_Calloc(kernel->nsteps, sizeof(Step));
    if (!kernel->inputs || !kernel->steps) {
        PyErr_NoMemory();
        return 0;
    }
    for (int i = 0; i < kernel->ninputs; i++) {
        Input *input = &kernel->inputs[i];
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(inputs, i), "O!i", &PyArrayDescr_Type, &input->descr,
                              &input->slot))
            return 0;
    }
    for (int i = 0; i < kernel->nsteps; i++)
        if (!read_step(PyTuple_GET_ITEM(steps, i), &kernel->steps[i]))
            return 0;
    return 1;
}

static PyObject *kernel_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *plan;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &plan))
        return NULL;
    Kernel *kernel = (Kernel *)type->tp_alloc(type, 0);
    if (!kernel)
        return NULL;
    kernel->vectorcall = launch;
    kernel->plan = Py_NewRef(plan);
    if (!read_plan(kernel, plan))
        Py_CLEAR(kernel);
    return (PyObject *)kernel;
}

static void kernel_dealloc(Kernel *kernel)
{
    PyMem_Free(kernel->inputs);
    PyMem_Free(kernel->steps);
    Py_XDECREF(kernel->plan);
    Py_TYPE(kernel)->tp_free(kernel);
}

static PyTypeObject KernelType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.backends.fused._engine.FusedLaunch",
    .tp_basicsize = sizeof(Kernel),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = kernel_new,
    .tp_dealloc = (destructor)kernel_dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Kernel, vectorcall),
};

static PyObject *cpus(PyObject *module, PyObject *unused)
{
    return PyLong_FromLong(pool_cpus());
}

static PyMethodDef functions[] = {
    {"cpus", cpus, METH_NOARGS, "How many CPUs this thread may use."},
    {"by_mask", by_mask, METH_VARARGS, "Read or write the rows that a mask picks."},
    {"by_integers", by_integers, METH_VARARGS, "Read the rows with these numbers."},
    {"keep_results", keep_results, METH_O, "Start or stop keeping dead arrays' memory for new ones."},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_engine", NULL, -1, functions};

PyMODINIT_FUNC PyInit__engine(void)
{
    if (PyArray_ImportNumPyAPI() < 0 || PyUFunc_ImportUFuncAPI() < 0)
        return NULL;
    PyObject *base = PyImport_ImportModule("nbdispatch.backends.base");
    Refusal = base ? PyObject_GetAttrString(base, "Refusal") : NULL;
    Py_XDECREF(base);
    PyObject *module = Refusal ? PyModule_Create(&definition) : NULL;
    if (module && PyModule_AddType(module, &KernelType) < 0)
        Py_CLEAR(module);
    return module;
}
