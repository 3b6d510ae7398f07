/* The Python module, and the Hook type. */
#define IS_MODULE
#include "hooks.h"

#define KIND(name) {#name, name##_hook}
static const struct {
    const char *name;
    vectorcallfunc call;
} kinds[] = {
    KIND(call),          KIND(bind),       KIND(operator), KIND(in_place), KIND(attribute),
    KIND(item),          KIND(store_item), KIND(load),     KIND(update),   KIND(loop),
    KIND(comprehension), KIND(with_hooks), KIND(phase),    KIND(guard),    KIND(iterate),
    KIND(compiled),      KIND(finish),     KIND(feed),     KIND(hold),     KIND(manager),
    {NULL},
};

static int hook_init(Hook *hook, PyObject *args, PyObject *kwargs)
{
    const char *kind;
    if (!PyArg_ParseTuple(args, "s", &kind) || record_init((PyObject *)hook, args, kwargs) < 0)
        return -1;
    int index = 0;
    while (kinds[index].name && strcmp(kinds[index].name, kind) != 0)
        index++;
    if (!(hook->vectorcall = kinds[index].call))
        PyErr_Format(PyExc_ValueError, "no hook of the kind %s", kind);
    hook->packed = hook->vectorcall == update_hook || hook->keywords != Py_None;
    return hook->vectorcall ? 0 : -1;
}

static void hook_dealloc(Hook *hook)
{
    memo_clear(&hook->typed_ops);
    memo_clear(&hook->plans);
    memo_clear(&hook->counters);
    memo_clear(&hook->functions);
    memo_clear(&hook->bindings);
    record_dealloc((PyObject *)hook);
}

static PyObject *hook_enter(PyObject *hook, PyObject *unused)
{
    Py_RETURN_NONE;
}

static PyMethodDef hook_methods[] = {
    {"__enter__", hook_enter, METH_NOARGS}, {"__exit__", (PyCFunction)hook_exit, METH_FASTCALL}, {NULL}};
static PyObject *hook_unbound(PyObject *hook, PyObject *unused)
{
    return Py_NewRef(shared.unbound);
}

static PyMappingMethods hook_mapping = {.mp_subscript = hook_unbound,
                                        .mp_ass_subscript = (objobjargproc)hook_store};

#define M(name) MEMBER(Hook, name)
PyTypeObject HookType = {
    TYPE(Hook, M(place), M(spelling), M(name), M(array_method), M(keywords), M(guard), M(read_later), M(call),
         M(finder), M(guarded_finder), M(root), M(may_defer), M(guarded), M(spans_lines),
         M(ends_cell), M(uses)),
    .tp_flags = Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_init = (initproc)hook_init,
    .tp_dealloc = (destructor)hook_dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_methods = hook_methods,
    .tp_as_mapping = &hook_mapping,
    .tp_vectorcall_offset = offsetof(Hook, vectorcall),
};

/* Hooks by key, made when first asked for. A dict subclass would take several times as long. */
typedef struct {
    PyObject_HEAD
    PyObject *entries, *make;
} Table;

static PyObject *table_get(Table *table, PyObject *key)
{
    PyObject *hook = Py_XNewRef(PyDict_GetItemWithError(table->entries, key));
    if (!hook && !PyErr_Occurred() && (hook = ask(table->make, NULL, 1, key)) &&
        PyDict_SetItem(table->entries, key, hook) < 0)
        Py_CLEAR(hook);
    return hook;
}

static PyMappingMethods table_mapping = {.mp_subscript = (binaryfunc)table_get};
static PyTypeObject TableType = {RECORD(Table, MEMBER(Table, entries), MEMBER(Table, make)),
                                 .tp_as_mapping = &table_mapping};

static int take(PyObject **slot, PyObject *mapping, const char *name)
{
    Py_XSETREF(*slot, PyMapping_GetItemString(mapping, name));
    return *slot != NULL;
}

static PyObject *install(PyObject *module, PyObject *args)
{
    PyObject *callbacks, *all_reasons, *all_costs, *cost = NULL;
#define TAKE_SHARED(name) &&take(&shared.name, callbacks, #name)
#define TAKE_REASON(name) &&take(&reasons.name, all_reasons, #name)
#define TAKE_COST(type, name) \
    &&take(&cost, all_costs, #name) && (costs.name = (type)PyFloat_AsDouble(cost), 1)
    int is_whole = PyArg_ParseTuple(args, "OOO", &callbacks, &all_reasons, &all_costs) SHARED(TAKE_SHARED)
        REASONS(TAKE_REASON) COSTS(TAKE_COST);
    Py_XDECREF(cost);
    return is_whole && !PyErr_Occurred() ? Py_NewRef(Py_None) : NULL;
}

static PyObject *set_residency(PyObject *module, PyObject *residency)
{
    Py_XSETREF(thread.residency, residency == Py_None ? NULL : Py_NewRef(residency));
    Py_RETURN_NONE;
}

static PyObject *why_no_deferring(PyObject *module, PyObject *unused)
{
    return Py_XNewRef(check_warnings());
}

static PyObject *target_may_alias(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    return PyBool_FromLong(nargs && may_alias(args[0], args + 1, nargs - 1));
}

static PyObject *is_recording(PyObject *module, PyObject *unused)
{
    return PyBool_FromLong(recorder() != NULL);
}

/* `array.dtype = dtype`, which NumPy is retiring, for two dtypes of one size that hold no objects. */
static PyObject *retype(PyObject *module, PyObject *args)
{
    PyArrayObject *array;
    PyArray_Descr *dtype;
    if (!PyArg_ParseTuple(args, "O!O!", &PyArray_Type, &array, &PyArrayDescr_Type, &dtype))
        return NULL;
    if (PyDataType_ELSIZE(dtype) != PyArray_ITEMSIZE(array) || PyDataType_REFCHK(dtype) ||
        PyDataType_REFCHK(PyArray_DESCR(array)) || PyDataType_HASSUBARRAY(dtype))
        return PyErr_Format(PyExc_ValueError, "the array cannot take the dtype %S", dtype);
    Py_SETREF(((PyArrayObject_fields *)array)->descr, (PyArray_Descr *)Py_NewRef(dtype));
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"retype", retype, METH_VARARGS},
    {"is_recording", is_recording, METH_NOARGS},
    {"may_alias", (PyCFunction)target_may_alias, METH_FASTCALL},
    {"check_warnings", why_no_deferring, METH_NOARGS},
    {"hold_warning", hold_warning, METH_O},
    {"call_key", call_key, METH_O},
    {"finalized_classes", finalized_classes, METH_NOARGS},
    {"extent", extent, METH_O},
    {"count_recordings", count_recordings, METH_O},
    {"install", install, METH_VARARGS},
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
    PyTypeObject *types[] = {
        &BindingType, &BoundType,  &CounterType,           &DeferredType, &DispatcherType,
        &EntryType,   &HookType,   &OpSpellingType,        &OutcomeType,  &PhasesType,
        &PhaseType,   &PlanType,   &RewrittenFunctionType, &ShareType,    &TableType,
        &TurnsType,   &TypedOpType, &UnwrappedType, &CallbackType, &AccountType,
        &AllocationType, &ManagerType, &ProfileType, &RepeatType, &ResidencyType};
    PyObject *module = PyArray_ImportNumPyAPI() < 0 ? NULL : PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    if (module && (add_operators(module) < 0 || add_compiler_support(module) < 0))
        Py_CLEAR(module);
    return module;
}
