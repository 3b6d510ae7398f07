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

static long long bytes_now(PyObject *share, const Deferred *root, const Flat *flat, PyObject *result)
{
    long long bytes = root->size * NUMBER(share, SHARE_ITEM_BYTES);
    PyObject *smaller = FIELD(share, SHARE_SMALLER);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(smaller); i++) {
        PyObject *array = NUMBER(smaller, i) < 0 ? result : flat->leaves[NUMBER(smaller, i)];
        bytes += PyArray_Check(array)
                     ? size_of((PyArrayObject *)array) * PyArray_ITEMSIZE((PyArrayObject *)array)
                     : PyDataType_ELSIZE((PyArray_Descr *)FIELD(root->typed, TYPED_DTYPE));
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

static int account(Deferred *root, const Flat *flat, PyObject *plan, PyObject *result, double seconds)
{
    PyObject *shares = FIELD(plan, PLAN_SHARES);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(shares); i++) {
        PyObject *share = FIELD(shares, i);
        long long bytes = FLAG(plan, PLAN_STRETCHES) ? bytes_now(share, root, flat, result)
                                                     : PyLong_AsLongLong(FIELD(share, SHARE_BYTES));
        if (count((Counter *)FIELD(share, SHARE_COUNTER), bytes,
                  seconds * PyFloat_AS_DOUBLE(FIELD(share, SHARE_TIME))) < 0)
            return -1;
    }
    if (!root->record)
        return 0;
    PyObject *records = PyList_New(0);
    int status = records && gather_records(root, records) == 0 ? record_ran(records, plan, seconds) : -1;
    Py_XDECREF(records);
    return status;
}

static PyObject *take_refusal(void)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyObject *reason = PyObject_Str(value);
    Py_DECREF(type);
    Py_DECREF(value);
    Py_XDECREF(traceback);
    if (reason)
        PyUnicode_InternInPlace(&reason);
    return reason;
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
static Py_NO_INLINE PyObject *launch(Deferred *root, PyObject *target, PyObject **reason, int *root_only)
{
    Flat flat;
    PyObject *plan = find_plan(&flat, root, target), *result = NULL;
    if (!plan)
        return NULL;
    if (!PyTuple_Check(plan))
        *reason = Py_NewRef(plan);
    else if (FIELD(plan, PLAN_LAUNCH) == Py_None) {
        *reason = Py_NewRef(FIELD(plan, PLAN_REASON));
        *root_only = FLAG(plan, PLAN_ROOT_ONLY);
    }
    else {
        double start = now();
        Launch work = {FIELD(plan, PLAN_LAUNCH), &flat};
        result = kernel_in_order(root->hook, call_launch, &work);
        if (result && account(root, &flat, plan, result, now() - start) < 0)
            Py_CLEAR(result);
        if (result) {
            thread.effort.gains += !root->dispatcher->adaptive || thread.residency;
            thread.effort.saved += saving_of(root);
        }
        else if (PyErr_ExceptionMatches(shared.Refusal))
            *reason = take_refusal();
    }
    Py_DECREF(plan);
    return result;
}

static PyObject *op_by_op(Deferred *deferred, PyObject *target, PyObject *reason, int root_only)
{
    for (int i = 0; i < deferred->count; i++) {
        Deferred *operand = (Deferred *)deferred->operands[i];
        if (!Py_IS_TYPE(operand, &DeferredType))
            continue;
        Py_SETREF(deferred->operands[i],
                  root_only ? compute(operand, NULL) : op_by_op(operand, NULL, reason, 0));
        if (!deferred->operands[i])
            return NULL;
    }
    int in_place = target && NUMBER(deferred->spelling, FORM_OPERATOR) >= 0;
    Call call = {deferred->spelling,   NULL,     deferred->operands, deferred->count, NULL, target,
                 deferred->reused, in_place, deferred->record};
    return run_on_numpy(deferred->hook, deferred->dispatcher, &call, reason);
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
    int root_only = 0;
    remove_pending(deferred);
    if (target && flush_pending() < 0) /* they may have yet to read what this overwrites */
        return NULL;
    long long outer = thread.computing;
    thread.computing = deferred->serial;
    PyObject *result = launch(deferred, target, &reason, &root_only);
    if (reason) {
        result = op_by_op(deferred, target, reason, root_only);
        Py_DECREF(reason);
    }
    thread.computing = outer;
    release_operands(deferred);
    return leave_device(deferred->hook, result);
}

/* A new reference to an array in place of a Deferred, which has one consumer and so gives up its own. */
PyObject *value_of(PyObject *object)
{
    if (!Py_IS_TYPE(object, &DeferredType))
        return Py_NewRef(object);
    Deferred *deferred = (Deferred *)object;
    PyObject *value = deferred->value;
    deferred->value = NULL;
    if (!value && deferred->count == 0)
        return PyErr_Format(PyExc_RuntimeError, "this array's computation has failed");
    return record_end(Py_XNewRef(deferred->record), value ? value : compute(deferred, NULL));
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
    Py_XDECREF(deferred->record);
    Py_DECREF(deferred->typed);
    Py_DECREF(deferred->spelling);
    Py_DECREF(deferred->dispatcher);
    Py_DECREF(deferred->hook);
    PyObject_Free(deferred);
}

static PyObject *get_dtype(Deferred *deferred, void *unused)
{
    return Py_NewRef(FIELD(deferred->typed, TYPED_DTYPE));
}

static PyObject *get_shape(Deferred *deferred, void *unused)
{
    return PyArray_IntTupleFromIntp(deferred->ndim, deferred->shape);
}

static PyGetSetDef deferred_properties[] = {
    {"dtype", (getter)get_dtype}, {"shape", (getter)get_shape}, {NULL}};
static PyMemberDef deferred_members[] = {
    {"ndim", T_INT, offsetof(Deferred, ndim), READONLY},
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
