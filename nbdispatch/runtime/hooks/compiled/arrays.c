/* Helpers that make arrays and views, and walk an elementwise loop over them.
 *
 * Every array is a real ndarray. An operation keeps its last few, and reuses one that nothing else holds. */
#include "frame.h"

#define SHORTEST_SHARED 256
#define MOST_CHANGES 3
#define PART_ALIGNMENT 64

int is_small(Frame *frame, npy_intp size)
{
    frame->met_large |= size >= frame->limit;
    return size < frame->limit;
}

static int has_lengths(const npy_intp *lengths, const npy_intp *others, int ndim)
{
    for (int axis = 0; axis < ndim; axis++)
        if (lengths[axis] != others[axis])
            return 0;
    return 1;
}

/* A kept array that nothing else holds, or NULL. `op->kept` itself is for an object of any other origin. */
static PyArrayObject *spare(Frame *frame, Operation *op, const npy_intp *shape, const npy_intp *strides)
{
    for (int i = 1; i <= RING; i++) {
        PyArrayObject *array = (PyArrayObject *)frame->words[op->kept + i].object;
        if (array && Py_REFCNT(array) == 1 && PyArray_DESCR(array) == RESULT_LAYOUT->dtype &&
            PyArray_NDIM(array) == RESULT_LAYOUT->ndim && is_writable((PyObject *)array) &&
            has_lengths(PyArray_DIMS(array), shape, PyArray_NDIM(array)) &&
            (!strides || has_lengths(PyArray_STRIDES(array), strides, PyArray_NDIM(array))) &&
            !((PyArrayObject_fields *)array)->weakreflist)
            return array;
    }
    return NULL;
}

static void add_to_ring(Frame *frame, Operation *op, PyObject *array)
{
    Word *ring = frame->words + op->kept + 1;
    PyObject *oldest = ring[RING - 1].object;
    memmove(ring + 1, ring, (RING - 1) * sizeof *ring);
    ring[0].object = array;
    drop(frame, oldest);
}

static PyArrayObject *as_result(Frame *frame, Operation *op, PyArrayObject *array)
{
    OUT[LAYOUT].layout = RESULT_LAYOUT;
    return (PyArrayObject *)(OUT[REFERENCE].object = (PyObject *)array);
}

/* The operation's result, in C order. NULL if it cannot be made. */
PyArrayObject *new_array(Frame *frame, Operation *op, const npy_intp *shape)
{
    Layout *layout = RESULT_LAYOUT;
    PyArrayObject *array = spare(frame, op, shape, NULL);
    if (!array) {
        array =
            (PyArrayObject *)PyArray_Empty(layout->ndim, shape, (PyArray_Descr *)Py_NewRef(layout->dtype), 0);
        if (!array)
            return failed(frame), NULL;
        add_to_ring(frame, op, (PyObject *)array);
    }
    return as_result(frame, op, array);
}

/* Its arguments are the lengths. */
HELPER(make_array)
{
    npy_intp shape[MOST_AXES], size = 1;
    for (int axis = 0; axis < ARG_COUNT; axis++)
        if ((shape[axis] = ARG(axis)[PARTS].integer) < 0 || __builtin_mul_overflow(size, shape[axis], &size))
            return 0;
    PyArrayObject *array = op->is_final || is_small(frame, size) ? new_array(frame, op, shape) : NULL;
    if (array && op->zeroed)
        memset(PyArray_DATA(array), 0, size * PyArray_ITEMSIZE(array));
    return array != NULL;
}

HELPER(make_view)
{
    Strided view = strided(ARG(0));
    PyArrayObject *parent = (PyArrayObject *)ARG(0)[REFERENCE].object;
    PyArrayObject *array = spare(frame, op, view.shape, view.strides);
    PyObject *base = PyArray_CHKFLAGS(parent, NPY_ARRAY_OWNDATA) ? (PyObject *)parent : PyArray_BASE(parent);
    if (array && PyArray_BASE(array) == base && is_writable((PyObject *)parent))
        ((PyArrayObject_fields *)array)->data = view.data;
    else if ((array = (PyArrayObject *)box(frame, ARG(0))))
        add_to_ring(frame, op, (PyObject *)array);
    return array ? as_result(frame, op, array) != NULL : failed(frame);
}

#define COPY_LOOP(size) \
    case size: \
        for (npy_intp i = 0; i < counts[0]; i++) \
            memcpy(to + i * steps[1], from + i * steps[0], size); \
        break;

/* Like a kernel, it takes a second count, of rows, and the steps between those. The item size follows the
 * counts. */
static void copy_rows(char **args, const npy_intp *counts, const npy_intp *steps, void *row_steps)
{
    npy_intp size = counts[2], *between = row_steps;
    for (npy_intp row = 0; row < counts[1]; row++) {
        char *from = args[0] + row * between[0], *to = args[1] + row * between[1];
        if (steps[0] == size && steps[1] == size && counts[0] > 4)
            memcpy(to, from, counts[0] * size);
        else
            switch (size) {
                COPY_LOOP(1) COPY_LOOP(2) COPY_LOOP(4) COPY_LOOP(8) COPY_LOOP(16)
            }
    }
}

/* Operands, with the output last, as steps along each axis of one shape. */
typedef struct {
    int count, ndim;
    npy_intp shape[MOST_AXES], steps[MOST_AXES][MOST_ARGS + 1];
    char *data[MOST_ARGS + 1];
} Walk;

static inline int add_operand(Walk *walk, Strided operand)
{
    int index = walk->count++, skipped = walk->ndim - operand.ndim;
    walk->data[index] = operand.data;
    for (int axis = 0; axis < walk->ndim; axis++) {
        npy_intp length = axis < skipped ? 1 : operand.shape[axis - skipped];
        if (length != 1 && length != walk->shape[axis])
            return 0;
        walk->steps[axis][index] = length == 1 ? 0 : operand.strides[axis - skipped];
    }
    return 1;
}

/* One call of one of NumPy's loops, in parts for the engine's threads. */
typedef struct {
    Operation *op;
    char **args;
    const npy_intp *steps;
    npy_intp count;
    ptrdiff_t parts;
    _Atomic int flags;
} Parts;

static int run_part(void *context, int worker, ptrdiff_t index)
{
    Parts *whole = context;
    Operation *op = whole->op;
    npy_intp length = (whole->count / whole->parts + PART_ALIGNMENT) / PART_ALIGNMENT * PART_ALIGNMENT;
    npy_intp start = index * length, count = Py_MIN(length, whole->count - start);
    char *args[MAX_OPERANDS + 1];
    for (int i = 0; i <= ARG_COUNT; i++)
        args[i] = whole->args[i] + start * whole->steps[i];
    clear_flags();
    if (count > 0)
        ((PyUFuncGenericFunction)op->loop)(args, &count, whole->steps, (void *)op->data);
    whole->flags |= raised_flags();
    return 0;
}

/* It is timed until it proves slow enough to share. */
static void run_shared(Frame *frame, Operation *op, char **args, npy_intp count, const npy_intp *steps)
{
    Parts whole = {op, args, steps, count,
                   op->misses > 2 ? (ptrdiff_t)(count * op->seconds / costs.WORTH_SHARING) : 1};
    int earlier = raised_flags();
    if (whole.parts > 1)
        ((void (*)(int (*)(void *, int, ptrdiff_t), void *, ptrdiff_t *, int))op->shortcut)(
            run_part, &whole, &whole.parts, frame->threads);
    else {
        double started = op->misses > 2 ? 0 : now();
        whole.parts = 1;
        run_part(&whole, 0, 0);
        if (started)
            op->seconds = op->misses++ ? Py_MIN(op->seconds, (now() - started) / count) : INFINITY;
    }
    if ((whole.flags | earlier) & frame->code->watched)
        raise_flags(whole.flags | earlier);
}

/* A slow function of one array is often given the same values in every turn. So the last ones are kept with
 * their results, until they have differed a few times running. */
static void run_or_recall(Frame *frame, Operation *op, char **args, npy_intp count, const npy_intp *steps,
                          npy_intp item_size)
{
    npy_intp size = count * item_size;
    if (ARG_COUNT != 1 || steps[0] != item_size || steps[1] != item_size || op->changes > MOST_CHANGES)
        return run_shared(frame, op, args, count, steps);
    char *kept =
        op->recalled != Py_None && Py_SIZE(op->recalled) == 2 * size ? PyBytes_AS_STRING(op->recalled) : NULL;
    if (kept && memcmp(kept, args[0], size) == 0) {
        op->changes = 0;
        memcpy(args[1], kept + size, size);
        return;
    }
    PyObject *both = op->changes++ < MOST_CHANGES ? PyBytes_FromStringAndSize(NULL, 2 * size) : NULL;
    PyErr_Clear();
    if (both)
        memcpy(PyBytes_AS_STRING(both), args[0], size);
    run_shared(frame, op, args, count, steps);
    if (both)
        memcpy(PyBytes_AS_STRING(both) + size, args[1], size);
    Py_SETREF(op->recalled, Py_NewRef(both && !(raised_flags() & frame->code->watched) ? both : Py_None));
    Py_XDECREF(both);
}

static inline void run_loop(Frame *frame, Operation *op, char **args, npy_intp *counts, npy_intp *steps,
                            npy_intp *row_steps)
{
    if (!op || !op->loop)
        copy_rows(args, counts, steps, row_steps);
    else if (op->shortcut && counts[0] >= SHORTEST_SHARED)
        run_or_recall(frame, op, args, counts[0], steps, counts[2]);
    else
        ((PyUFuncGenericFunction)op->loop)(args, counts, steps, op->has_rows ? row_steps : (void *)op->data);
}

/* The last axes count as one where no operand has a gap between them. */
static void run_walk(Frame *frame, Walk *walk, Operation *op, npy_intp item_size)
{
    int last = walk->ndim - 1, inner = last;
    npy_intp count = walk->shape[last];
    for (int joins = 1; joins && inner > 0;) {
        for (int i = 0; i < walk->count; i++)
            joins &= walk->steps[inner - 1][i] == walk->steps[last][i] * count;
        if (joins)
            count *= walk->shape[--inner];
    }
    npy_intp rows[MOST_AXES] = {0}, counts[] = {count, 1, item_size};
    if ((!op || !op->loop || op->has_rows) && inner > 0)
        counts[1] = walk->shape[--inner];
    for (int axis = 0; axis >= 0;) {
        char *args[MOST_ARGS + 1]; /* a loop may change them */
        for (int i = 0; i < walk->count; i++)
            args[i] = walk->data[i];
        run_loop(frame, op, args, counts, walk->steps[last], walk->steps[inner]);
        for (axis = inner - 1; axis >= 0; axis--) {
            int wraps = ++rows[axis] == walk->shape[axis];
            for (int i = 0; i < walk->count; i++)
                walk->data[i] += walk->steps[axis][i] * (wraps ? 1 - rows[axis] : 1);
            if (!wraps)
                break;
            rows[axis] = 0;
        }
    }
}

/* Otherwise NumPy may lay the result out in another order. */
static int is_in_c_order(const Walk *walk, int index)
{
    npy_intp inner = 0;
    for (int axis = walk->ndim - 1; axis >= 0; axis--) {
        npy_intp step = labs(walk->steps[axis][index]);
        if (step && step < inner)
            return 0;
        inner = step ? step : inner;
    }
    return 1;
}

static int goes_forwards(const Walk *walk, int index)
{
    for (int axis = 0; axis < walk->ndim; axis++)
        if (walk->steps[axis][index] < 0)
            return 0;
    return 1;
}

static Extent span_of(const Walk *walk, int index, npy_intp item_size)
{
    Extent extent = {(npy_intp)walk->data[index], (npy_intp)walk->data[index] + item_size};
    for (int axis = 0; axis < walk->ndim; axis++) {
        npy_intp span = (walk->shape[axis] - 1) * walk->steps[axis][index];
        *(span < 0 ? &extent.low : &extent.high) += span;
    }
    return extent;
}

/* Whether no two elements share memory, as far as C order or its reverse can show. */
static int is_disjoint(Strided array, npy_intp item_size)
{
    for (int reversed = 0; reversed < 2; reversed++) {
        npy_intp span = item_size;
        int nests = 1;
        for (int i = 0; i < array.ndim; i++) {
            int axis = reversed ? i : array.ndim - 1 - i;
            nests &= array.shape[axis] == 1 || labs(array.strides[axis]) >= span;
            span += (array.shape[axis] - 1) * labs(array.strides[axis]);
        }
        if (nests)
            return 1;
    }
    return 0;
}

/* Whether the loop may write straight into the target, which is the walk's last operand. */
static int is_apart(Frame *frame, Operation *op, const Walk *walk, npy_intp item_size)
{
    Extent target = span_of(walk, walk->count - 1, item_size);
    for (int i = 0; i < walk->count - 1; i++) {
        Layout *layout = ARG(i)[LAYOUT].layout;
        Extent operand = layout->ndim ? span_of(walk, i, PyDataType_ELSIZE(layout->dtype)) : (Extent){0, 0};
        if (operand.low < target.high && target.low < operand.high)
            return 0;
    }
    return 1;
}

static Strided whole(PyArrayObject *array)
{
    return (Strided){PyArray_BYTES(array), PyArray_NDIM(array), PyArray_DIMS(array), PyArray_STRIDES(array)};
}

/* The commonest case, with none of the bookkeeping: numbers and vectors of one length. It gives -1 for any
 * other. */
static int of_vectors(Frame *frame, Operation *op)
{
    char *args[MOST_ARGS + 1];
    Strided target = op->target ? strided(frame->words + op->target) : (Strided){0};
    npy_intp counts[] = {op->target ? target.shape[0] : 0, 1, PyDataType_ELSIZE(RESULT_LAYOUT->dtype)};
    npy_intp steps[MOST_ARGS + 1];
    int count = ARG_COUNT;
    if (op->target && (counts[0] < 2 || counts[0] > SHORTEST_SHARED || target.strides[0] < counts[2]))
        return -1;
    for (int i = 0; i < count; i++) {
        Strided operand = strided(ARG(i));
        args[i] = operand.data;
        steps[i] = operand.ndim ? operand.strides[0] : 0;
        if (operand.ndim &&
            (operand.shape[0] < 2 || steps[i] < 0 || (counts[0] && counts[0] != operand.shape[0])))
            return -1;
        counts[0] = operand.ndim ? operand.shape[0] : counts[0];
    }
    if (op->copies_view && steps[0] && steps[0] != target.strides[0])
        return -1;
    PyArrayObject *result = is_small(frame, counts[0]) ? new_array(frame, op, counts) : NULL;
    if (!result)
        return 0;
    args[count] = PyArray_BYTES(result);
    steps[count] = counts[2];
    run_loop(frame, op, args, counts, steps, steps);
    if (op->may_raise && raised_flags() & frame->code->watched)
        return -1; /* the flag may be older */
    if (op->target)
        copy_rows((char *[]){PyArray_BYTES(result), target.data}, counts,
                  (npy_intp[]){counts[2], target.strides[0]}, steps);
    return 1;
}

/* Into a new array, or into `op->target`, which changes only once no flag has been raised. Without a loop it
 * copies. */
HELPER(elementwise)
{
    int status = RESULT_LAYOUT->ndim == 1 ? of_vectors(frame, op) : -1;
    if (status >= 0)
        return status;
    Walk walk;
    Strided target = op->target ? strided(frame->words + op->target) : (Strided){0};
    int count = ARG_COUNT, ndim = walk.ndim = RESULT_LAYOUT->ndim;
    npy_intp size = 1, item_size = PyDataType_ELSIZE(RESULT_LAYOUT->dtype);
    for (int axis = 0; axis < ndim; axis++)
        walk.shape[axis] = op->target ? target.shape[axis] : 1;
    for (int i = 0; i < count; i++) {
        Strided operand = strided(ARG(i));
        for (int axis = 0; !op->target && axis < operand.ndim; axis++)
            if (operand.shape[axis] != 1)
                walk.shape[ndim - operand.ndim + axis] = operand.shape[axis];
    }
    for (int axis = 0; axis < ndim; axis++)
        if (__builtin_mul_overflow(size, walk.shape[axis], &size))
            return 0;
    walk.count = 0;
    for (int i = 0; i < count; i++)
        if (!add_operand(&walk, strided(ARG(i))) || (op->forwards_only && !goes_forwards(&walk, i)) ||
            (ndim > 1 && !op->target && !op->is_final && !is_in_c_order(&walk, i)))
            return 0;
    if (size == 0 || !is_small(frame, size) || (op->target && !is_disjoint(target, item_size)))
        return 0;
    int watched = op->may_raise ? frame->code->watched : 0;
    if (op->target && !watched) {
        add_operand(&walk, target);
        if (is_apart(frame, op, &walk, item_size))
            return run_walk(frame, &walk, op, item_size), 1;
        if (op->copies_view && ndim == 1 && walk.steps[0][0] != walk.steps[0][1])
            return 0; /* NumPy copies such a vector over itself in an order of its own */
        walk.count--;
    }
    PyArrayObject *result = new_array(frame, op, walk.shape);
    if (!result)
        return 0;
    add_operand(&walk, whole(result));
    if (watched)
        clear_flags();
    run_walk(frame, &walk, op, item_size);
    if (watched && raised_flags() & watched)
        return 0;
    if (op->target) {
        walk.count = 0;
        add_operand(&walk, whole(result));
        add_operand(&walk, target);
        run_walk(frame, &walk, NULL, item_size);
    }
    return 1;
}

/* A ufunc's own loop on numbers. Some loops take another path for operands that lie side by side. */
HELPER(scalar_loop)
{
    char *args[MAX_OPERANDS + 1];
    npy_intp one = 1, steps[MAX_OPERANDS + 1] = {0};
    for (int i = 0; i < ARG_COUNT; i++)
        args[i] = (char *)(ARG(i) + PARTS);
    args[ARG_COUNT] = (char *)(OUT + PARTS);
    clear_flags();
    ((PyUFuncGenericFunction)op->loop)(args, &one, steps, (void *)op->data);
    return !(raised_flags() & frame->code->watched);
}
