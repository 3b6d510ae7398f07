/* The Python module, and the Hook type. */
#define HOOKS_MODULE
#include "hooks.h"

#define KIND(name) {#name, name##_hook}
static const struct {
    const char *name;
    vectorcallfunc call;
} kinds[] = {
    KIND(call),       KIND(bind),  KIND(operator), KIND(in_place), KIND(attribute),     KIND(item),
    KIND(store_item), KIND(load),  KIND(update),   KIND(loop),     KIND(comprehension), KIND(with_hooks),
    KIND(phase),      KIND(guard), KIND(iterate),  {NULL},
};

static PyObject *hook_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    const char *kind;
    PyObject *place, *detail, *extra;
    int may_defer, guarded, spans_lines, index = 0;
    if (!PyArg_ParseTuple(args, "sOOOppp", &kind, &place, &detail, &extra, &may_defer, &guarded, &spans_lines))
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
        hook->packed = hook->vectorcall == update_hook || (hook->vectorcall == call_hook && extra != Py_None);
        hook->may_defer = may_defer;
        hook->guarded = guarded;
        hook->spans_lines = spans_lines;
    }
    return (PyObject *)hook;
}

static void hook_dealloc(Hook *hook)
{
    memo_clear(&hook->typed_ops);
    memo_clear(&hook->plans);
    memo_clear(&hook->counters);
    memo_clear(&hook->functions);
    memo_clear(&hook->bindings);
    Py_DECREF(hook->place);
    Py_DECREF(hook->detail);
    Py_DECREF(hook->extra);
    Py_TYPE(hook)->tp_free(hook);
}

static PyObject *hook_enter(PyObject *hook, PyObject *unused)
{
    Py_RETURN_NONE;
}

static PyMethodDef hook_methods[] = {
    {"__enter__", hook_enter, METH_NOARGS}, {"__exit__", (PyCFunction)hook_exit, METH_FASTCALL}, {NULL}};
static PyMappingMethods hook_mapping = {.mp_ass_subscript = (objobjargproc)hook_store};

PyTypeObject HookType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Hook",
    .tp_basicsize = sizeof(Hook),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_new = hook_new,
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

static PyObject *table_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *entries, *make;
    Table *table = PyArg_ParseTuple(args, "O!O", &PyDict_Type, &entries, &make)
                       ? (Table *)type->tp_alloc(type, 0)
                       : NULL;
    if (table) {
        table->entries = Py_NewRef(entries);
        table->make = Py_NewRef(make);
    }
    return (PyObject *)table;
}

static void table_dealloc(Table *table)
{
    Py_DECREF(table->entries);
    Py_DECREF(table->make);
    Py_TYPE(table)->tp_free(table);
}

static PyObject *table_get(Table *table, PyObject *key)
{
    PyObject *hook = Py_XNewRef(PyDict_GetItemWithError(table->entries, key));
    if (!hook && !PyErr_Occurred() && (hook = ask(table->make, NULL, 1, key)) &&
        PyDict_SetItem(table->entries, key, hook) < 0)
        Py_CLEAR(hook);
    return hook;
}

static PyMappingMethods table_mapping = {.mp_subscript = (binaryfunc)table_get};
static PyMemberDef table_members[] = {{"entries", T_OBJECT_EX, offsetof(Table, entries), READONLY}, {NULL}};

static PyTypeObject TableType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Table",
    .tp_basicsize = sizeof(Table),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = table_new,
    .tp_dealloc = (destructor)table_dealloc,
    .tp_as_mapping = &table_mapping,
    .tp_members = table_members,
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

static PyObject *why_no_deferring(PyObject *module, PyObject *unused)
{
    return Py_XNewRef(check_warnings());
}

static PyObject *target_may_alias(PyObject *module, PyObject *const *args, Py_ssize_t nargs)
{
    return PyBool_FromLong(nargs && may_alias(args[0], args + 1, nargs - 1));
}

/* Gives those that were in force. */
static PyObject *set_thresholds(PyObject *module, PyObject *args)
{
    struct Thresholds old = thresholds, new;
    if (!PyArg_ParseTuple(args, "Lddd", &new.hooks_per_verdict, &new.tolerated_overhead, &new.as_written_seconds,
                          &new.worth_a_plan))
        return NULL;
    thresholds = new;
    return Py_BuildValue("Lddd", old.hooks_per_verdict, old.tolerated_overhead, old.as_written_seconds,
                         old.worth_a_plan);
}

static PyMethodDef functions[] = {
    {"may_alias", (PyCFunction)target_may_alias, METH_FASTCALL},
    {"set_thresholds", set_thresholds, METH_VARARGS},
    {"check_warnings", why_no_deferring, METH_NOARGS},
    {"hold_warning", hold_warning, METH_O},
    {"extent", extent, METH_O},
    {"count_recordings", count_recordings, METH_O},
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
    PyTypeObject *types[] = {&DispatcherType, &HookType,  &DeferredType, &CounterType,  &RewrittenFunctionType,
                             &EntryType,      &BoundType, &PhaseType,    &PhasesType, &TableType,
                             &TurnsType};
    PyObject *module = PyArray_ImportNumPyAPI() < 0 ? NULL : PyModule_Create(&definition);
    for (size_t i = 0; module && i < sizeof types / sizeof *types; i++)
        if (PyModule_AddType(module, types[i]) < 0)
            Py_CLEAR(module);
    if (module && add_operators(module) < 0)
        Py_CLEAR(module);
    return module;
}
