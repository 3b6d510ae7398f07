/* Keeping warnings in Python's order.
 *
 * In `np.log(large) + np.log(small)` the second op runs while the first still waits. Only their warnings can
 * tell. So work that runs ahead is tried with warnings turned into errors, and if it meets one, it is done
 * again in its turn. */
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
    return 0;
}

/* Runs work that changes no array. */
PyObject *in_order(PyObject *(*pure)(const void *), const void *work)
{
    PyObject *raising = is_ahead() ? errstate_verdict() : Py_None;
    if (raising && (raising == Py_None || PyUnicode_Check(raising)))
        return pure(work);
    PyObject *token = raising ? PyContextVar_Set(shared.errstate, raising) : NULL;
    if (!token)
        return NULL;
    PyObject *result = pure(work), *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyContextVar_Reset(shared.errstate, token);
    Py_DECREF(token);
    PyErr_Restore(type, value, traceback);
    if (result || !PyErr_ExceptionMatches(PyExc_FloatingPointError))
        return result;
    PyErr_Clear();
    return flush_earlier() < 0 ? NULL : pure(work);
}
