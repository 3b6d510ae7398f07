/* Finding the plan for a tree of deferred ops, and judging when to make one. */
#include "hooks.h"

/* What NumPy spends on an op before it touches an element, without its iterator and with it. */
#define CALL_SECONDS 0.6e-6
#define ITERATOR_SECONDS 1.5e-6
#define LAUNCH_SECONDS 0.4e-6
#define WORTH_A_THREAD 40e-6
/* Under a adaptive dispatcher, a site that has had several plans must repay each. */
#define FEW_PLANS 8
#define TIMES_MORE_WHEN_CHANGING 10
/* A plan that stretches serves all work under this, or else work within a factor of 4. */
#define LITTLE_WORK 25e-6

/* The seconds that a kernel is expected to save. */
double saving_of(const Deferred *root)
{
    double work = (double)root->size * root->seconds;
    int gains_by_element = root->ops > 1 || root->awkward_ops || work >= WORTH_A_THREAD;
    return root->ops * CALL_SECONDS - LAUNCH_SECONDS + root->awkward_ops * ITERATOR_SECONDS +
           gains_by_element * work / 2;
}

static int is_same_view(PyObject *a, PyArrayObject *b)
{
    return PyArray_CheckExact(a) && PyArray_DATA((PyArrayObject *)a) == PyArray_DATA(b) &&
           PyArray_TYPE((PyArrayObject *)a) == PyArray_TYPE(b) && PyArray_SAMESHAPE((PyArrayObject *)a, b) &&
           memcmp(PyArray_STRIDES((PyArrayObject *)a), PyArray_STRIDES(b),
                  PyArray_NDIM(b) * sizeof(npy_intp)) == 0;
}

static int add_leaf(Flat *flat, PyObject *leaf)
{
    int is_array = PyArray_CheckExact(leaf) && PyArray_NDIM((PyArrayObject *)leaf);
    int is_chunked = !is_array && kind_of(leaf) >= ODD_ARRAY;
    for (int i = 0; (is_array || is_chunked) && i < flat->nleaves; i++)
        if (is_array ? is_same_view(flat->leaves[i], (PyArrayObject *)leaf) : flat->leaves[i] == leaf)
            return i;
    flat->leaves[flat->nleaves] = leaf;
    return flat->nleaves++;
}

/* With `nodes`, also appends each op as `sites.py` reads it: operands are leaves' numbers, or ~n for node n.
 */
static int flatten(Flat *flat, Deferred *deferred, PyObject *nodes)
{
    npy_intp refs[MAX_OPERANDS];
    int used = (int)PyTuple_GET_SIZE(FIELD(deferred->typed, TYPED_LIMITS));
    for (int i = 0; i < used; i++) {
        PyObject *operand = deferred->operands[i];
        if (!Py_IS_TYPE(operand, &DeferredType))
            refs[i] = add_leaf(flat, operand);
        else if (flatten(flat, (Deferred *)operand, nodes) < 0)
            return -1;
        else
            refs[i] = nodes ? -PyList_GET_SIZE(nodes) : -1;
    }
    flat->words[flat->nwords++] = (npy_intp)deferred->typed;
    flat->words[flat->nwords++] = deferred->reused;
    for (int i = 0; i < used; i++)
        flat->words[flat->nwords++] = refs[i] < 0 ? -1 : refs[i];
    if (!nodes)
        return 0;
    PyObject *node =
        Py_BuildValue("ONiN", deferred->typed, PyArray_IntTupleFromIntp(used, refs), deferred->reused,
                      PyArray_IntTupleFromIntp(deferred->ndim, deferred->shape));
    int status = node ? PyList_Append(nodes, node) : -1;
    Py_XDECREF(node);
    return status;
}

static int flatten_site(Flat *flat, Deferred *root, PyObject *target, PyObject *nodes)
{
    flat->nleaves = 0;
    flat->nwords = 1;
    /* With data on a device, even a plan for the CPU must see where its inputs are. */
    flat->words[0] = 2 * (thread.residency != NULL) + (target != NULL);
    int status = flatten(flat, root, nodes);
    if (target)
        flat->leaves[flat->nleaves++] = target;
    return status;
}

/* Ends the key with each array's lengths and strides. */
static void add_layouts(Flat *flat)
{
    for (int i = 0; i < flat->nleaves; i++) {
        PyObject *leaf = flat->leaves[i];
        if (kind_of(leaf) == SCALAR)
            continue;
        npy_intp *words = &flat->words[flat->nwords + 1];
        int is_plain = PyArray_CheckExact(leaf), in_memory = PyArray_Check(leaf);
        int ndim = in_memory ? PyArray_NDIM((PyArrayObject *)leaf) : chunked_shape(leaf, words);
        for (int axis = 0; in_memory && axis < ndim; axis++) {
            words[axis] = PyArray_DIM((PyArrayObject *)leaf, axis);
            words[ndim + axis] = PyArray_STRIDE((PyArrayObject *)leaf, axis);
        }
        words[-1] = -4 - 4 * ndim - in_memory - is_plain;
        flat->nwords += 1 + (ndim < 0 ? 0 : ndim << in_memory);
    }
}

/* Or with no more than where each array is broadcast, if they are all in C order and the result's layout
 * is therefore the same whatever their lengths. */
static int add_patterns(Flat *flat, const Deferred *root)
{
    for (int axis = 0; axis < root->ndim; axis++)
        if (root->shape[axis] == 1)
            return 0;
    int nwords = flat->nwords;
    for (int i = 0; i < flat->nleaves; i++) {
        PyArrayObject *array = (PyArrayObject *)flat->leaves[i];
        if (kind_of(flat->leaves[i]) == SCALAR)
            continue;
        if (!PyArray_CheckExact(array))
            return 0;
        npy_intp pattern = 2 + PyArray_IS_C_CONTIGUOUS(array), span = PyArray_ITEMSIZE(array);
        for (int axis = PyArray_NDIM(array) - 1; axis >= 0; axis--) {
            npy_intp length = PyArray_DIM(array, axis), stride = PyArray_STRIDE(array, axis);
            pattern = 2 * pattern + (length == 1);
            if (length > 1 && (stride = stride < 0 ? -stride : stride) < span)
                return 0;
            span += (length - 1) * stride;
        }
        flat->words[nwords++] = pattern;
    }
    flat->words[nwords] = 0;
    for (double work = (double)root->size * root->seconds; work >= LITTLE_WORK; work /= 4)
        flat->words[nwords]++;
    flat->nwords = nwords + 1;
    return 1;
}

static PyObject *make_plan(Deferred *root, PyObject *target)
{
    Flat flat;
    PyObject *nodes = PyList_New(0), *plan = NULL;
    PyObject *leaves =
        nodes && flatten_site(&flat, root, target, nodes) == 0 ? as_tuple(flat.leaves, flat.nleaves) : NULL;
    if (leaves)
        plan = ask((PyObject *)root->dispatcher, names.plan, 3, nodes, leaves, target);
    Py_XDECREF(nodes);
    Py_XDECREF(leaves);
    return plan;
}

/* Until there is a plan, the memo holds what one would have saved. */
static PyObject *remembered_or_made(const Flat *flat, Deferred *root, PyObject *target, int *is_new)
{
    Hook *hook = root->hook;
    size_t size = flat->nwords * sizeof(npy_intp);
    PyObject *plan = memo_get(&hook->plans, flat->words, size);
    if (plan && PyTuple_Check(plan))
        return plan;
    int times = hook->plans_made < FEW_PLANS ? 1 : TIMES_MORE_WHEN_CHANGING,
        adaptive = root->dispatcher->adaptive;
    double missed = (plan ? PyFloat_AS_DOUBLE(plan) : 0) + saving_of(root);
    *is_new = !adaptive || missed >= times * thresholds.worth_a_plan || thread.residency;
    hook->plans_made += *is_new && adaptive && times == 1;
    if (plan && !*is_new) { /* a plan is near, so the code around is worth its hooks */
        thread.effort.saved +=
            times == 1 ? saving_of(root) + root->ops * HOOKS_PER_COUNTED_CALL * SECONDS_PER_HOOK : 0;
        ((PyFloatObject *)plan)->ob_fval = missed;
        return plan;
    }
    Py_XSETREF(plan, *is_new ? make_plan(root, target) : PyFloat_FromDouble(missed));
    if (plan && memo_put(&hook->plans, flat->words, size, plan) < 0)
        Py_CLEAR(plan);
    return plan;
}

/* A plan, or the reason why there is none. */
PyObject *find_plan(Flat *flat, Deferred *root, PyObject *target)
{
    flatten_site(flat, root, target, NULL);
    int nwords = flat->nwords, is_new = 0;
    PyObject *plan = NULL;
    if (!root->record && add_patterns(flat, root)) {
        if (!(plan = remembered_or_made(flat, root, target, &is_new)))
            return NULL;
        if (!PyTuple_Check(plan) || FLAG(plan, PLAN_STRETCHES))
            goto found;
        if (!is_new)
            Py_CLEAR(plan);
    }
    flat->nwords = nwords;
    add_layouts(flat);
    if (!plan)
        plan = remembered_or_made(flat, root, target, &is_new);
    else if (memo_put(&root->hook->plans, flat->words, flat->nwords * sizeof(npy_intp), plan) < 0)
        Py_CLEAR(plan);
found:
    if (plan && !PyTuple_Check(plan))
        Py_SETREF(plan, Py_NewRef(shared.NOT_WORTH_PLANNING));
    return plan;
}
