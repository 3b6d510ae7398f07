/* Telling the recorder, if this thread or task has one, what rewritten code does. */
#include "hooks.h"

int recordings;

PyObject *count_recordings(PyObject *module, PyObject *change)
{
    recordings += (int)PyLong_AsLong(change);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* Borrowed from the context. */
PyObject *recorder(void)
{
    PyObject *found = NULL;
    if (recordings && PyContextVar_Get(shared.recording, Py_None, &found) == 0)
        Py_DECREF(found);
    return found == Py_None ? NULL : found;
}

int tell_recorder(Hook *hook, PyObject *method, PyObject *first, PyObject *second, PyObject *third)
{
    PyObject *to = recorder();
    PyObject *done =
        to ? ask(to, method, 1 + !!first + !!second + !!third, hook->place, first, second, third) : NULL;
    Py_XDECREF(done);
    return to && !done ? -1 : 0;
}

/* What the residency must know about a value, the recorder must too. */
int watch(Hook *hook, PyObject *method, PyObject *first, PyObject *second)
{
    return tell_residency(hook, method, first, second) < 0 ? -1
                                                           : tell_recorder(hook, method, first, second, NULL);
}

/* Before an op runs or is deferred. Sets the call's `record`, which `record_end` releases. */
int record_begin(Hook *hook, Call *call)
{
    PyObject *to = recorder();
    call->record = NULL;
    if (!to)
        return 0;
    PyObject *args =
        as_tuple(call->args, call->nargs + (call->kwnames ? PyTuple_GET_SIZE(call->kwnames) : 0));
    PyObject *written = call->target ? call->target : call->in_place ? call->args[0] : NULL;
    call->record = args ? ask(to, names.begin, 7, hook->place, call->spelling, args, call->kwnames, written,
                              call->reused == 1 ? Py_True : Py_False, hook->guarded ? Py_True : Py_False)
                        : NULL;
    Py_XDECREF(args);
    if (!call->record)
        return -1;
    if (call->record == Py_None)
        Py_CLEAR(call->record);
    return 0;
}

/* `records` is one record, or a list of those that ran as one kernel. `where` is a backend's name or a plan.
 */
int record_ran(PyObject *records, PyObject *where, double seconds)
{
    PyObject *to = records ? recorder() : NULL;
    if (!to)
        return 0;
    PyObject *time = PyFloat_FromDouble(seconds),
             *done = time ? ask(to, names.ran, 3, records, where, time) : NULL;
    Py_XDECREF(time);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

/* Passes the result on. */
PyObject *record_end(PyObject *record, PyObject *result)
{
    PyObject *to = record && result ? recorder() : NULL;
    PyObject *done = to ? ask(to, names.end, 2, record, result) : NULL;
    if (to && !done)
        Py_CLEAR(result);
    Py_XDECREF(done);
    Py_XDECREF(record);
    return result;
}
