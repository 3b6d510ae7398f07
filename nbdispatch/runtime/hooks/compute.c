/* Computing a tree of deferred ops: as one kernel if its plan has one, or else op by op. */
#include "hooks.h"

#define MAX_LEAVES (MAX_KERNEL_OPS * (MAX_OPERANDS - 1) + 2)
#define MAX_WORDS (1 + MAX_KERNEL_OPS * (2 + MAX_OPERANDS) + MAX_LEAVES * (1 + 2 * MAX_DIMS))
/* A frugal dispatcher plans a site once it has seen this many elements go through it, each visit
 * counting as some more. A site whose shapes keep changing must repay each plan in fewer visits. */
#define ELEMENTS_WORTH_A_PLAN 400000
#define ELEMENTS_PER_VISIT 30000
#define FEW_PLANS 8
#define TIMES_MORE_WHEN_CHANGING 5

/* A tree's leaves, and the key to its plan. */
typedef struct {
    int nleaves, nwords;
    PyObject *leaves[MAX_LEAVES];
    npy_intp words[MAX_WORDS];
} Flat;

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

static int is_same_view(PyObject *a, PyArrayObject *b)
{
    return PyArray_CheckExact(a) && PyArray_DATA((PyArrayObject *)a) == PyArray_DATA(b) &&
           PyArray_TYPE((PyArrayObject *)a) == PyArray_TYPE(b) && PyArray_SAMESHAPE((PyArrayObject *)a, b) &&
           memcmp(PyArray_STRIDES((PyArrayObject *)a), PyArray_STRIDES(b),
                  PyArray_NDIM(b) * sizeof(npy_intp)) == 0;
}

static void add_layout(Flat *flat, PyArrayObject *array)
{
    flat->words[flat->nwords++] = -1 - PyArray_NDIM(array);
    for (int axis = 0; axis < PyArray_NDIM(array); axis++) {
        flat->words[flat->nwords++] = PyArray_DIM(array, axis);
        flat->words[flat->nwords++] = PyArray_STRIDE(array, axis);
    }
}

static int add_leaf(Flat *flat, PyObject *leaf)
{
    if (PyArray_CheckExact(leaf) && PyArray_NDIM((PyArrayObject *)leaf)) {
        for (int i = 0; i < flat->nleaves; i++)
            if (is_same_view(flat->leaves[i], (PyArrayObject *)leaf))
                return i;
        add_layout(flat, (PyArrayObject *)leaf);
    }
    else if (sort_of(leaf) >= ODD_ARRAY) { /* the backend's own kind of array */
        for (int i = 0; i < flat->nleaves; i++)
            if (flat->leaves[i] == leaf)
                return i;
        int ndim = lazy_shape(leaf, &flat->words[flat->nwords]);
        flat->nwords += ndim < 0 ? 0 : ndim;
        flat->words[flat->nwords++] = -1 - MAX_DIMS;
        if (PyArray_Check(leaf))
            for (int axis = 0; axis < ndim; axis++)
                flat->words[flat->nwords++] = PyArray_STRIDE((PyArrayObject *)leaf, axis);
    }
    flat->leaves[flat->nleaves] = leaf;
    return flat->nleaves++;
}

/* With `nodes`, also appends each op as `sites.py` reads it: operands are leaves' numbers, or ~n for node n.
 */
static int flatten(Flat *flat, Deferred *deferred, PyObject *nodes)
{
    npy_intp refs[MAX_OPERANDS];
    int used = (int)PyTuple_GET_SIZE(FIELD(deferred->step, STEP_LIMITS));
    for (int i = 0; i < used; i++) {
        PyObject *operand = deferred->operands[i];
        if (!Py_IS_TYPE(operand, &DeferredType))
            refs[i] = add_leaf(flat, operand);
        else if (flatten(flat, (Deferred *)operand, nodes) < 0)
            return -1;
        else
            refs[i] = nodes ? -PyList_GET_SIZE(nodes) : -1;
    }
    flat->words[flat->nwords++] = (npy_intp)deferred->step;
    flat->words[flat->nwords++] = deferred->reused;
    for (int i = 0; i < used; i++)
        flat->words[flat->nwords++] = refs[i] < 0 ? -1 : refs[i];
    if (!nodes)
        return 0;
    PyObject *node =
        Py_BuildValue("ONiN", deferred->step, PyArray_IntTupleFromIntp(used, refs), deferred->reused,
                      PyArray_IntTupleFromIntp(deferred->ndim, deferred->shape));
    int status = node ? PyList_Append(nodes, node) : -1;
    Py_XDECREF(node);
    return status;
}

static int flatten_site(Flat *flat, Deferred *root, PyObject *target, PyObject *nodes)
{
    flat->nleaves = 0;
    flat->nwords = 1;
    flat->words[0] =
        thread.residency != NULL; /* then even a plan for the CPU must see where its inputs are */
    int status = flatten(flat, root, nodes);
    if (target) {
        add_layout(flat, (PyArrayObject *)target);
        flat->leaves[flat->nleaves++] = target;
    }
    return status;
}

static PyObject *make_plan(Flat *flat, Deferred *root, PyObject *target)
{
    PyObject *nodes = PyList_New(0), *leaves = as_tuple(flat->leaves, flat->nleaves), *plan = NULL;
    if (nodes && leaves && flatten_site(flat, root, target, nodes) == 0)
        plan = ask((PyObject *)root->dispatcher, names.plan, 3, nodes, leaves, target);
    Py_XDECREF(nodes);
    Py_XDECREF(leaves);
    return plan;
}

/* A plan, or the number of elements seen while there is none. */
static PyObject *find_plan(Flat *flat, Deferred *root, PyObject *target)
{
    Memo *plans = &root->hook->plans;
    flatten_site(flat, root, target, NULL);
    PyObject *plan = memo_get(plans, flat->words, flat->nwords * sizeof(npy_intp));
    if (plan && PyTuple_Check(plan))
        return plan;
    double seen = (plan ? PyFloat_AS_DOUBLE(plan) : 0) + (double)root->size * root->ops + ELEMENTS_PER_VISIT;
    int times = root->hook->plans_made < FEW_PLANS ? 1 : TIMES_MORE_WHEN_CHANGING;
    int waits = root->dispatcher->frugal && seen < times * ELEMENTS_WORTH_A_PLAN && !thread.residency;
    root->hook->plans_made += !waits && root->dispatcher->frugal && times == 1;
    Py_XSETREF(plan, waits ? PyFloat_FromDouble(seen) : make_plan(flat, root, target));
    if (plan && memo_put(plans, flat->words, flat->nwords * sizeof(npy_intp), plan) < 0)
        Py_CLEAR(plan);
    return plan;
}

static int count_shares(PyObject *shares, double seconds)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(shares); i++) {
        PyObject *share = FIELD(shares, i);
        if (count((Tally *)FIELD(share, 0), PyLong_AsLongLong(FIELD(share, 1)),
                  seconds * PyFloat_AS_DOUBLE(FIELD(share, 2))) < 0)
            return -1;
    }
    return 0;
}

static int gather_records(Deferred *deferred, PyObject *records)
{
    for (int i = 0; i < deferred->count; i++)
        if (Py_IS_TYPE(deferred->operands[i], &DeferredType) &&
            gather_records((Deferred *)deferred->operands[i], records) < 0)
            return -1;
    return deferred->record ? PyList_Append(records, deferred->record) : 0;
}

static int account(Deferred *root, PyObject *plan, double seconds)
{
    if (count_shares(FIELD(plan, PLAN_SHARES), seconds) < 0)
        return -1;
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

/* The kernel's result. Otherwise `reason` is set, to a new reference, unless there was an error.
 * Not inlined, so that the recursion of `compute` does not pile up flat trees. */
static Py_NO_INLINE PyObject *launch(Deferred *root, PyObject *target, PyObject **reason, int *root_only)
{
    Flat flat;
    PyObject *plan = find_plan(&flat, root, target), *result = NULL;
    if (!plan)
        return NULL;
    if (!PyTuple_Check(plan))
        *reason = Py_NewRef(shared.NOT_WORTH_PLANNING);
    else if (FIELD(plan, PLAN_LAUNCH) == Py_None) {
        *reason = Py_NewRef(FIELD(plan, PLAN_REASON));
        *root_only = FLAG(plan, PLAN_ROOT_ONLY);
    }
    else {
        double start = now();
        result = without_our_frames(
            PyObject_Vectorcall(FIELD(plan, PLAN_LAUNCH), flat.leaves, flat.nleaves, NULL));
        if (result && account(root, plan, now() - start) < 0)
            Py_CLEAR(result);
        if (result) {
            thread.effort.gains += !root->dispatcher->frugal || thread.residency;
            thread.effort.saved += PyFloat_AS_DOUBLE(FIELD(plan, PLAN_SAVING));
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
    int in_place = target && NUMBER(deferred->form, FORM_OPERATOR) >= 0;
    Call call = {deferred->form,   NULL,     deferred->operands, deferred->count, NULL, target,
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
    PyObject *result = launch(deferred, target, &reason, &root_only);
    if (reason) {
        result = op_by_op(deferred, target, reason, root_only);
        Py_DECREF(reason);
    }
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

int flush_pending(void)
{
    while (thread.pending) {
        Deferred *oldest = thread.pending;
        while (oldest->earlier)
            oldest = oldest->earlier;
        if (!(oldest->value = compute(oldest, NULL)))
            return -1;
    }
    return 0;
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
    Py_DECREF(deferred->step);
    Py_DECREF(deferred->form);
    Py_DECREF(deferred->dispatcher);
    Py_DECREF(deferred->hook);
    PyObject_Free(deferred);
}

static PyObject *get_dtype(Deferred *deferred, void *unused)
{
    return Py_NewRef(FIELD(deferred->step, STEP_DTYPE));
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
