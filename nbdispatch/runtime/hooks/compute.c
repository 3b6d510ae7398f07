/* Computing a tree of deferred ops: as one kernel if its plan has one, or else op by op. */
#include "hooks.h"

void add_pending(Deferred *deferred)
{
    deferred->earlier = thread.pending;
    deferred->is_pending = 1;
    thread.pending = deferred;
}

void remove_pending(Deferred *deferred)
{
    if (!deferred->is_pending)
        return;
    Deferred **link = &thread.pending;
    while (*link && *link != deferred)
        link = &(*link)->earlier;
    if (*link)
        *link = deferred->earlier;
    deferred->is_pending = 0;
}

static long long bytes_now(const Share *share, const Deferred *root, const Flat *flat, PyObject *result)
{
    long long bytes = root->size * share->item_bytes;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(share->smaller); i++) {
        Py_ssize_t number = small_number(ITEM(share->smaller, i));
        PyObject *array = number < 0 ? result : flat->leaves[number];
        bytes += PyArray_Check(array)
                     ? size_of((PyArrayObject *)array) * PyArray_ITEMSIZE((PyArrayObject *)array)
                     : PyDataType_ELSIZE(root->typed->dtype);
    }
    return bytes;
}

static int gather_records(Deferred *deferred, PyObject *records)
{
    for (int i = 0; i < deferred->count; i++)
        if (Py_IS_TYPE(deferred->operands[i], &DeferredType) &&
            gather_records((Deferred *)deferred->operands[i], records) < 0)
            return -1;
    return deferred->record ? PyList_Append(records, deferred->record) : 0;
}

static int account(Deferred *root, const Flat *flat, Plan *plan, PyObject *result, double seconds)
{
    thread.effort.gains += !root->dispatcher->adaptive || thread.residency;
    thread.effort.saved += saving_of(root);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(plan->shares); i++) {
        Share *share = (Share *)ITEM(plan->shares, i);
        long long bytes = plan->shape_generic ? bytes_now(share, root, flat, result) : share->nbytes;
        if (count(share->counter, bytes, seconds * share->time) < 0)
            return -1;
    }
    if (!root->record)
        return 0;
    PyObject *records = PyList_New(0);
    int status =
        records && gather_records(root, records) == 0 ? record_ran(records, (PyObject *)plan, seconds) : -1;
    Py_XDECREF(records);
    return status;
}

/* After a launch has refused: the plan of the policy's next backend. */
static PyObject *fall_back(Plan *plan)
{
    PyObject *type, *refusal, *traceback;
    PyErr_Fetch(&type, &refusal, &traceback);
    PyObject *next = ask(plan->fallback, NULL, 1, refusal);
    Py_DECREF(type);
    Py_DECREF(refusal);
    Py_XDECREF(traceback);
    return next;
}

typedef struct {
    PyObject *function;
    const Flat *flat;
} Launch;

static PyObject *call_launch(const void *work)
{
    const Launch *launch = work;
    return without_our_frames(
        PyObject_Vectorcall(launch->function, launch->flat->leaves, launch->flat->nleaves, NULL));
}

/* The kernel's result. Otherwise `reason` is set, to a new reference, unless there was an error.
 * Not inlined, so that the recursion of `compute` does not pile up flat trees. */
static Py_NO_INLINE PyObject *launch(Deferred *root, PyObject *target, PyObject **reason, int *splits)
{
    Flat flat;
    PyObject *found = find_plan(&flat, root, target), *result = NULL;
    while (found && !is_reason(found)) {
        Plan *plan = (Plan *)found;
        if (plan->launch == Py_None) {
            *splits = plan->splits;
            Py_SETREF(found, Py_NewRef(plan->reason));
            break;
        }
        double start = now();
        Launch work = {plan->launch, &flat};
        result = kernel_in_order(root->hook, call_launch, &work);
        if (result && account(root, &flat, plan, result, now() - start) < 0)
            Py_CLEAR(result);
        Py_SETREF(found, !result && PyErr_ExceptionMatches(shared.Refusal) ? fall_back(plan) : NULL);
    }
    *reason = found;
    return result;
}

/* Without a `reason` each operand is a site of its own. With one, each of its ops runs by itself. */
static int compute_operands(Deferred *deferred, PyObject *reason);

static PyObject *op_by_op(Deferred *deferred, PyObject *target, PyObject *reason)
{
    if (compute_operands(deferred, reason) < 0)
        return NULL;
    int in_place = target && deferred->spelling->operator >= 0;
    Call call = {deferred->spelling, NULL,     deferred->operands, deferred->count, NULL, target,
                 deferred->reused,   in_place, deferred->record};
    return run_call(deferred->hook, deferred->dispatcher, &call, reason);
}

static int compute_operands(Deferred *deferred, PyObject *reason)
{
    for (int i = 0; i < deferred->count; i++) {
        Deferred *operand = (Deferred *)deferred->operands[i];
        if (!Py_IS_TYPE(operand, &DeferredType))
            continue;
        Py_SETREF(deferred->operands[i], operand->holder ? bare_value_of((PyObject *)operand)
                                         : reason        ? op_by_op(operand, NULL, reason)
                                                         : compute(operand, NULL));
        if (!deferred->operands[i])
            return -1;
    }
    deferred->ops = 1;
    deferred->awkward_ops = deferred->typed->reduces;
    deferred->seconds = deferred->typed->seconds;
    return 0;
}

static void release_operands(Deferred *deferred)
{
    while (deferred->count > 0) {
        deferred->count--;
        Py_CLEAR(deferred->operands[deferred->count]);
    }
}

PyObject *compute(Deferred *deferred, PyObject *target)
{
    PyObject *reason = NULL;
    int splits = 0;
    remove_pending(deferred);
    if (target && flush_pending() < 0) /* they may have yet to read what this overwrites */
        return NULL;
    long long outer = thread.computing;
    thread.computing = deferred->serial;
    PyObject *result = thread.held && write_held_before(deferred, 1, NULL) < 0
                           ? NULL
                           : launch(deferred, target, &reason, &splits);
    if (thread.held && result)
        spend_held_before(deferred);
    else if (thread.held && reason && write_held_before(deferred, 0, splits ? NULL : reason) < 0) {
        Py_CLEAR(reason);
        splits = 0;
    }
    if (splits) {
        Py_CLEAR(reason);
        result = compute_operands(deferred, NULL) < 0 ? NULL : launch(deferred, target, &reason, &splits);
    }
    if (reason) {
        result = op_by_op(deferred, target, reason);
        Py_DECREF(reason);
    }
    thread.computing = outer;
    release_operands(deferred);
    return leave_device(deferred->hook, result);
}

PyObject *compute_singly(Deferred *deferred, PyObject *reason)
{
    long long outer = thread.computing;
    remove_pending(deferred);
    thread.computing = deferred->serial;
    PyObject *result = op_by_op(deferred, NULL, reason);
    thread.computing = outer;
    release_operands(deferred);
    return result;
}

/* A new reference to an array in place of a Deferred, which gives up its own unless a variable has it. */
PyObject *bare_value_of(PyObject *object)
{
    if (!Py_IS_TYPE(object, &DeferredType))
        return Py_NewRef(object);
    Deferred *deferred = (Deferred *)object;
    if (deferred->holder)
        return write_held(deferred, NULL) < 0 ? NULL : Py_NewRef(deferred->value);
    PyObject *value = deferred->value;
    deferred->value = NULL;
    if (!value && deferred->count == 0)
        return PyErr_Format(PyExc_RuntimeError, "this array's computation has failed");
    return record_end(Py_XNewRef(deferred->record), value ? value : compute(deferred, NULL));
}

PyObject *value_of(PyObject *object)
{
    Deferred *deferred = Py_IS_TYPE(object, &DeferredType) ? (Deferred *)object : NULL;
    if (deferred && deferred->holder)
        return write_held(deferred, NULL) < 0 ? NULL : Py_NewRef(deferred->shown);
    return with_labels(bare_value_of(object), deferred ? deferred->labels : NULL);
}

static void deferred_dealloc(Deferred *deferred)
{
    /* A later part of the expression has raised. Plain NumPy had run this part, and perhaps warned. */
    if (deferred->is_pending && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_Exception) &&
        !PyErr_ExceptionMatches(PyExc_MemoryError)) {
        PyObject *type, *value, *traceback;
        PyErr_Fetch(&type, &value, &traceback);
        Py_XDECREF(compute(deferred, NULL));
        PyErr_Restore(type, value, traceback);
    }
    remove_pending(deferred);
    release_operands(deferred);
    Py_XDECREF(deferred->value);
    Py_XDECREF(deferred->shown);
    Py_XDECREF(deferred->holder);
    Py_XDECREF(deferred->labels);
    Py_XDECREF(deferred->record);
    Py_DECREF(deferred->typed);
    Py_DECREF(deferred->spelling);
    Py_DECREF(deferred->dispatcher);
    Py_DECREF(deferred->hook);
    PyObject_Free(deferred);
}

static PyObject *get_dtype(Deferred *deferred, void *unused)
{
    return Py_NewRef((PyObject *)deferred->typed->dtype);
}

static PyObject *get_shape(Deferred *deferred, void *unused)
{
    return PyArray_IntTupleFromIntp(deferred->ndim, deferred->shape);
}

static PyGetSetDef deferred_properties[] = {
    {"dtype", (getter)get_dtype}, {"shape", (getter)get_shape}, {NULL}};
static PyMemberDef deferred_members[] = {
    {"ndim", T_INT, offsetof(Deferred, ndim), READONLY},
    {"size", T_PYSSIZET, offsetof(Deferred, size), READONLY},
    {"labels", T_OBJECT, offsetof(Deferred, labels), READONLY},
    {"record", T_OBJECT, offsetof(Deferred, record), READONLY},
    {NULL},
};

PyTypeObject DeferredType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Deferred",
    .tp_basicsize = sizeof(Deferred),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)deferred_dealloc,
    .tp_getset = deferred_properties,
    .tp_members = deferred_members,
};
