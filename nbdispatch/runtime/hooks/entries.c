/* Callables that lead into a call hook: a callee with `*args`, and an `@nd.dispatch` function. */
#include "hooks.h"

typedef struct {
    PyObject_HEAD
    PyObject *hook, *callee;
    Dispatcher *outer, *inner; /* an entry's latest caller's dispatcher, and its own within that */
    Meter meter;
} Bound;

static PyObject *call_through_hook(Bound *bound, PyObject *args, PyObject *kwargs)
{
    PyObject *method = PyMethod_New(bound->hook, bound->callee);
    PyObject *result = method ? PyObject_Call(method, args, kwargs) : NULL;
    Py_XDECREF(method);
    return result;
}

static PyObject *make(PyTypeObject *type, PyObject *hook, PyObject *callee)
{
    Bound *bound = (Bound *)type->tp_alloc(type, 0);
    if (bound) {
        bound->hook = Py_NewRef(hook);
        bound->callee = Py_NewRef(callee);
    }
    return (PyObject *)bound;
}

HOOK(bind_hook)
{
    return make(&BoundType, ((Hook *)self)->detail, args[0]);
}

/* Python names the callee in its errors about unpacking arguments. */
static PyObject *bound_getattr(Bound *bound, PyObject *name)
{
    return PyObject_GetAttr(bound->callee, name);
}

static PyObject *bound_str(Bound *bound)
{
    return PyObject_Str(bound->callee);
}

static int traverse(Bound *bound, visitproc visit, void *arg)
{
    Py_VISIT(bound->callee);
    return 0;
}

static void dealloc(Bound *bound)
{
    PyObject_GC_UnTrack(bound);
    Py_XDECREF(bound->hook);
    Py_XDECREF(bound->callee);
    Py_XDECREF(bound->outer);
    Py_XDECREF(bound->inner);
    Py_TYPE(bound)->tp_free(bound);
}

PyTypeObject BoundType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Bound",
    .tp_basicsize = sizeof(Bound),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)dealloc,
    .tp_traverse = (traverseproc)traverse,
    .tp_call = (ternaryfunc)call_through_hook,
    .tp_getattro = (getattrofunc)bound_getattr,
    .tp_str = (reprfunc)bound_str,
};

static PyObject *entry_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *hook, *function;
    return PyArg_ParseTuple(args, "O!O", &HookType, &hook, &function) ? make(type, hook, function) : NULL;
}

/* A new reference to the dispatcher that the function runs under. */
static Dispatcher *entry_dispatcher(Bound *entry)
{
    Dispatcher *outer = current_dispatcher();
    if (outer && outer != entry->outer) {
        PyObject *inner = ask((PyObject *)entry, names.scoped, 1, outer);
        if (!inner) {
            Py_DECREF(outer);
            return NULL;
        }
        Py_XSETREF(entry->inner, (Dispatcher *)inner);
        Py_XSETREF(entry->outer, (Dispatcher *)Py_NewRef(outer));
        meter_start(&entry->meter);
    }
    Py_XSETREF(outer, outer ? (Dispatcher *)Py_NewRef(entry->inner) : NULL);
    return outer;
}

static int entry_is_hot(Bound *entry, Dispatcher *dispatcher, PyObject *args)
{
    for (Py_ssize_t i = 0; entry->meter.cold_until && i < PyTuple_GET_SIZE(args); i++)
        if (PyArray_CheckExact(FIELD(args, i)) && PyArray_SIZE((PyArrayObject *)FIELD(args, i)) >= (dispatcher->frugal ? 32768 : dispatcher->min_size))
            meter_start(&entry->meter);
    return meter_is_hot(&entry->meter);
}

static PyObject *entry_call(Bound *entry, PyObject *args, PyObject *kwargs)
{
    Dispatcher *dispatcher = entry_dispatcher(entry);
    PyObject *token = dispatcher ? PyContextVar_Set(shared.scope, (PyObject *)dispatcher) : NULL, *result = NULL;
    if (token) {
        result = entry_is_hot(entry, dispatcher, args) ? call_through_hook(entry, args, kwargs)
                                                       : PyObject_Call(entry->callee, args, kwargs);
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyContextVar_Reset(shared.scope, token);
        Py_DECREF(token);
        if (barrier((Hook *)entry->hook) == 0)
            PyErr_Restore(type, value, traceback);
        else {
            Py_CLEAR(result);
            Py_XDECREF(type);
            Py_XDECREF(value);
            Py_XDECREF(traceback);
        }
    }
    Py_XDECREF(dispatcher);
    return result;
}

static PyObject *entry_get(PyObject *entry, PyObject *instance, PyObject *owner)
{
    return instance && instance != Py_None ? PyMethod_New(entry, instance) : Py_NewRef(entry);
}

PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Entry",
    .tp_basicsize = sizeof(Bound),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
    .tp_new = entry_new,
    .tp_dealloc = (destructor)dealloc,
    .tp_traverse = (traverseproc)traverse,
    .tp_call = (ternaryfunc)entry_call,
    .tp_descr_get = entry_get,
};
