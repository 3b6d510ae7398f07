/* Deciding whether an op can wait for the rest of its site.
 *
 * It may only if nothing about it can raise later. Anything doubtful runs on NumPy at once, so
 * that an error comes from the right op, with NumPy's message. */
#include "hooks.h"

#define REUSE_BYTES (256 * 1024)

typedef struct {
    OperandKind kind;
    int temporary, ndim;
    npy_intp size;
    const npy_intp *shape;
    PyArray_Descr *descr; /* NULL for a scalar */
} Facts;

/* An op that may be deferred. */
typedef struct {
    Hook *hook;
    Dispatcher *dispatcher;
    OpSpelling *spelling;
    TypedOp *typed;
    PyObject *target;
    PyObject *operands[MAX_OPERANDS]; /* owned */
    Facts facts[MAX_OPERANDS];
    int count, reused, ndim;
    npy_intp size, shape[MAX_DIMS], chunked_shapes[MAX_OPERANDS][MAX_DIMS];
    PyObject *record;
} Candidate;

static int is_temporary(Hook *hook, PyObject *argument)
{
#if PY_VERSION_HEX >= 0x030E0000
    if (!hook->packed) /* the stack may have borrowed a variable's reference */
        return PyUnstable_Object_IsUniqueReferencedTemporary(argument);
#endif
    return Py_REFCNT(argument) == 1;
}

static inline Facts facts_of(PyObject *object, int temporary)
{
    OperandKind kind = kind_of(object);
    if (kind == DEFERRED) {
        Deferred *deferred = (Deferred *)object;
        return (Facts){kind,
                       !deferred->holder,
                       deferred->ndim,
                       deferred->size,
                       deferred->shape,
                       deferred->typed->dtype};
    }
    if (kind != ARRAY)
        return (Facts){kind, 0, 0, 1};
    PyArrayObject *array = (PyArrayObject *)object;
    return (Facts){kind,
                   temporary && PyArray_CHKFLAGS(array, NPY_ARRAY_OWNDATA | NPY_ARRAY_WRITEABLE),
                   PyArray_NDIM(array),
                   size_of(array),
                   PyArray_DIMS(array),
                   PyArray_DESCR(array)};
}

static Py_NO_INLINE void examine_chunked(Candidate *op, int index)
{
    PyObject *object = op->operands[index];
    Facts *facts = &op->facts[index];
    int ndim = chunked_shape(object, op->chunked_shapes[index]);
    PyArray_Descr *descr = ndim > 0 ? (PyArray_Descr *)PyObject_GetAttr(object, names.dtype) : NULL;
    if (descr && PyArray_DescrCheck(descr) && PyTypeNum_ISNUMBER(descr->type_num) &&
        PyDataType_ISNOTSWAPPED(descr)) {
        PyArray_Descr *plain = PyArray_DescrFromType(descr->type_num); /* built in, so it lives on */
        *facts = (Facts){CHUNKED,
                         0,
                         ndim,
                         PyArray_MultiplyList(op->chunked_shapes[index], ndim),
                         op->chunked_shapes[index],
                         plain};
        Py_DECREF(plain);
    }
    Py_XDECREF(descr);
    PyErr_Clear();
}

/* An operand's facts. One that is an array of the backend's own may turn out CHUNKED. */
static inline void examine(Candidate *op, int index, int temporary)
{
    op->facts[index] = facts_of(op->operands[index], temporary);
    if (op->facts[index].kind >= ODD_ARRAY && is_chunked_array(op->dispatcher, op->operands[index]))
        examine_chunked(op, index);
}

static int force(Candidate *op, int index)
{
    if (op->facts[index].kind != DEFERRED)
        return 0;
    Py_SETREF(op->operands[index], bare_value_of(op->operands[index]));
    if (!op->operands[index])
        return -1;
    examine(op, index, op->facts[index].temporary);
    return 0;
}

static int has_shape(const Facts *facts, int ndim, const npy_intp *shape)
{
    return facts->ndim == ndim && (ndim == 0 || memcmp(facts->shape, shape, ndim * sizeof *shape) == 0);
}

static int is_large_temporary(const Facts *facts)
{
    return facts->temporary && facts->size * PyDataType_ELSIZE(facts->descr) >= REUSE_BYTES;
}

static int can_reuse(const Candidate *op, int index)
{
    const Facts *own = &op->facts[index], *other = &op->facts[1 - index];
    if (!is_large_temporary(own) || (other->ndim && !has_shape(other, own->ndim, own->shape)))
        return 0;
    if (other->descr && other->kind != CHUNKED)
        return PyArray_CanCastTypeTo(other->descr, own->descr, NPY_SAFE_CASTING);
    if (other->kind != SCALAR)
        return 0;
    PyArray_Descr *descr = PyArray_DescrFromObject(op->operands[1 - index], NULL);
    int fits = descr && PyArray_CanCastTypeTo(descr, own->descr, NPY_SAFE_CASTING);
    Py_XDECREF(descr);
    return fits;
}

/* NumPy computes `temporary + x` in place when the temporary is large. The result then has that
 * operand's layout, and the factors of a complex product may trade places. */
static int reused_operand(const Candidate *op)
{
    int index = op->spelling->operator;
    if (index < 0 || op->target || op->spelling->origin != Py_None || shared.elides != Py_True ||
        !(is_large_temporary(&op->facts[0]) || is_large_temporary(&op->facts[op->count - 1])))
        return -1;
    switch (operators[index].reuse) {
    case LEFT_IF_SQUARED: {
        int overflow;
        return shared.squares_elide == Py_True && is_large_temporary(&op->facts[0]) &&
                       PyLong_CheckExact(op->operands[1]) &&
                       PyLong_AsLongAndOverflow(op->operands[1], &overflow) == 2
                   ? 0
                   : -1;
    }
    case LEFT_IF_INEXACT:
        return can_reuse(op, 0) && strchr("fc", op->facts[0].descr->kind) ? 0 : -1;
    case LEFT:
        return can_reuse(op, 0) ? 0 : -1;
    case EITHER:
        if (can_reuse(op, 0))
            return 0;
        return can_reuse(op, 1) &&
                       (shared.numpy_scalars_elide == Py_True || !PyArray_IsScalar(op->operands[0], Generic))
                   ? 1
                   : -1;
    default:
        return -1;
    }
}

/* The reason if the operands do not broadcast, or not to the target. */
static PyObject *broadcast(Candidate *op)
{
    Facts target = op->target ? facts_of(op->target, 0) : (Facts){0};
    const Facts *widest = &target;
    for (int i = 0; i < op->count; i++)
        widest = op->facts[i].ndim > widest->ndim ? &op->facts[i] : widest;
    if ((op->ndim = widest->ndim) > MAX_DIMS)
        return reasons.UNUSUAL_MEMORY;
    op->size = 1;
    for (int axis = 0; axis < op->ndim; axis++) {
        npy_intp length = widest->shape[axis];
        for (const Facts *facts = op->facts; facts < op->facts + op->count; facts++) {
            int own = axis - op->ndim + facts->ndim;
            if (own < 0 || facts->shape[own] == length || facts->shape[own] == 1)
                continue;
            if (length != 1 || op->target)
                return reasons.NUMPY_RAISES;
            length = facts->shape[own];
        }
        op->shape[axis] = length;
        if (__builtin_mul_overflow(op->size, length, &op->size) || op->size > NPY_MAX_INTP / 16)
            return reasons.NUMPY_RAISES;
    }
    if (op->target && (widest != &target || !is_writable(op->target)))
        return reasons.NUMPY_RAISES;
    return Py_None;
}

/* NumPy has shortcuts for some exponents of `**`, so those count as types of their own. */
static npy_intp exponent_class(const Candidate *op)
{
    int index = op->spelling->operator;
    if (index < 0 || operators[index].reuse != LEFT_IF_SQUARED || op->facts[1].ndim)
        return 0;
    PyObject *exponent = op->operands[1];
    if (PyComplex_Check(exponent) || PyArray_IsScalar(exponent, ComplexFloating) ||
        (op->facts[1].descr && op->facts[1].descr->kind == 'c'))
        return 0;
    double twice = 2 * PyFloat_AsDouble(exponent);
    if (PyErr_Occurred()) {
        PyErr_Clear();
        return 0;
    }
    return twice >= -2 && twice <= 4 && twice == floor(twice) ? 3 + (npy_intp)twice : 0;
}

static int find_typed(Candidate *op)
{
    npy_intp key[4 + MAX_OPERANDS] = {op->dispatcher->serial, (npy_intp)op->spelling, exponent_class(op),
                                      op->target ? PyArray_TYPE((PyArrayObject *)op->target) : -1};
    for (int i = 0; i < op->count; i++) {
        const Facts *facts = &op->facts[i];
        key[4 + i] =
            facts->descr ? 2 * facts->descr->type_num + !facts->ndim : (npy_intp)Py_TYPE(op->operands[i]);
    }
    if ((op->typed = (TypedOp *)memo_get(&op->hook->typed_ops, key, sizeof key)))
        return 0;
    PyObject *operands = as_tuple(op->operands, op->count);
    if (!operands)
        return -1;
    op->typed = (TypedOp *)ask((PyObject *)op->dispatcher, names.typed, 5, op->hook->place, op->spelling,
                               operands, op->target, key[2] ? op->operands[1] : NULL);
    Py_DECREF(operands);
    return op->typed ? memo_put(&op->hook->typed_ops, key, sizeof key, (PyObject *)op->typed) : -1;
}

static int fits(PyObject *scalar, PyObject *lowest, PyObject *highest)
{
    if (highest == Py_None)
        return 1;
    if (PyLong_CheckExact(scalar) && is_small_number(scalar) && PyFloat_CheckExact(highest))
        return fabs((double)small_number(scalar)) <= PyFloat_AS_DOUBLE(highest);
    if (!PyFloat_CheckExact(scalar) && !PyComplex_CheckExact(scalar))
        return PyObject_RichCompareBool(scalar, lowest, Py_GE) == 1 &&
               PyObject_RichCompareBool(scalar, highest, Py_LE) == 1;
    Py_complex value = PyComplex_AsCComplex(scalar);
    double largest = PyFloat_AsDouble(highest);
    return (!isfinite(value.real) || fabs(value.real) <= largest) &&
           (!isfinite(value.imag) || fabs(value.imag) <= largest);
}

/* Whether any axis longer than 1 has a negative stride or, for `zero`, no stride. */
static int has_stride(PyObject *object, int zero)
{
    if (!object || !PyArray_CheckExact(object))
        return 0;
    PyArrayObject *array = (PyArrayObject *)object;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (PyArray_DIM(array, axis) > 1 &&
            (zero ? PyArray_STRIDE(array, axis) == 0 : PyArray_STRIDE(array, axis) < 0))
            return 1;
    return 0;
}

static int is_well_behaved(PyObject *object)
{
    return !object || !PyArray_CheckExact(object) ||
           (PyArray_ISALIGNED((PyArrayObject *)object) && PyArray_ISNOTSWAPPED((PyArrayObject *)object) &&
            !PyDataType_METADATA(PyArray_DESCR((PyArrayObject *)object)));
}

static PyObject *check_operands(const Candidate *op)
{
    int sensitive = op->typed->stride_sensitive, whole_from = op->typed->whole_from;
    if (op->reused >= 0 &&
        op->facts[op->reused].descr->type_num != op->typed->dtype->type_num)
        return reasons.NUMPY_RAISES;
    if (sensitive && has_stride(op->target, 0))
        return reasons.REVERSED;
    if (sensitive && op->target && op->size == 1) /* NumPy's loop takes that for a reduction */
        return reasons.SMALL;
    for (int i = 0; i < PyTuple_GET_SIZE(op->typed->highest); i++) {
        const Facts *facts = &op->facts[i];
        if (!facts->ndim && !fits(op->operands[i], ITEM(op->typed->lowest, i), ITEM(op->typed->highest, i)))
            return PyErr_Occurred() ? NULL : reasons.SCALAR_DOES_NOT_FIT;
        if (sensitive && has_stride(op->operands[i], 0))
            return reasons.REVERSED;
        if (i >= whole_from && facts->ndim &&
            (facts->size != op->size || op->size == 1 || has_stride(op->operands[i], 1)))
            return reasons.BROADCAST_PARAMETER;
    }
    PyObject *check = op->typed->check,
             *reason = check == Py_None ? Py_NewRef(check) : ask(check, NULL, 0);
    Py_XDECREF(reason); /* reasons are constants */
    return reason;
}

/* Whether an operand is, or is being computed from, data on a device. */
static int is_on_device(const Candidate *op)
{
    if (!thread.residency)
        return 0;
    for (int i = 0; i < op->count; i++)
        if (op->facts[i].kind == DEFERRED)
            return 1;
    return whereabouts(op->operands, op->count) == RESIDENT || whereabouts(&op->target, !!op->target) == RESIDENT;
}

static int has_chunked_operand(const Candidate *op)
{
    int found = 0;
    for (int i = 0; PyTuple_GET_SIZE(op->dispatcher->chunked_types) && i < op->count; i++)
        found |= op->facts[i].kind == CHUNKED || op->facts[i].kind == DEFERRED;
    return found;
}

/* Why the op must run on NumPy now, or None. A borrowed reference. */
static PyObject *check(Candidate *op)
{
    PyObject *reason = broadcast(op);
    if (reason != Py_None)
        return reason;
    if (op->size == 0 || op->ndim == 0 || !op->dispatcher->accelerates)
        return reasons.SMALL;
    if (op->size < op->dispatcher->min_size && !has_chunked_operand(op) && !is_on_device(op))
        return reasons.SMALL;
    for (int i = 0; i <= op->count; i++)
        if (!is_well_behaved(i < op->count ? op->operands[i] : op->target))
            return reasons.UNUSUAL_MEMORY;
    if (may_alias(op->target, op->operands, op->count))
        return reasons.TWO_MAPS;
    if (!thread.pending && (reason = check_warnings()) != Py_None)
        return reason;
    if (find_typed(op) < 0)
        return NULL;
    reason = op->typed->refusal;
    return reason != Py_None ? reason : check_operands(op);
}

/* Whether NumPy cannot run over it in one loop. */
static int is_awkward_for(const Candidate *op, PyObject *operand)
{
    PyArrayObject *array = (PyArrayObject *)operand;
    return op->ndim > 1 && operand && PyArray_CheckExact(operand) && PyArray_NDIM(array) &&
           (PyArray_NDIM(array) < op->ndim || !PyArray_ISONESEGMENT(array) || size_of(array) != op->size);
}

static PyObject *defer(Candidate *op)
{
    int ops = 1, awkward_ops = 0, is_awkward = is_awkward_for(op, op->target);
    double seconds = op->typed->seconds;
    for (int i = 0, room = MAX_KERNEL_OPS - 1; i < op->count; i++) {
        /* A smaller operand is computed once, and not again for each element that it is broadcast to. */
        Deferred *operand = op->facts[i].kind == DEFERRED ? (Deferred *)op->operands[i] : NULL;
        if (operand && !operand->value && operand->dispatcher == op->dispatcher &&
            operand->size == op->size && operand->ops <= room)
            room -= operand->ops;
        else if (force(op, i) < 0)
            return NULL;
    }
    for (int i = 0; i < op->count; i++) { /* one that warned has had those before it computed */
        Deferred *operand = op->facts[i].kind == DEFERRED ? (Deferred *)op->operands[i] : NULL;
        if (operand && !operand->value) {
            ops += operand->ops;
            awkward_ops += operand->awkward_ops;
            seconds += operand->seconds;
            remove_pending(operand);
        }
        else if (force(op, i) < 0)
            return NULL;
        is_awkward |= is_awkward_for(op, op->operands[i]);
    }
    Deferred *deferred = PyObject_New(Deferred, &DeferredType);
    if (!deferred)
        return NULL;
    deferred->hook = (Hook *)Py_NewRef(op->hook);
    deferred->dispatcher = (Dispatcher *)Py_NewRef(op->dispatcher);
    deferred->spelling = (OpSpelling *)Py_NewRef(op->spelling);
    deferred->typed = (TypedOp *)Py_NewRef(op->typed);
    deferred->value = deferred->labels = deferred->cell = deferred->shown = NULL;
    deferred->holder = NULL;
    deferred->next_held = NULL;
    deferred->is_spent = 0;
    deferred->record = Py_XNewRef(op->record);
    deferred->count = op->count;
    deferred->ops = ops;
    deferred->awkward_ops = awkward_ops + (is_awkward || op->typed->reduces);
    deferred->seconds = seconds;
    deferred->reused = op->reused;
    deferred->ndim = op->ndim;
    deferred->size = op->size;
    deferred->is_pending = 0;
    deferred->serial = ++thread.serial;
    for (int axis = 0; axis < MAX_DIMS && axis < op->ndim; axis++)
        deferred->shape[axis] = op->shape[axis];
    for (int i = 0; i < MAX_OPERANDS; i++)
        deferred->operands[i] = i < op->count ? op->operands[i] : NULL;
    op->count = 0;
    thread.effort.hooks += costs.HOOKS_PER_DEFERRAL;
    if (op->hook->may_defer && op->dispatcher->fuses && !op->target && !op->typed->reduces) {
        add_pending(deferred);
        return (PyObject *)deferred;
    }
    PyObject *value = compute(deferred, op->target);
    Py_DECREF(deferred);
    return value;
}

static PyObject *run_now(Candidate *op, PyObject *reason, int in_place)
{
    for (int i = 0; i < op->count; i++)
        if (force(op, i) < 0)
            return NULL;
    Call call = {op->spelling, NULL,       op->operands, op->count, NULL,
                 op->target,   op->reused, in_place,     op->record};
    return run_call(op->hook, op->dispatcher, &call, reason);
}

/* No operand is an array that we handle. */
static PyObject *apply_to_others(Hook *hook, Call *call, int has_foreign)
{
    if (has_foreign && flush_pending() < 0)
        return NULL;
    for (int i = 0; has_foreign && i < call->nargs; i++)
        if (note_operator(hook, call->spelling, call->args[i]) < 0 ||
            tell_residency(hook, names.before_use, call->args[i], NULL) < 0)
            return NULL;
    if (!recordings)
        return perform_in_order(hook, call);
    return record_begin(hook, call) < 0 ? NULL : record_end(call->record, perform_in_order(hook, call));
}

PyObject *apply_unlabelled(Hook *hook, OpSpelling *spelling, PyObject *const *args, int count,
                           PyObject *target, int in_place)
{
    Call call = {spelling, NULL, args, count, NULL, target, -1, in_place};
    int kinds = target ? 1 << kind_of(target) : 0, has_own = 0;
    for (int i = 0; i < count; i++) {
        OperandKind kind = kind_of(args[i]);
        kinds |= 1 << (kind == FOREIGN && is_chunked_array(NULL, args[i]) ? ODD_ARRAY : kind);
        has_own |= kind == FOREIGN && is_own(args[i]);
    }
    if (!(kinds & ~(1 << SCALAR | 1 << FOREIGN)))
        return apply_to_others(hook, &call, kinds & 1 << FOREIGN);

    PyObject *result = NULL;
    Candidate op; /* large, so only what is read gets set */
    op.hook = hook, op.spelling = spelling, op.target = target, op.typed = NULL, op.record = NULL,
    op.reused = -1;
    if (!(op.dispatcher = dispatcher_for(spelling)))
        return NULL;
    int is_plain = !target || kind_of(target) == ARRAY;
    for (op.count = 0; op.count < count; op.count++) {
        int temporary = is_temporary(hook, args[op.count]);
        op.operands[op.count] = Py_NewRef(args[op.count]);
        examine(&op, op.count, temporary);
        is_plain &= op.facts[op.count].kind != ODD_ARRAY && op.facts[op.count].kind != FOREIGN;
    }
    for (int i = 0; thread.residency && i < count; i++) /* an array without axes is passed as a scalar */
        if (op.facts[i].kind == ARRAY && !op.facts[i].ndim &&
            tell_residency(hook, names.before_use, args[i], NULL) < 0)
            goto done;
    is_plain &= !in_place || op.facts[0].kind != CHUNKED;
    if (is_plain) {
        call.in_place = in_place =
            in_place && op.facts[0].kind == ARRAY; /* for a scalar, `a += b` is `a = a + b` */
        call.target = op.target = in_place ? args[0] : target;
        call.reused = op.reused = reused_operand(&op);
    }
    if (recordings && !has_own && record_begin(hook, &call) < 0)
        goto done;
    op.record = call.record;
    if (!is_plain) {
        int failed = flush_pending() < 0;
        for (int i = 0; has_own && !failed && i < count; i++)
            failed = force(&op, i) < 0;
        call.args = op.operands;
        result = failed    ? NULL
                 : has_own ? apply_to_others(hook, &call, 1)
                           : run_now(&op, reasons.NOT_PLAIN, in_place);
    }
    else {
        int fusable = spelling->is_fusable;
        PyObject *reason = fusable ? check(&op) : NULL;
        if (reason == Py_None)
            result = defer(&op);
        else if (reason || !fusable)
            result = op.target && flush_pending() < 0 ? NULL : run_now(&op, reason, in_place);
    }
    result = record_end(op.record, result);
done:
    for (int i = 0; i < op.count; i++)
        Py_XDECREF(op.operands[i]);
    Py_XDECREF(op.typed);
    Py_DECREF(op.dispatcher);
    return result;
}

/* Applies a spelling to its operands, of which any may be a Deferred. The result goes to `target`, if
 * given. `in_place` stands for an augmented assignment, whatever the first operand is. */
PyObject *apply(Hook *hook, OpSpelling *spelling, PyObject *const *args, int count, PyObject *target,
                int in_place)
{
    int has_labels = 0;
    for (int i = 0; i < count; i++)
        has_labels |= !PyArray_CheckExact(args[i]) && !PyFloat_CheckExact(args[i]) && is_labelled(args[i]);
    return (has_labels ? apply_labelled : apply_unlabelled)(hook, spelling, args, count, target, in_place);
}
