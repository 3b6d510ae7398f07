/* Running a Python function on the pool's threads, for calls of NumPy that give up the GIL. */
#include "engine.h"

typedef struct {
    PyObject *function, *type, *error, *traceback; /* the GIL guards these */
} Tasks;

static int call_task(void *context, int worker, ptrdiff_t index)
{
    Tasks *tasks = context;
    PyGILState_STATE state = PyGILState_Ensure();
    PyObject *done = PyObject_CallNoArgs(tasks->function);
    if (!done && (!tasks->type || worker == 0)) { /* which alone can be interrupted */
        Py_XDECREF(tasks->type);
        Py_XDECREF(tasks->error);
        Py_XDECREF(tasks->traceback);
        PyErr_Fetch(&tasks->type, &tasks->error, &tasks->traceback);
    }
    PyErr_Clear();
    Py_XDECREF(done);
    PyGILState_Release(state);
    return 1; /* it has taken all the work that was left */
}

/* (threads, function) calls the function on up to so many threads, and at least on one. */
PyObject *on_threads(PyObject *module, PyObject *args)
{
    Tasks tasks = {NULL};
    int threads;
    if (!PyArg_ParseTuple(args, "iO", &threads, &tasks.function))
        return NULL;
    Py_BEGIN_ALLOW_THREADS
    pool_run(&(Job){call_task, NULL, &tasks, threads}, threads);
    Py_END_ALLOW_THREADS
    if (!tasks.type)
        Py_RETURN_NONE;
    PyErr_Restore(tasks.type, tasks.error, tasks.traceback);
    return NULL;
}

/* (the setting, seconds) gives the number of threads for work that would take one so long. */
PyObject *count_threads(PyObject *module, PyObject *args)
{
    int threads;
    double seconds;
    return PyArg_ParseTuple(args, "id", &threads, &seconds) && (threads = threads_for(threads, seconds))
               ? PyLong_FromLong(threads)
               : NULL;
}
