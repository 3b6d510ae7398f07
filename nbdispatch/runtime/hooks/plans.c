/* Finding the plan for a tree of deferred ops, and judging when to make one. */
#include "hooks.h"

/* The seconds that a kernel is expected to save. */
double saving_of(const Deferred *root)
{
    double work = (double)root->size * root->seconds;
    int gains_by_element = root->ops > 1 || root->awkward_ops || work >= costs.WORTH_A_THREAD;
    return root->ops * costs.CALL_SECONDS - costs.LAUNCH_SECONDS +
           root->awkward_ops * costs.ITERATOR_SECONDS + gains_by_element * work / 2;
}

static int is_same_view(PyObject *a, PyArrayObject *b)
{
    return PyArray_CheckExact(a) && PyArray_DATA((PyArrayObject *)a) == PyArray_DATA(b) &&
           PyArray_TYPE((PyArrayObject *)a) == PyArray_TYPE(b) && PyArray_SAMESHAPE((PyArrayObject *)a, b) &&
           memcmp(PyArray_STRIDES((PyArrayObject *)a), PyArray_STRIDES(b),
                  PyArray_NDIM(b) * sizeof(npy_intp)) == 0;
}

/* One float that is read as one type is one leaf, so that the engine sees what a kernel repeats. */
static int add_leaf(Flat *flat, PyObject *leaf, const TypedOp *reader)
{
    int type = PyFloat_CheckExact(leaf) && reader->reads_floats ? reader->dtype->type_num : 0;
    for (int i = 0; type && i < flat->nleaves; i++)
        if (flat->leaves[i] == leaf && flat->read_as[i] == type)
            return i;
    flat->read_as[flat->nleaves] = (char)type;
    int is_array = PyArray_CheckExact(leaf) && PyArray_NDIM((PyArrayObject *)leaf);
    int is_chunked = !is_array && kind_of(leaf) >= ODD_ARRAY;
    for (int i = 0; (is_array || is_chunked) && i < flat->nleaves; i++)
        if (is_array ? is_same_view(flat->leaves[i], (PyArrayObject *)leaf) : flat->leaves[i] == leaf)
            return i;
    flat->leaves[flat->nleaves] = leaf;
    return flat->nleaves++;
}

static int add_nodes(Deferred *deferred, Deferred **nodes, int count)
{
    for (int i = 0; deferred->holder && i < count; i++)
        if (nodes[i] == deferred)
            return count;
    for (int i = 0; i < deferred->count; i++) {
        Deferred *operand = (Deferred *)deferred->operands[i];
        if (Py_IS_TYPE(operand, &DeferredType) && operand->value) /* a variable that has been written since */
            Py_SETREF(deferred->operands[i], Py_NewRef(operand->value));
        else if (Py_IS_TYPE(operand, &DeferredType))
            count = add_nodes(operand, nodes, count);
    }
    int place = count;
    for (; place && nodes[place - 1]->serial > deferred->serial; place--)
        nodes[place] = nodes[place - 1];
    nodes[place] = deferred;
    return count + 1;
}

/* Its ops, each once, in Python's order. Gives their number. */
int gather_nodes(Deferred *root, Deferred **nodes)
{
    return add_nodes(root, nodes, 0);
}

/* With a `list`, also appends the op as the members of a `Node` of `sites.py`. */
static int flatten(Flat *flat, Deferred *const *nodes, int number, PyObject *list)
{
    const Deferred *deferred = nodes[number];
    npy_intp refs[MAX_OPERANDS];
    int used = (int)PyTuple_GET_SIZE(deferred->typed->highest);
    flat->words[flat->nwords++] = (npy_intp)deferred->typed;
    flat->words[flat->nwords++] = deferred->reused;
    for (int i = 0; i < used; i++) {
        PyObject *operand = deferred->operands[i];
        int earlier = Py_IS_TYPE(operand, &DeferredType) ? number - 1 : -1;
        while (earlier > 0 && (PyObject *)nodes[earlier] != operand)
            earlier--;
        flat->words[flat->nwords++] = refs[i] =
            earlier < 0 ? add_leaf(flat, operand, deferred->typed) : ~earlier;
    }
    if (!list)
        return 0;
    PyObject *node = Py_BuildValue("{sO sN si sN}", "typed", deferred->typed, "operands",
                                   PyArray_IntTupleFromIntp(used, refs), "reused", deferred->reused, "shape",
                                   PyArray_IntTupleFromIntp(deferred->ndim, deferred->shape));
    int status = node ? PyList_Append(list, node) : -1;
    Py_XDECREF(node);
    return status;
}

static int flatten_site(Flat *flat, Deferred *root, PyObject *target, PyObject *list)
{
    Deferred *nodes[MAX_KERNEL_OPS];
    int status = 0, count = gather_nodes(root, nodes);
    flat->nleaves = 0;
    flat->nwords = 1;
    for (int number = 0; status == 0 && number < count; number++)
        status = flatten(flat, nodes, number, list);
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
    for (double work = (double)root->size * root->seconds; work >= costs.LITTLE_WORK; work /= 4)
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
        plan = ask((PyObject *)root->dispatcher, names.plan_kernel, 3, nodes, leaves, target);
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
    if (plan && Py_IS_TYPE(plan, &PlanType))
        return plan;
    int times = hook->plans_made < costs.FEW_PLANS ? 1 : costs.TIMES_MORE_WHEN_CHANGING,
        adaptive = root->dispatcher->adaptive;
    double missed = (plan ? PyFloat_AS_DOUBLE(plan) : 0) + saving_of(root);
    *is_new = !adaptive || missed >= times * costs.WORTH_A_PLAN || thread.residency;
    hook->plans_made += *is_new && adaptive && times == 1;
    if (plan && !*is_new) { /* a plan is near, so the code around is worth its hooks */
        thread.effort.saved +=
            times == 1 ? saving_of(root) + root->ops * costs.HOOKS_PER_COUNTED_CALL * costs.HOOK_SECONDS : 0;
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
    flat->words[0] = 2 * whereabouts(flat->leaves, flat->nleaves) + (target != NULL);
    int nwords = flat->nwords, is_new = 0;
    PyObject *plan = NULL;
    if (!root->record && !root->dispatcher->has_device && add_patterns(flat, root)) {
        if (!(plan = remembered_or_made(flat, root, target, &is_new)))
            return NULL;
        if (PyFloat_Check(plan) || ((Plan *)plan)->shape_generic)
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
    if (plan && PyFloat_Check(plan))
        Py_SETREF(plan, Py_NewRef(reasons.NOT_WORTH_PLANNING));
    return plan;
}
