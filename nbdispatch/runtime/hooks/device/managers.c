/* A context manager in guarded code. The residency sees it before it is entered and before it is left. */
#include "../hooks.h"

typedef struct {
    PyObject_HEAD
    Hook *hook;
    PyObject *manager, *enter, *exit;
} Manager;

static PyObject *switch_context(Manager *self, PyObject *method, PyObject *shown, PyObject *const *args,
                                Py_ssize_t nargs)
{
    Hook *hook = self->hook;
    int has_raised = nargs && args[0] != Py_None; /* a traceback leads to every variable */
    PyObject *error = NULL;
    if ((has_raised ? barrier(hook) : tell_residency(hook, names.before_manager, self->manager, NULL)) < 0 ||
        tell_recorder(hook, names.barrier, shown, hook->read_later, NULL) < 0)
        error = take_error();
    /* Once entered, it is left whatever happens. */
    PyObject *result = error && !nargs ? NULL : PyObject_Vectorcall(method, args, nargs, NULL);
    if (error) {
        Py_CLEAR(result);
        give_error(error);
    }
    if (result && tell_residency(hook, names.after_manager, NULL, NULL) < 0)
        Py_CLEAR(result);
    return result;
}

static PyObject *enter(Manager *self, PyObject *unused)
{
    return switch_context(self, self->enter, self->manager, NULL, 0);
}

static PyObject *leave(Manager *self, PyObject *const *args, Py_ssize_t nargs)
{
    return switch_context(self, self->exit, Py_None, args, nargs);
}

static int traverse(Manager *self, visitproc visit, void *arg)
{
    Py_VISIT(self->manager);
    Py_VISIT(self->enter);
    Py_VISIT(self->exit);
    return 0;
}

static void dealloc(Manager *self)
{
    PyObject_GC_UnTrack(self);
    record_dealloc((PyObject *)self);
}

#define M(name) MEMBER(Manager, name)
PyTypeObject ManagerType = {
    TYPE(Manager, M(hook), M(manager), M(enter), M(exit)),
    .tp_flags = Py_TPFLAGS_HAVE_GC,
    .tp_traverse = (traverseproc)traverse,
    .tp_dealloc = (destructor)dealloc,
    .tp_methods = (PyMethodDef[]){{"__enter__", (PyCFunction)enter, METH_NOARGS},
                                  {"__exit__", (PyCFunction)leave, METH_FASTCALL},
                                  {NULL}},
};

static PyObject *bound(PyObject *manager, PyObject *found)
{
    descrgetfunc get = Py_TYPE(found)->tp_descr_get;
    return get ? get(found, manager, (PyObject *)Py_TYPE(manager)) : Py_NewRef(found);
}

HOOK(manager_hook)
{
    PyObject *manager = args[0], *enter = _PyType_Lookup(Py_TYPE(manager), names.__enter__),
             *exit = _PyType_Lookup(Py_TYPE(manager), names.__exit__);
    int is_plain = enter && exit && PyFunction_Check(enter) && PyFunction_Check(exit);
    if (!enter || !exit || (!is_plain && barrier((Hook *)self) < 0))
        return PyErr_Occurred() ? NULL : Py_NewRef(manager); /* for Python's own error */
    Manager *guarded = (Manager *)PyType_GenericAlloc(&ManagerType, 0);
    if (!guarded)
        return NULL;
    guarded->hook = (Hook *)Py_NewRef(self);
    guarded->manager = Py_NewRef(manager);
    Py_INCREF(exit);
    if (!(guarded->enter = bound(manager, enter)) || !(guarded->exit = bound(manager, exit)))
        Py_CLEAR(guarded);
    Py_DECREF(exit);
    return (PyObject *)guarded;
}
