/* Callables that lead into a call hook: a callee with `*args`, and an `@nd.dispatch` function. */
#include "hooks.h"

typedef struct {
    PyObject_HEAD
    PyObject *hook, *guarded_hook, *callee;
    Dispatcher *outer, *inner; /* that of an entry's latest caller, and what `scoped` gave for it */
    Tiering tiering;
} Bound;

static PyObject *call_through(PyObject *hook, PyObject *callee, PyObject *args, PyObject *kwargs)
{
    PyObject *method = PyMethod_New(hook, callee);
    PyObject *result = method ? PyObject_Call(method, args, kwargs) : NULL;
    Py_XDECREF(method);
    return result;
}

static PyObject *bound_call(Bound *bound, PyObject *args, PyObject *kwargs)
{
    return call_through(bound->hook, bound->callee, args, kwargs);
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
    return make(&BoundType, ((Hook *)self)->call, args[0]);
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
    Py_XDECREF(bound->guarded_hook);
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
    .tp_call = (ternaryfunc)bound_call,
    .tp_getattro = (getattrofunc)bound_getattr,
    .tp_str = (reprfunc)bound_str,
};

/* A new reference to the dispatcher that the function runs under. */
static Dispatcher *entry_dispatcher(Bound *entry)
{
    Dispatcher *outer = current_dispatcher();
    if (!outer)
        return NULL;
    Dispatcher *inner =
        (Dispatcher *)(outer == entry->outer ? Py_NewRef(entry->inner)
                                             : ask((PyObject *)entry, names.scoped, 1, outer));
    if (inner && outer != entry->outer) {
        Dispatcher *old_outer = entry->outer, *old_inner = entry->inner;
        entry->outer = (Dispatcher *)Py_NewRef(outer);
        entry->inner = (Dispatcher *)Py_NewRef(inner);
        tiering_start(&entry->tiering);
        Py_XDECREF(old_outer);
        Py_XDECREF(old_inner);
    }
    Py_DECREF(outer);
    return inner;
}

static int entry_uses_hooks(Bound *entry, Dispatcher *dispatcher, PyObject *args)
{
    npy_intp large = dispatcher->adaptive ? costs.SURELY_LARGE : dispatcher->min_size;
    for (Py_ssize_t i = 0; entry->tiering.as_written_until && i < PyTuple_GET_SIZE(args); i++)
        if (PyArray_CheckExact(ITEM(args, i)) && size_of((PyArrayObject *)ITEM(args, i)) >= large)
            tiering_start(&entry->tiering);
    return tiering_uses_hooks(&entry->tiering);
}

static PyObject *entry_call(Bound *entry, PyObject *args, PyObject *kwargs)
{
    if (!entry->callee)
        return PyErr_Format(PyExc_TypeError, "this entry has no function");
    Dispatcher *dispatcher = entry_dispatcher(entry);
    PyObject *token = dispatcher ? PyContextVar_Set(shared.scope, (PyObject *)dispatcher) : NULL,
             *result = NULL;
    if (token) {
        PyObject *hook = dispatcher->has_device || recorder() ? entry->guarded_hook : entry->hook;
        result = entry_uses_hooks(entry, dispatcher, args) ? call_through(hook, entry->callee, args, kwargs)
                                                           : PyObject_Call(entry->callee, args, kwargs);
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        PyContextVar_Reset(shared.scope, token);
        Py_DECREF(token);
        PyErr_Restore(type, value, traceback);
        result = barrier_after((Hook *)entry->hook, result);
    }
    Py_XDECREF(dispatcher);
    return result;
}

static PyObject *entry_get(PyObject *entry, PyObject *instance, PyObject *owner)
{
    return instance && instance != Py_None ? PyMethod_New(entry, instance) : Py_NewRef(entry);
}

static PyObject *entry_retarget(Bound *entry, PyObject *args)
{
    PyObject *function, *hook, *guarded_hook;
    if (!PyArg_ParseTuple(args, "OO!O!", &function, &HookType, &hook, &HookType, &guarded_hook))
        return NULL;
    Py_CLEAR(entry->outer); /* so that `scoped` is asked again */
    Py_XSETREF(entry->hook, Py_NewRef(hook));
    Py_XSETREF(entry->guarded_hook, Py_NewRef(guarded_hook));
    Py_XSETREF(entry->callee, Py_NewRef(function));
    Py_RETURN_NONE;
}

static PyMethodDef entry_methods[] = {{"_retarget", (PyCFunction)entry_retarget, METH_VARARGS}, {NULL}};

PyTypeObject EntryType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Entry",
    .tp_basicsize = sizeof(Bound),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_dealloc = (destructor)dealloc,
    .tp_traverse = (traverseproc)traverse,
    .tp_call = (ternaryfunc)entry_call,
    .tp_descr_get = entry_get,
    .tp_methods = entry_methods,
};
