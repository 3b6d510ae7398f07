/* Ops on the objects of pandas and xarray. Python takes their labels off, the op goes the usual way on bare
 * arrays, and its result gets labels only when other code is to see it. */
#include "hooks.h"

int is_labelled(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type == &DeferredType)
        return ((Deferred *)object)->labels != NULL;
    if (!(type->tp_flags & Py_TPFLAGS_HEAPTYPE) ||
        (strncmp(type->tp_name, "Data", 4) != 0 && strcmp(type->tp_name, "Series") != 0))
        return 0;
    PyObject *support = PyObject_CallOneArg(shared.support_for, (PyObject *)type);
    if (!support)
        PyErr_Clear();
    Py_XDECREF(support); /* a module, or None */
    return support && support != Py_None;
}

/* Whether `owner[key]` or `owner.key` only picks a column or a variable, so that deferred ops may wait. */
int only_picks(PyObject *owner, PyObject *key, int is_attribute)
{
    if ((!thread.pending && !thread.held) || IS_WATCHED || !PyUnicode_CheckExact(key) || !is_labelled(owner))
        return 0;
    return !is_attribute || !_PyType_Lookup(Py_TYPE(owner), key) ||
           (key == names.values && strcmp(Py_TYPE(owner)->tp_name, "Series") == 0);
}

/* Takes the reference to `values`. */
PyObject *with_labels(PyObject *values, PyObject *labels)
{
    if (values && labels)
        Py_SETREF(values, ask(labels, names.wrap, 1, values));
    return values;
}

/* Libraries read their data on the host, so their work stays there. Gives a token for `leave_host`. */
static PyObject *enter_host(Hook *hook, Dispatcher **host)
{
    Dispatcher *current = barrier(hook) < 0 ? NULL : current_dispatcher();
    *host = current ? (Dispatcher *)PyObject_GetAttr((PyObject *)current, names.on_host) : NULL;
    PyObject *token = !*host             ? NULL
                      : *host == current ? Py_NewRef(Py_None)
                                         : PyContextVar_Set(shared.scope, (PyObject *)*host);
    Py_XDECREF(current);
    if (!token)
        Py_CLEAR(*host);
    return token;
}

static void leave_host(PyObject *token, Dispatcher *host)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (token != Py_None)
        PyContextVar_Reset(shared.scope, token);
    PyErr_Restore(type, value, traceback);
    Py_DECREF(token);
    Py_DECREF(host);
}

/* Puts values in place of deferred ops, and says whether there were any. */
static int force_operands(PyObject *operands)
{
    int were_any = 0;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(operands); i++) {
        if (!Py_IS_TYPE(ITEM(operands, i), &DeferredType))
            continue;
        PyObject *value = value_of(ITEM(operands, i));
        if (!value)
            return -1;
        Py_SETREF(ITEM(operands, i), value);
        were_any = 1;
    }
    return were_any;
}

static PyObject *apply_bare(Hook *hook, Unwrapped *bare)
{
    PyObject *labels = bare->labels == Py_None ? NULL : bare->labels;
    PyObject *result = apply_unlabelled(hook, bare->spelling, &ITEM(bare->operands, 0),
                                        (int)PyTuple_GET_SIZE(bare->operands), NULL, 0);
    thread.effort.gains++;
    if (!result || !Py_IS_TYPE(result, &DeferredType))
        return with_labels(result, labels);
    ((Deferred *)result)->labels = Py_XNewRef(labels);
    return result;
}

/* An op that has an ndarray among its operands is counted on its way. */
static PyObject *leave_to_library(Hook *hook, Dispatcher *host, OpSpelling *spelling, PyObject *operands,
                                  PyObject *reason)
{
    int has_array = 0, nargs = (int)PyTuple_GET_SIZE(operands);
    for (int i = 0; i < nargs; i++)
        has_array |= PyArray_Check(ITEM(operands, i));
    Counter *counter = has_array ? NULL : find_counter(hook, host, spelling, reason);
    if ((!has_array && !counter) || flush_pending() < 0) {
        Py_XDECREF(counter);
        return NULL;
    }
    double started = now();
    PyObject *result = apply_unlabelled(hook, spelling, &ITEM(operands, 0), nargs, NULL, 0);
    double seconds = now() - started;
    hook->is_brief = host->adaptive && reason == reasons.SMALL && seconds < costs.BRIEF_LABELLED_OP;
    if (result && counter && count(counter, 0, seconds) < 0)
        Py_CLEAR(result);
    Py_XDECREF(counter);
    return result;
}

/* An update or a store is the library's. pandas counts the references to what it updates. */
static PyObject *apply_in_place(Hook *hook, OpSpelling *spelling, PyObject *const *args, int count,
                                PyObject *target, int in_place)
{
    PyObject *values[MAX_OPERANDS] = {NULL}, *operands[MAX_OPERANDS], *result = NULL;
    int failed = 0;
    for (int i = 0; !failed && i < count; i++) {
        int waits = Py_IS_TYPE(args[i], &DeferredType) && is_labelled(args[i]);
        failed = !(operands[i] = waits ? values[i] = value_of(args[i]) : args[i]);
    }
    if (!failed)
        result = apply_unlabelled(hook, spelling, operands, count, target, in_place);
    for (int i = 0; i < count; i++)
        Py_XDECREF(values[i]);
    return result;
}

PyObject *apply_labelled(Hook *hook, OpSpelling *spelling, PyObject *const *args, int count, PyObject *target,
                         int in_place)
{
    if (target || in_place || recorder())
        return apply_in_place(hook, spelling, args, count, target, in_place);
    Dispatcher *host;
    PyObject *token = enter_host(hook, &host), *result = NULL;
    if (!token)
        return NULL;
    PyObject *operands = as_tuple(args, count), *answer = NULL;
    for (int again = operands != NULL; again > 0;) {
        int is_asked = !hook->is_brief || !host->adaptive || thread.pending;
        thread.effort.hooks += is_asked ? costs.HOOKS_PER_LABELLED_OP : costs.HOOKS_PER_BRIEF_OP;
        Py_XSETREF(answer, is_asked ? ask(shared.unwrap, NULL, 3, host, spelling, operands)
                                    : Py_NewRef(reasons.SMALL));
        if ((again = answer && is_reason(answer) ? force_operands(operands) : 0) < 0)
            Py_CLEAR(answer);
    }
    if (answer && !is_reason(answer))
        result = apply_bare(hook, (Unwrapped *)answer);
    Py_INCREF(host);
    leave_host(token, host);
    if (answer && is_reason(answer))
        result = leave_to_library(hook, host, spelling, operands, answer);
    Py_DECREF(host);
    Py_XDECREF(answer);
    Py_XDECREF(operands);
    return result;
}

/* A method of a labelled object. NULL with no error if it is the library's to run. */
PyObject *call_labelled(Hook *hook, PyObject *method, PyObject *const *args, Py_ssize_t nargs,
                        PyObject *kwnames)
{
    Py_ssize_t total = nargs + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0);
    PyObject *all[8];
    Dispatcher *host;
    PyObject *token = total > 5 || recorder() || flush_pending() < 0 ? NULL : enter_host(hook, &host);
    if (!token)
        return NULL;
    all[0] = (PyObject *)host, all[1] = hook->place, all[2] = method;
    memcpy(all + 3, args, total * sizeof *all);
    PyObject *outcome = without_our_frames(PyObject_Vectorcall(shared.call_method, all, nargs + 3, kwnames));
    leave_host(token, host);
    thread.effort.hooks += costs.HOOKS_PER_LABELLED_OP;
    thread.effort.gains += outcome && outcome != Py_None;
    if (outcome)
        Py_SETREF(outcome, outcome == Py_None ? NULL : Py_NewRef(((Outcome *)outcome)->result));
    return outcome;
}
