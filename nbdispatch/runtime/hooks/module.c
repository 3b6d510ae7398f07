/* The Python module, and the Hook type. */
#define HOOKS_MODULE
#include "hooks.h"

#define KIND(name) {#name, name##_hook}
static const struct {
    const char *name;
    vectorcallfunc call;
} kinds[] = {
    KIND(call),   KIND(bind), KIND(operator),      KIND(in_place), KIND(attribute), KIND(item), KIND(store_item), KIND(load),
    KIND(update), KIND(loop), KIND(comprehension), KIND(is_hot),   KIND(phase),     {NULL},
};

static PyObject *hook_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    const char *kind;
    PyObject *place, *detail, *extra;
    int lazy, index = 0;
    if (!PyArg_ParseTuple(args, "sOOOp", &kind, &place, &detail, &extra, &lazy))
        return NULL;
    while (kinds[index].name && strcmp(kinds[index].name, kind) != 0)
        index++;
    if (!kinds[index].name)
        return PyErr_Format(PyExc_ValueError, "no hook of the kind %s", kind);
    Hook *hook = (Hook *)type->tp_alloc(type, 0);
    if (hook) {
        hook->vectorcall = kinds[index].call;
        hook->place = Py_NewRef(place);
        hook->detail = Py_NewRef(detail);
        hook->extra = Py_NewRef(extra);
        hook->lazy = lazy;
    }
    return (PyObject *)hook;
}

static void hook_dealloc(Hook *hook)
{
    memo_clear(&hook->steps);
    memo_clear(&hook->plans);
    memo_clear(&hook->tallies);
    memo_clear(&hook->twins);
    Py_DECREF(hook->place);
    Py_DECREF(hook->detail);
    Py_DECREF(hook->extra);
    Py_TYPE(hook)->tp_free(hook);
}

PyTypeObject HookType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Hook",
    .tp_basicsize = sizeof(Hook),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = hook_new,
    .tp_dealloc = (destructor)hook_dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(Hook, vectorcall),
};

static PyObject *install(PyObject *module, PyObject *mapping)
{
#define TAKE(name) \
    Py_XSETREF(shared.name, PyMapping_GetItemString(mapping, #name)); \
    if (!shared.name) \
        return NULL;
    SHARED(TAKE)
    Py_RETURN_NONE;
}

static PyObject *set_residency(PyObject *module, PyObject *residency)
{
    Py_XSETREF(thread.residency, residency == Py_None ? NULL : Py_NewRef(residency));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"install", install, METH_O},
    {"set_dispatcher", set_dispatcher, METH_O},
    {"set_residency", set_residency, METH_O},
    {"drain", drain, METH_NOARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_hooks", NULL, -1, functions};

static int add_operators(PyObject *module)
{
    PyObject *list = PyList_New(0);
    int failed = !list;
    for (const Operator *operator = operators; !failed && operator->name; operator++) {
        PyObject *name = PyUnicode_FromString(operator->name);
        failed = !name || PyList_Append(list, name) < 0;
        Py_XDECREF(name);
    }
    failed = failed || PyModule_AddObjectRef(module, "OPERATORS", list) < 0;
    Py_XDECREF(list);
    return -failed;
}

PyMODINIT_FUNC PyInit__hooks(void)
{
#define INTERN(name) \
    if (!(names.name = PyUnicode_InternFromString(#name))) \
        return NULL;
    NAMES(INTERN)
    PyTypeObject *types[] = {&DispatcherType, &HookType,  &DeferredType, &TallyType, &TwinType,
                             &EntryType,      &BoundType, &PhaseType,    &PhasesType};
    PyObject *module = PyArray_ImportNumPyAPI() < 0 ? NULL : PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    if (module && add_operators(module) < 0)
        Py_CLEAR(module);
    return module;
}
