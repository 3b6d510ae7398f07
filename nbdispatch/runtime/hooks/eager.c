/* Running one op at once: on a backend that takes it as a call, or on NumPy as the user wrote it. */
#include "hooks.h"

#define COMPARISON(name, code) \
    static PyObject *name(PyObject *a, PyObject *b) \
    { \
        return PyObject_RichCompare(a, b, code); \
    }
COMPARISON(less, Py_LT)
COMPARISON(less_equal, Py_LE)
COMPARISON(equal, Py_EQ)
COMPARISON(not_equal, Py_NE)
COMPARISON(greater, Py_GT)
COMPARISON(greater_equal, Py_GE)

static PyObject *power(PyObject *a, PyObject *b)
{
    return PyNumber_Power(a, b, Py_None);
}

static PyObject *power_in_place(PyObject *a, PyObject *b)
{
    return PyNumber_InPlacePower(a, b, Py_None);
}

/* By the name of the op that each stands for. */
const Operator operators[] = {
    {"add", NULL, PyNumber_Add, PyNumber_InPlaceAdd, EITHER},
    {"subtract", NULL, PyNumber_Subtract, PyNumber_InPlaceSubtract, LEFT},
    {"multiply", NULL, PyNumber_Multiply, PyNumber_InPlaceMultiply, EITHER},
    {"divide", NULL, PyNumber_TrueDivide, PyNumber_InPlaceTrueDivide, LEFT_IF_INEXACT},
    {"matmul", NULL, PyNumber_MatrixMultiply, PyNumber_InPlaceMatrixMultiply, NEVER},
    {"floor_divide", NULL, PyNumber_FloorDivide, PyNumber_InPlaceFloorDivide, LEFT},
    {"remainder", NULL, PyNumber_Remainder, PyNumber_InPlaceRemainder, NEVER},
    {"power", NULL, power, power_in_place, LEFT_IF_SQUARED},
    {"left_shift", NULL, PyNumber_Lshift, PyNumber_InPlaceLshift, LEFT},
    {"right_shift", NULL, PyNumber_Rshift, PyNumber_InPlaceRshift, LEFT},
    {"bitwise_and", NULL, PyNumber_And, PyNumber_InPlaceAnd, EITHER},
    {"bitwise_or", NULL, PyNumber_Or, PyNumber_InPlaceOr, EITHER},
    {"bitwise_xor", NULL, PyNumber_Xor, PyNumber_InPlaceXor, EITHER},
    {"less", NULL, less},
    {"less_equal", NULL, less_equal},
    {"equal", NULL, equal},
    {"not_equal", NULL, not_equal},
    {"greater", NULL, greater},
    {"greater_equal", NULL, greater_equal},
    {"negative", PyNumber_Negative},
    {"positive", PyNumber_Positive},
    {"invert", PyNumber_Invert},
    {"absolute", PyNumber_Absolute},
    {NULL},
};

static PyObject *call_with_out(PyObject *function, const Call *call)
{
    static PyObject *keywords;
    PyObject *args[MAX_OPERANDS + 1];
    if (!keywords && !(keywords = PyTuple_Pack(1, names.out)))
        return NULL;
    memcpy(args, call->args, call->nargs * sizeof *args);
    args[call->nargs] = call->target;
    return PyObject_Vectorcall(function, args, call->nargs, keywords);
}

PyObject *perform(const Call *call)
{
    PyObject *const *args = call->args;
    PyObject *product = call->callee == shared.dot && call->nargs == 2 && !call->kwnames
                            ? vector_product(args[0], args[1])
                            : NULL;
    if ((call->callee == shared.array || call->callee == shared.asarray) && call->nargs == 1 &&
        !call->kwnames)
        product = array_of_numbers(args[0]);
    if (call->callee == shared.roll && call->nargs)
        product = rolled(args, call->nargs, call->kwnames);
    if (product || PyErr_Occurred())
        return product;
    if (call->callee)
        return PyObject_Vectorcall(call->callee, args, call->nargs, call->kwnames);
    if (call->spelling == SETITEM)
        return PyObject_SetItem(call->target, Py_Ellipsis, args[0]) < 0 ? NULL : Py_NewRef(call->target);
    int index = call->spelling->operator;
    if (index < 0 || call->spelling->origin != Py_None) {
        PyObject *function = call->spelling->function;
        return call->target ? call_with_out(function, call)
                            : PyObject_Vectorcall(function, args, call->nargs, NULL);
    }
    const Operator *operator = &operators[index];
    if (operator->unary)
        return operator->unary(args[0]);
    if (index == MATMUL && !call->in_place && (product = vector_product(args[0], args[1])))
        return product;
    if (call->reused >= 0) /* NumPy reuses temporaries only for the interpreter, so it falls to us */
        return operator->in_place(args[call->reused], args[1 - call->reused]);
    return (call->in_place ? operator->in_place : operator->binary)(args[0], args[1]);
}

static PyObject *perform_work(const void *call)
{
    return perform(call);
}

/* As `astype` and the mean of nothing have. They do not pass through an errstate. */
static int has_other_warnings(const Call *call)
{
    for (Py_ssize_t i = 0; i < call->nargs; i++)
        if (PyArray_Check(call->args[i]) && size_of((PyArrayObject *)call->args[i]) == 0)
            return 1;
    return call->spelling->is_fusable && call->spelling->arity == 0;
}

PyObject *perform_in_order(Hook *hook, const Call *call)
{
    if (thread.pending && has_other_warnings(call) && flush_earlier() < 0)
        return NULL;
    int is_late = thread.computing && hook->may_defer && hook->spans_lines;
    int is_early = thread.pending && is_ahead();
    return is_late || is_early ? numpy_in_order(hook, perform_work, call) : perform(call);
}

static Py_ssize_t argument_count(const Call *call)
{
    return call->nargs + (call->kwnames ? PyTuple_GET_SIZE(call->kwnames) : 0);
}

static int is_argument(const Call *call, PyObject *object)
{
    for (Py_ssize_t i = 0; i < argument_count(call); i++)
        if (call->args[i] == object)
            return 1;
    return 0;
}

/* Where the outcome is a reason to run on NumPy, the dispatcher has brought home what that needs. */
static Outcome *offer(Hook *hook, Dispatcher *dispatcher, const Call *call, PyObject *reason, int decomposes)
{
    PyObject *args = as_tuple(call->args, argument_count(call));
    if (!args)
        return NULL;
    int reused = thread.residency || !PyTuple_GET_SIZE(dispatcher->chunked_types) ? call->reused : -1;
    PyObject *written = reused >= 0 ? call->args[reused] : call->in_place ? call->args[0] : call->target;
    PyObject *answer = ask((PyObject *)dispatcher, names.run_call, 7, hook->place, call->spelling, args,
                           call->kwnames, written, reason, decomposes ? Py_True : Py_False);
    Py_DECREF(args);
    return (Outcome *)answer;
}

static PyObject *timed(Hook *hook, Dispatcher *dispatcher, const Call *call, PyObject *reason,
                       long long bytes, npy_intp largest)
{
    int is_view = call->spelling->is_view;
    /* Looked up first, so that `--strict` raises before the op runs. */
    Counter *counter = NULL;
    if (largest >= 0 && !is_view && !(counter = find_counter(hook, dispatcher, call->spelling, reason)))
        return NULL;
    double start = now();
    PyObject *result = perform_in_order(hook, call);
    double seconds = now() - start;
    if (result && record_ran(call->record, names.numpy, seconds) < 0)
        Py_CLEAR(result);
    if (!result)
        goto done;
    if (is_view &&
        (!PyArray_Check(result) || PyArray_BASE((PyArrayObject *)result) || is_argument(call, result)))
        goto done;
    if (!call->callee || !is_argument(call, result)) /* an `out` has been counted already */
        bytes += bytes_of(call->target ? call->target : result, &largest);
    if (largest < 0) /* arithmetic on scalars */
        goto done;
    if (PyArray_IsScalar(result, Generic)) {
        PyArray_Descr *descr = PyArray_DescrFromScalar(result);
        bytes += descr ? PyDataType_ELSIZE(descr) : 0;
        Py_XDECREF(descr);
    }
    if (!counter && largest < dispatcher->min_size)
        reason = reasons.SMALL;
    thread.effort.gains += !dispatcher->adaptive && largest >= dispatcher->min_size;
    if ((!counter && !(counter = find_counter(hook, dispatcher, call->spelling, reason))) ||
        count(counter, bytes, seconds) < 0)
        Py_CLEAR(result);
done:
    Py_XDECREF(counter);
    return result;
}

/* The small views of a chunked array are read-only ndarrays, and a store into one is the backend's to do. */
static int may_be_chunked(Dispatcher *dispatcher, PyObject *operand)
{
    return PyArray_CheckExact(operand) ? !is_writable(operand) : is_chunked_array(dispatcher, operand);
}

/* For a backend that works out of core: a product of small arrays can be far larger than memory. */
static int may_be_large(Dispatcher *dispatcher, const Call *call, npy_intp largest)
{
    if (!PyTuple_GET_SIZE(dispatcher->chunked_types))
        return 0;
    int found = !call->spelling->is_fusable && !call->spelling->is_view &&
                (double)largest * largest >= dispatcher->min_size;
    for (Py_ssize_t i = 0; i < argument_count(call); i++)
        found |= may_be_chunked(dispatcher, call->args[i]);
    return found || (call->target && may_be_chunked(dispatcher, call->target));
}

static double product_of(PyObject *const *lengths, Py_ssize_t count)
{
    double product = 1;
    for (Py_ssize_t i = 0; i < count; i++)
        product *= PyLong_CheckExact(lengths[i]) && is_small_number(lengths[i]) ? small_number(lengths[i])
                   : PyLong_CheckExact(lengths[i])                              ? INT_MAX
                   : Py_IS_TYPE(lengths[i], &Int64Type)                         ? int64_of(lengths[i])
                                                                                : 0;
    return product;
}

/* Roughly how many numbers a draw is asked for. */
static double size_drawn(const Call *call)
{
    int at = call->spelling->size_at;
    PyObject *size = at > 0 && at < call->nargs ? call->args[at] : Py_None;
    for (Py_ssize_t i = call->nargs; i < argument_count(call); i++)
        size = ITEM(call->kwnames, i - call->nargs) == names.size ? call->args[i] : size;
    if (at < 0)
        return call->nargs > 1 ? product_of(call->args + 1, call->nargs - 1) : -1;
    if (PyTuple_CheckExact(size) || PyList_CheckExact(size))
        return product_of(PySequence_Fast_ITEMS(size), PySequence_Fast_GET_SIZE(size));
    return size == Py_None ? -1 : product_of(&size, 1);
}

/* 1 if a backend has a decomposition of the op, or -1 if the call is too small for that to pay. */
static int suits_decomposition(Dispatcher *dispatcher, const Call *call, npy_intp largest)
{
    OpSpelling *spelling = call->spelling;
    double size = spelling->size_at ? size_drawn(call) : (double)largest;
    if ((spelling->is_outer || spelling->is_indexing) && !call->target) {
        if (call->nargs < 2 || !PyArray_CheckExact(call->args[0]) || !PyArray_CheckExact(call->args[1]))
            return 0;
        if (spelling == SETITEM && !is_writable(call->args[0]))
            return 0;
        PyArrayObject *first = (PyArrayObject *)call->args[0], *second = (PyArrayObject *)call->args[1];
        size = (double)size_of(second);
        for (int axis = spelling->is_outer ? 0 : PyArray_NDIM(second); axis < PyArray_NDIM(first); axis++)
            size *= (double)PyArray_DIM(first, axis);
    }
    if (dispatcher->adaptive && call->target && size < costs.LIGHT_CALL_SIZE) /* a plain copy */
        return 0;
    PyObject *least = PyDict_GetItem(dispatcher->decomposed, spelling->op);
    return !least ? 0 : size >= PyLong_AsDouble(least) ? 1 : -1;
}

/* Whether no backend that takes calls would want it. */
static int is_beneath_backends(Dispatcher *dispatcher, const Call *call, PyObject *reason, npy_intp largest)
{
    if (reason == reasons.SMALL)
        return !may_be_large(dispatcher, call, largest);
    if (!dispatcher->has_device || PyTuple_GET_SIZE(dispatcher->chunked_types))
        return 0;
    if (call->spelling->size_at) /* a draw */
        return 1;
    double size = (double)largest;
    if (call->target && PyArray_Check(call->target))
        size = fmax(size, (double)PyArray_SIZE((PyArrayObject *)call->target));
    if (call->spelling->sides && largest < 0) {
        PyObject *shape = call->nargs ? call->args[0] : Py_None;
        size = PyTuple_CheckExact(shape) ? product_of(&ITEM(shape, 0), PyTuple_GET_SIZE(shape))
                                         : product_of(&shape, 1);
        size = size > 0 ? pow(size, call->spelling->sides) : INFINITY;
    }
    return size < dispatcher->min_size && dispatcher->min_size;
}

static int concerns_residency(const Call *call)
{
    for (Py_ssize_t i = 0; thread.residency && i < argument_count(call); i++)
        if (!is_aloof(call->args[i], 2))
            return 1;
    return thread.residency && call->target && !is_aloof(call->target, 0);
}

/* Without a `reason`, it is the arrays' size or else the spelling's own. */
PyObject *run_call(Hook *hook, Dispatcher *dispatcher, const Call *call, PyObject *reason)
{
    npy_intp largest = -1;
    long long bytes = 0;
    thread.effort.hooks += costs.HOOKS_PER_COUNTED_CALL;
    for (Py_ssize_t i = 0; i < argument_count(call); i++)
        bytes += bytes_of(call->args[i], &largest);
    if ((!reason || reason == reasons.NOT_PLAIN) && largest >= 0 && largest < dispatcher->min_size)
        reason = reasons.SMALL;
    else if (!reason)
        reason = call->spelling->reason;
    int decomposes = suits_decomposition(dispatcher, call, largest);
    if (decomposes <= 0 && !concerns_residency(call) &&
        (!dispatcher->takes_calls || is_beneath_backends(dispatcher, call, reason, largest))) {
        int is_too_small = decomposes < 0 && reason == call->spelling->reason && !call->spelling->is_indexing;
        return timed(hook, dispatcher, call, is_too_small ? reasons.NOT_WORTH_SHARING : reason, bytes,
                     largest);
    }
    PyObject *written = call->target || call->spelling != SETITEM ? call->target : call->args[0];
    if (may_alias(written, call->args, argument_count(call)))
        reason = reasons.TWO_MAPS;
    double start = now();
    Outcome *outcome = offer(hook, dispatcher, call, reason, decomposes > 0);
    PyObject *result = NULL;
    if (outcome && outcome->reason != Py_None)
        result = timed(hook, dispatcher, call, outcome->reason, bytes, largest);
    else if (outcome && record_ran(call->record, outcome->backend, now() - start) == 0) {
        thread.effort.gains++;
        result = Py_NewRef(outcome->result);
    }
    if (result && outcome->on_success != Py_None) {
        PyObject *done = ask(outcome->on_success, NULL, 0);
        Py_XDECREF(done);
        if (!done)
            Py_CLEAR(result);
    }
    Py_XDECREF(outcome);
    return leave_device(hook, result);
}

int tell_residency(Hook *hook, PyObject *method, PyObject *first, PyObject *second)
{
    if (!thread.residency)
        return 0;
    PyObject *done = ask(thread.residency, method, 1 + !!first + !!second,
                         hook->ends_cell ? Py_None : hook->place, first, second);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

/* Brings home whatever is on a device. */
int barrier(Hook *hook)
{
    return tell_residency(hook, names.barrier, NULL, NULL);
}

/* In code without barriers, nothing may stay on a device once its op has ended. */
PyObject *leave_device(Hook *hook, PyObject *result)
{
    if (hook->guarded || !thread.residency)
        return result;
    return barrier_after(hook, result);
}

/* Passes on a result or an error, unless the barrier has an error of its own. */
PyObject *barrier_after(Hook *hook, PyObject *result)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    if (barrier(hook) == 0) {
        PyErr_Restore(type, value, traceback);
        return result;
    }
    Py_XDECREF(result);
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    return NULL;
}

/* Before code that we cannot see: afterwards every array holds what plain NumPy would have left. */
int settle(Hook *hook)
{
    return flush_pending() < 0 ? -1 : barrier(hook);
}
