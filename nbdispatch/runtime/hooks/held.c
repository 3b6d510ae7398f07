/* Deferred ops that wait in local variables, in the statements that lead up to a `return`.
 *
 * A kernel that has all the uses of such a variable computes it on the way, and it is then *spent*: it is
 * never written, unless other code comes to run that could see it. It is kept in a cell, where it can be
 * replaced. */
#include "hooks.h"

/* (the value, a function whose closure has the variable) */
HOOK(hold_hook)
{
    Hook *hook = (Hook *)self;
    Deferred *deferred = (Deferred *)args[0];
    thread.effort.hooks += costs.HOOKS_PER_CALL;
    if (!Py_IS_TYPE(deferred, &DeferredType) || deferred->value || hook->has_lost || IS_WATCHED ||
        deferred->dispatcher->takes_calls || PyThreadState_Get()->c_tracefunc)
        return value_of(args[0]);
    deferred->holder = (Hook *)Py_NewRef(hook);
    deferred->cell = Py_NewRef(ITEM(PyFunction_GET_CLOSURE(args[1]), 0));
    Deferred **link = &thread.held;
    while (*link)
        link = &(*link)->next_held;
    *link = (Deferred *)Py_NewRef(deferred);
    return Py_NewRef(deferred);
}

/* Takes the reference to `value`, which may be NULL. */
static void let_go(Deferred *held, PyObject *value)
{
    Deferred **link = &thread.held;
    while (*link && *link != held)
        link = &(*link)->next_held;
    if (*link) {
        *link = held->next_held;
        remove_pending(held);
        if (PyCell_GET(held->cell) == (PyObject *)held)
            PyCell_Set(held->cell, value);
        Py_CLEAR(held->cell);
        Py_DECREF(held);
    }
    Py_XDECREF(value);
}

/* Gives it its `value`, and its variable too. With a `reason`, its ops run one by one. */
int write_held(Deferred *held, PyObject *reason)
{
    if (held->value)
        return 0;
    if (!held->count) {
        PyErr_SetString(PyExc_RuntimeError, "this array's computation has failed");
        return -1;
    }
    Py_INCREF(held);
    held->holder->has_lost |= held->is_spent;
    PyObject *token = held->is_spent ? PyContextVar_Set(shared.errstate, shared.silence) : NULL;
    held->value = held->is_spent && !token ? NULL
                  : reason                 ? compute_singly(held, reason)
                                           : compute(held, NULL);
    PyObject *error = token && !held->value ? take_error() : NULL;
    if (token)
        PyContextVar_Reset(shared.errstate, token);
    Py_XDECREF(token);
    if (error)
        give_error(error);
    held->shown = with_labels(Py_XNewRef(held->value), held->labels);
    int status = held->shown ? 0 : -1;
    if (!held->shown)
        Py_CLEAR(held->value);
    let_go(held, Py_XNewRef(held->shown));
    Py_DECREF(held);
    return status;
}

/* Before other code runs. */
int write_all_held(void)
{
    while (thread.held)
        if (write_held(thread.held, NULL) < 0)
            return -1;
    return 0;
}

static int uses_in(Deferred *root, const Deferred *held)
{
    Deferred *nodes[MAX_KERNEL_OPS];
    int uses = 0;
    for (int count = gather_nodes(root, nodes); count--;)
        for (int i = 0; i < nodes[count]->count; i++)
            uses += nodes[count]->operands[i] == (PyObject *)held;
    return uses;
}

/* Before `root` is computed: those that come earlier are written, unless its kernel has all their uses and
 * no other op waits to warn in between. */
int write_held_before(Deferred *root, int has_kernel, PyObject *reason)
{
    for (Deferred *held = thread.held; held && held->serial < root->serial;) {
        if (held->is_spent || (has_kernel && !is_ahead() && uses_in(root, held) == held->holder->uses))
            held = held->next_held;
        else if (write_held(held, reason) < 0)
            return -1;
        else
            held = thread.held;
    }
    return 0;
}

/* After its kernel has run. */
void spend_held_before(const Deferred *root)
{
    for (Deferred *held = thread.held; held && held->serial < root->serial; held = held->next_held)
        held->is_spent = 1;
}

/* Passes on a function's result, or its error. A traceback keeps the variables, so those are written. */
PyObject *end_held(PyObject *result)
{
    int is_urgent =
        !result && (!PyErr_ExceptionMatches(PyExc_Exception) || PyErr_ExceptionMatches(PyExc_MemoryError));
    PyObject *error = result ? NULL : take_error();
    while (thread.held) {
        Deferred *held = thread.held;
        int is_seen = Py_REFCNT(held->cell) > 1 && PyCell_GET(held->cell) == (PyObject *)held;
        if (!is_urgent && (!held->is_spent || is_seen) && write_held(held, NULL) < 0) {
            is_urgent = 1;
            Py_XSETREF(error, take_error());
            Py_CLEAR(result);
        }
        if (thread.held == held)
            let_go(held, NULL);
    }
    if (error)
        give_error(error);
    return result;
}
