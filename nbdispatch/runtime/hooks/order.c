/* Keeping warnings in Python's order, and at their lines.
 *
 * In `np.log(large) + np.log(small)` the second op runs while the first still waits, and over several lines
 * the first runs when the frame has moved on. Only their warnings can tell. So those of such work are
 * held here until their turn. */
#include "hooks.h"

static Deferred *oldest_pending(void)
{
    Deferred *oldest = thread.pending;
    while (oldest && oldest->earlier)
        oldest = oldest->earlier;
    return oldest;
}

/* Whether an op that comes before the present work has yet to be computed. */
int is_ahead(void)
{
    return thread.pending && (!thread.computing || oldest_pending()->serial < thread.computing);
}

static int compute_oldest(void)
{
    Deferred *oldest = oldest_pending();
    if (oldest->holder)
        return write_held(oldest, NULL);
    return (oldest->value = compute(oldest, NULL)) ? 0 : -1;
}

int flush_earlier(void)
{
    while (is_ahead())
        if (compute_oldest() < 0)
            return -1;
    return 0;
}

int flush_pending(void)
{
    while (thread.pending)
        if (compute_oldest() < 0)
            return -1;
    return thread.held ? write_all_held() : 0;
}

typedef struct Turn {
    PyObject *held; /* a list of functions that each give a warning, or NULL */
} Turn;

PyObject *hold_warning(PyObject *module, PyObject *give)
{
    Turn *turn = thread.turn;
    if (!turn)
        return PyErr_Format(PyExc_RuntimeError, "no op is running out of its turn");
    if ((!turn->held && !(turn->held = PyList_New(0))) || PyList_Append(turn->held, give) < 0)
        return NULL;
    Py_RETURN_NONE;
}

static int give_warnings(Hook *hook, PyObject *held)
{
    int status = flush_earlier();
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(held); i++) {
        PyObject *done = ask(PyList_GET_ITEM(held, i), NULL, 1, hook->place);
        status = done ? 0 : -1;
        Py_XDECREF(done);
    }
    return status;
}

/* While `variable` has that `setting`, the work's warnings come to `hold_warning`. */
static PyObject *in_order(Hook *hook, Work run, const void *work, PyObject *variable, PyObject *setting)
{
    PyObject *token = PyContextVar_Set(variable, setting);
    if (!token)
        return NULL;
    Turn turn = {NULL}, *outer = thread.turn;
    thread.turn = &turn;
    PyObject *result = run(work), *type, *value, *traceback;
    thread.turn = outer;
    PyErr_Fetch(&type, &value, &traceback);
    PyContextVar_Reset(variable, token);
    Py_DECREF(token);
    if (turn.held && give_warnings(hook, turn.held) < 0)
        Py_CLEAR(result);
    Py_XDECREF(turn.held);
    if (type) /* the op's own error comes first */
        PyErr_Restore(type, value, traceback);
    return result;
}

PyObject *numpy_in_order(Hook *hook, Work run, const void *work)
{
    PyObject *logging = errstate_verdict();
    if (logging && (logging == Py_None || is_reason(logging)))
        return run(work);
    return logging ? in_order(hook, run, work, shared.errstate, logging) : NULL;
}

PyObject *kernel_in_order(Hook *hook, Work run, const void *work)
{
    return is_ahead() ? in_order(hook, run, work, shared.holder, shared.hold_warning) : run(work);
}
