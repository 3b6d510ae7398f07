/* The hook for calls. A callee is one of NumPy's ops, a function of the user's, or foreign. */
#include "hooks.h"

/* A call through C uses the C stack, so deeper recursion runs as written. */
#define MAX_REWRITTEN_DEPTH 64
#define LOCAL_ARGS 8

/* A call's arguments, with a method's `self` in front. */
typedef struct {
    PyObject **items, *local[LOCAL_ARGS], *kwnames;
    Py_ssize_t positional, total;
    PyObject *packed; /* the tuple that the interpreter holds them in, if a Python callee is to have them */
} Arguments;

static void release(Arguments *arguments)
{
    for (Py_ssize_t i = 0; i < arguments->total; i++)
        Py_XDECREF(arguments->items[i]);
    if (arguments->items != arguments->local)
        PyMem_Free(arguments->items);
}

static int collect(Arguments *arguments, PyObject *self, PyObject *const *args, Py_ssize_t nargs,
                   PyObject *kwnames)
{
    Py_ssize_t given = nargs + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0);
    arguments->kwnames = kwnames;
    arguments->positional = nargs + !!self;
    arguments->total = 0;
    arguments->packed = NULL;
    arguments->items = given < LOCAL_ARGS ? arguments->local : PyMem_New(PyObject *, given + 1);
    if (!arguments->items) {
        PyErr_NoMemory();
        return -1;
    }
    if (self)
        arguments->items[arguments->total++] = Py_NewRef(self);
    for (Py_ssize_t i = 0; i < given; i++)
        arguments->items[arguments->total++] = Py_NewRef(args[i]);
    return 0;
}

static int force_all(Arguments *arguments)
{
    for (Py_ssize_t i = 0; i < arguments->total; i++) {
        Py_SETREF(arguments->items[i], value_of(arguments->items[i]));
        if (!arguments->items[i])
            return -1;
    }
    return 0;
}

/* The interpreter gives a Python function its own references to the arguments, where C only lends them. So
 * there a temporary dies when the function drops it, `resize` may move it, and pandas knows it for one and
 * warns of a chained assignment. To do the same, all references are given up just before the new frame takes
 * its own. Python runs no code in between, so a count may pass through zero. */
static PyObject *call_function(PyObject *function, Arguments *arguments)
{
    PyObject *packed = arguments->packed;
    if (packed && PyVectorcall_Function(function) == PyVectorcall_Function(shared.adopt)) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(packed); i++)
            Py_SETREF(ITEM(packed, i), Py_NewRef(Py_None));
        while (arguments->total) {
            PyObject *item = arguments->items[--arguments->total];
            if (Py_REFCNT(item) == 1)
                Py_SET_REFCNT(item, 0);
            else
                Py_DECREF(item);
        }
    }
    return PyObject_Vectorcall(function, arguments->items, arguments->positional, arguments->kwnames);
}

static int is_ufunc(PyObject *object)
{
    return object && strcmp(Py_TYPE(object)->tp_name, "numpy.ufunc") == 0;
}

/* A borrowed reference, or NULL. Only callees whose hash runs no Python code are looked up. */
static OpSpelling *find_spelling(PyObject *callee)
{
    if (Py_TYPE(callee)->tp_hash != PyBaseObject_Type.tp_hash && !PyCFunction_Check(callee))
        return NULL;
    PyObject *spelling = PyDict_GetItem(shared.spellings, callee);
    if (!spelling && is_ufunc(PyCFunction_Check(callee) ? PyCFunction_GET_SELF(callee) : callee)) {
        spelling = ask(shared.adopt, NULL, 1, callee);
        Py_XDECREF(spelling); /* it is in the table now */
    }
    return spelling == Py_None ? NULL : (OpSpelling *)spelling;
}

/* A recording needs the functions that have guards. */
static PyObject *finder_for(Hook *hook)
{
    return recorder() ? hook->guarded_finder : hook->finder;
}

/* What the finder's `method` says of `subject`. It is asked once for each `key`. Borrowed from the hook. */
static PyObject *remark_on(Hook *hook, PyObject *method, PyObject *key, PyObject *context, PyObject *subject)
{
    PyObject *entry = memo_get(&hook->functions, &key, sizeof key);
    if (!entry) {
        entry = Py_BuildValue("NO", ask(finder_for(hook), method, 3, hook->place, context, subject), key);
        if (entry && memo_put(&hook->functions, &key, sizeof key, entry) < 0)
            Py_CLEAR(entry);
    }
    Py_XDECREF(entry);
    return entry ? ITEM(entry, 0) : NULL;
}

/* The Python function that a call of `callee` comes down to, if it is that simple. Borrowed. */
static PyObject *function_behind(PyObject *callee, int *constructs)
{
    PyTypeObject *type = Py_TYPE(callee);
    PyObject *function = NULL;
    if (PyFunction_Check(callee))
        return callee;
    if (PyType_Check(callee)) {
        *constructs = type->tp_call == PyType_Type.tp_call &&
                      ((PyTypeObject *)callee)->tp_new == PyBaseObject_Type.tp_new;
        function = *constructs ? _PyType_Lookup((PyTypeObject *)callee, names.__init__) : NULL;
    }
    else if (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        function = _PyType_Lookup(type, names.__call__);
    return function && PyFunction_Check(function) ? function : NULL;
}

/* Lends the user's functions among a foreign call's arguments. */
static int lend_callbacks(Hook *hook, long long call, PyObject *callee, PyObject *const *args,
                          Py_ssize_t total)
{
    for (Py_ssize_t i = 0; i < total; i++) {
        if (!Py_TYPE(args[i])->tp_call || PyType_Check(args[i]))
            continue;
        PyObject *given = Py_IS_TYPE(args[i], (PyTypeObject *)shared.partial)
                              ? PyObject_GetAttr(args[i], names.func)
                              : Py_NewRef(args[i]);
        int constructs;
        PyObject *function =
            given ? function_behind(PyMethod_Check(given) ? PyMethod_GET_FUNCTION(given) : given, &constructs)
                  : NULL;
        PyObject *callback =
            function ? remark_on(hook, names.callback, PyFunction_GET_CODE(function), callee, function)
                     : Py_None;
        int failed = !given || !callback ||
                     (callback != Py_None && lend(hook, call, function, (Callback *)callback) < 0);
        Py_XDECREF(given);
        if (failed)
            return -1;
    }
    return 0;
}

/* And the one behind a library's decorator. */
static int lend_wrapped(Hook *hook, long long call, PyObject *callee)
{
    PyObject *wrapped = NULL;
    const char *type = Py_TYPE(callee)->tp_name;
    if (PyFunction_Check(callee) && ((PyFunctionObject *)callee)->func_dict)
        wrapped = Py_XNewRef(PyDict_GetItem(((PyFunctionObject *)callee)->func_dict, names.__wrapped__));
    else if (Py_TYPE(callee)->tp_dictoffset && strcmp(type, "functools._lru_cache_wrapper") == 0)
        wrapped = PyObject_GenericGetAttr(callee, names.__wrapped__);
    else if ((PyObject *)Py_TYPE(callee) == shared.vectorize)
        wrapped = PyObject_GenericGetAttr(callee, names.pyfunc);
    int status = wrapped ? lend_callbacks(hook, call, callee, &wrapped, 1) : -(PyErr_Occurred() != NULL);
    Py_XDECREF(wrapped);
    return status;
}

/* An operator that a class of the user's defines runs as written, and the summary says so. */
int note_operator(Hook *hook, OpSpelling *spelling, PyObject *operand)
{
    PyObject *type = (PyObject *)Py_TYPE(operand);
    if (!(Py_TYPE(operand)->tp_flags & Py_TPFLAGS_HEAPTYPE) || spelling->operator < 0)
        return 0;
    PyObject *note = remark_on(hook, names.note_operator, type, (PyObject *)spelling, type);
    return !note ? -1 : note == Py_None ? 0 : count((Counter *)note, 0, 0);
}

static int has_large_array(const Arguments *arguments, Dispatcher *dispatcher)
{
    for (Py_ssize_t i = 0; i < arguments->total; i++) {
        PyObject *item = arguments->items[i];
        if (Py_IS_TYPE(item, &DeferredType) || is_chunked_array(dispatcher, item) ||
            (PyArray_CheckExact(item) &&
             (thread.residency || size_of((PyArrayObject *)item) >= dispatcher->min_size)))
            return 1;
    }
    return 0;
}

static int is_immutable(PyObject *object)
{
    for (Py_ssize_t i = 0; PyTuple_CheckExact(object) && i < PyTuple_GET_SIZE(object); i++)
        if (!PyLong_CheckExact(ITEM(object, i)))
            return 0;
    return PyTuple_CheckExact(object) || PyLong_CheckExact(object) || PyBool_Check(object) ||
           object == Py_None || PyUnicode_CheckExact(object) ||
           (PyType_CheckExact(object) && !(((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE));
}

/* Gives a Binding, or a reason. The spelling for one array and constants, as in `x.sum(axis=1)`, is
 * remembered, and then given by itself. */
static PyObject *bind(Hook *hook, OpSpelling *spelling, const Arguments *arguments, Dispatcher *dispatcher)
{
    PyObject *first = arguments->items[0];
    OperandKind kind = kind_of(first);
    int may_keep = (kind == ARRAY || kind == DEFERRED) && arguments->total < LOCAL_ARGS;
    npy_intp key[2 + LOCAL_ARGS] = {(npy_intp)spelling, (npy_intp)arguments->kwnames};
    if (may_keep)
        key[2] = kind == ARRAY ? PyArray_NDIM((PyArrayObject *)first) : ((Deferred *)first)->ndim;
    for (Py_ssize_t i = 1; may_keep && i < arguments->total; i++) {
        may_keep = is_immutable(arguments->items[i]);
        key[2 + i] = (npy_intp)arguments->items[i];
    }
    PyObject *kept = may_keep ? memo_get(&hook->bindings, key, sizeof key) : NULL;
    if (kept) {
        Py_SETREF(kept, Py_NewRef(ITEM(kept, 0)));
        return kept;
    }
    PyObject *args = as_tuple(arguments->items, arguments->total);
    PyObject *bound =
        args ? ask(shared.bind, NULL, 4, spelling, args, arguments->kwnames, dispatcher->chunked_types)
             : NULL;
    Binding *binding = bound && !is_reason(bound) ? (Binding *)bound : NULL;
    if (may_keep && binding && PyTuple_GET_SIZE(binding->operands) == 1 && binding->out == Py_None) {
        kept = Py_BuildValue("OOON", binding->spelling, spelling,
                             arguments->kwnames ? arguments->kwnames : Py_None,
                             PyTuple_GetSlice(args, 1, arguments->total));
        if (!kept || memo_put(&hook->bindings, key, sizeof key, kept) < 0)
            Py_CLEAR(bound);
        Py_XDECREF(kept);
    }
    Py_XDECREF(args);
    return bound;
}

static int has_labels(const Arguments *arguments)
{
    for (Py_ssize_t i = 0; i < arguments->total; i++)
        if (Py_IS_TYPE(arguments->items[i], &DeferredType) && is_labelled(arguments->items[i]))
            return 1;
    return 0;
}

/* Such an op neither writes nor warns, so those that are deferred may go on waiting. */
static int only_rearranges(OpSpelling *spelling, const Arguments *arguments)
{
    if (IS_WATCHED || (!spelling->is_view && spelling->function != shared.roll) || !arguments->positional ||
        kind_of(arguments->items[0]) != ARRAY ||
        (arguments->kwnames && ITEM(arguments->kwnames, 0) != names.axis))
        return 0;
    for (Py_ssize_t i = 1; i < arguments->total; i++)
        if (!is_immutable(arguments->items[i]) ||
            !(PyLong_CheckExact(arguments->items[i]) || PyTuple_CheckExact(arguments->items[i])))
            return 0;
    return 1;
}

static PyObject *call_op(Hook *hook, long long number, OpSpelling *spelling, PyObject *function,
                         Arguments *arguments)
{
    Dispatcher *dispatcher = dispatcher_for(spelling);
    PyObject *result = NULL, *bound = NULL;
    if (!dispatcher)
        return NULL;
    if (spelling->is_fusable && dispatcher->accelerates && !has_labels(arguments) &&
        has_large_array(arguments, dispatcher) && !(bound = bind(hook, spelling, arguments, dispatcher)))
        goto done;
    Binding *binding = (Binding *)bound;
    if (bound && Py_IS_TYPE(bound, &OpSpellingType))
        result = apply(hook, (OpSpelling *)bound, arguments->items, 1, NULL, 0);
    else if (bound && !is_reason(bound))
        result =
            apply(hook, binding->spelling, &ITEM(binding->operands, 0),
                  (int)PyTuple_GET_SIZE(binding->operands), binding->out == Py_None ? NULL : binding->out, 0);
    else if ((only_rearranges(spelling, arguments) || flush_pending() == 0) && force_all(arguments) == 0 &&
             lend_callbacks(hook, number, function, arguments->items, arguments->total) == 0) {
        Call call = {spelling,        function, arguments->items, arguments->positional, arguments->kwnames,
                     .reused = -1};
        if (record_begin(hook, &call) == 0)
            result = record_end(call.record, run_call(hook, dispatcher, &call, bound));
    }
done:
    Py_XDECREF(bound);
    Py_DECREF(dispatcher);
    return result;
}

/* A new reference. */
static RewrittenFunction *find_rewritten(Hook *hook, PyObject *function)
{
    PyObject *finder = finder_for(hook), *key[] = {PyFunction_GET_CODE(function), finder};
    RewrittenFunction *rewritten = (RewrittenFunction *)memo_get(&hook->functions, key, sizeof key);
    if (rewritten && rewritten->code)
        return rewritten;
    Py_XSETREF(rewritten, (RewrittenFunction *)ask(finder, NULL, 1, function));
    if (rewritten && memo_put(&hook->functions, key, sizeof key, (PyObject *)rewritten) < 0)
        Py_CLEAR(rewritten);
    return rewritten;
}

/* Made for each call, so that it has the function's present defaults and keeps nothing alive. */
static PyObject *function_for(PyObject *code, PyFunctionObject *model)
{
    PyFunctionObject *function =
        (PyFunctionObject *)PyFunction_NewWithQualName(code, model->func_globals, model->func_qualname);
    if (function) {
        Py_SETREF(function->func_name, Py_NewRef(model->func_name));
        Py_XSETREF(function->func_builtins, Py_XNewRef(model->func_builtins));
        function->func_defaults = Py_XNewRef(model->func_defaults);
        function->func_kwdefaults = Py_XNewRef(model->func_kwdefaults);
        function->func_closure = Py_XNewRef(model->func_closure);
    }
    return (PyObject *)function;
}

/* Only recursion makes a function run as written. Calls from a loop are that loop's to judge. */
static int rewritten_uses_hooks(RewrittenFunction *rewritten)
{
    if (!rewritten->code || rewritten->code == Py_None || thread.rewritten_depth >= MAX_REWRITTEN_DEPTH)
        return 0;
    if (rewritten->depth == 0)
        tiering_start(&rewritten->tiering);
    return tiering_uses_hooks(&rewritten->tiering);
}

static PyObject *call_rewritten(RewrittenFunction *rewritten, PyObject *original, Arguments *arguments)
{
    PyObject *function = function_for(rewritten->code, (PyFunctionObject *)original), *result = NULL;
    if (function && flush_pending() == 0 && force_all(arguments) == 0) {
        thread.effort.hooks += costs.HOOKS_PER_FUNCTION;
        rewritten->depth++;
        thread.rewritten_depth++;
        result = call_function(function, arguments);
        result = thread.held ? end_held(result) : result;
        thread.rewritten_depth--;
        rewritten->depth--;
    }
    Py_XDECREF(function);
    return result;
}

static PyObject *construct(RewrittenFunction *rewritten, PyObject *type, PyObject *init,
                           PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames)
{
    Arguments arguments;
    PyObject *empty = PyTuple_New(0), *instance = PyBaseObject_Type.tp_new((PyTypeObject *)type, empty, NULL),
             *result = NULL;
    Py_DECREF(empty);
    if (instance && collect(&arguments, instance, args, nargs, kwnames) == 0) {
        result = call_rewritten(rewritten, init, &arguments);
        release(&arguments);
    }
    if (result && result != Py_None)
        PyErr_Format(PyExc_TypeError, "__init__() should return None, not '%.200s'",
                     Py_TYPE(result)->tp_name);
    if (result != Py_None)
        Py_CLEAR(instance);
    Py_XDECREF(result);
    return instance;
}

/* Such as `len(x)` and `math.sqrt(2)`, for which no deferred op need be computed. */
static int is_inert(PyObject *callee, PyObject *const *args, Py_ssize_t total)
{
    if (total != 1 || IS_WATCHED)
        return 0;
    if (callee == shared.len)
        return PyArray_CheckExact(args[0]) || PyList_CheckExact(args[0]) || PyTuple_CheckExact(args[0]);
    return (callee == (PyObject *)&PyFloat_Type ||
            (PyCFunction_Check(callee) && PyCFunction_GET_SELF(callee) == shared.math)) &&
           (PyFloat_CheckExact(args[0]) || PyLong_CheckExact(args[0]) ||
            Py_IS_TYPE(args[0], &PyDoubleArrType_Type));
}

static int prepare_foreign_call(Hook *hook, long long number, PyObject *callee, PyObject *const *args,
                                Py_ssize_t total)
{
    if ((thread.pending || thread.held) && is_inert(callee, args, total))
        return 0;
    if (flush_pending() < 0 || lend_callbacks(hook, number, callee, args, total) < 0 ||
        lend_wrapped(hook, number, callee) < 0)
        return -1;
    if (!IS_WATCHED)
        return 0;
    PyObject *tuple = as_tuple(args, total);
    int status = tuple ? watch(hook, names.before_call, callee, tuple) : -1;
    Py_XDECREF(tuple);
    return status;
}

/* The same partial, with this hook in front of its function. NULL with no error for any other callee. */
static PyObject *partial_through(Hook *hook, PyObject *callee)
{
    if ((PyObject *)Py_TYPE(callee) != shared.partial || hook->vectorcall != call_hook)
        return NULL;
    PyObject *function = PyObject_GetAttr(callee, names.func), *args = PyObject_GetAttr(callee, names.args);
    PyObject *keywords = PyObject_GetAttr(callee, names.keywords), *front = PyTuple_Pack(2, hook, function);
    PyObject *all = front && args ? PySequence_Concat(front, args) : NULL;
    PyObject *result = all && keywords ? PyObject_Call(shared.partial, all, keywords) : NULL;
    PyObject *owned[] = {function, args, keywords, front, all};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++)
        Py_XDECREF(owned[i]);
    return result;
}

#define CALL_AS_WRITTEN ((PyObject *)&HookType)

/* Returns CALL_AS_WRITTEN, a borrowed marker, where that is all that remains to do. */
static Py_NO_INLINE PyObject *dispatch_call(Hook *hook, long long number, PyObject *callee,
                                            PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames,
                                            PyObject *packed)
{
    PyObject *self = PyMethod_Check(callee) ? PyMethod_GET_SELF(callee) : NULL;
    PyObject *function = self ? PyMethod_GET_FUNCTION(callee) : callee, *result = NULL;
    OpSpelling *spelling = find_spelling(function);
    Arguments arguments;
    thread.effort.hooks += costs.HOOKS_PER_CALL;
    if (!spelling && PyErr_Occurred())
        return NULL;
    if (spelling && !self && !kwnames && nargs > 0 && nargs == spelling->arity)
        return apply(hook, spelling, args, (int)nargs, NULL, 0);
    if (spelling && self && !kwnames && nargs == 0 && spelling->arity == 1)
        return apply(hook, spelling, &self, 1, NULL, 0);
    for (Py_ssize_t i = 0; spelling && i < nargs; i++)
        if (is_own(args[i])) /* NumPy passes the call on to it */
            spelling = NULL;
    if (spelling && spelling->function == Py_None) /* an operator's function, called in some other way */
        spelling = NULL;

    PyObject *partial = spelling ? NULL : partial_through(hook, callee);
    if (partial) {
        result = PyObject_Vectorcall(partial, args, nargs, kwnames);
        Py_DECREF(partial);
        return result;
    }

    int deferred = 0, constructs = 0;
    for (Py_ssize_t i = 0; i < nargs; i++)
        deferred |= Py_IS_TYPE(args[i], &DeferredType);
    if (self && !deferred && PyFunction_Check(function) &&
        strncmp(Py_TYPE(self)->tp_name, "DataArray", 9) == 0 && is_labelled(self) &&
        ((result = call_labelled(hook, callee, args, nargs, kwnames)) || PyErr_Occurred()))
        return result;

    PyObject *python = spelling ? NULL : function_behind(function, &constructs);
    RewrittenFunction *rewritten =
        python && (python == function || !self) ? find_rewritten(hook, python) : NULL;
    if (!rewritten && PyErr_Occurred())
        return NULL;
    if (rewritten && !rewritten_uses_hooks(rewritten)) {
        int failed = rewritten->note != Py_None && count((Counter *)rewritten->note, 0, 0) < 0;
        Py_CLEAR(rewritten);
        if (failed)
            return NULL;
    }
    Py_XINCREF(python);
    packed = python == function ? packed : NULL;
    PyObject *first = rewritten && python != function   ? callee
                      : spelling || rewritten || packed ? self
                                                        : NULL;
    if (!spelling && !rewritten && !deferred && !packed)
        result = prepare_foreign_call(hook, number, callee, args,
                                      nargs + (kwnames ? PyTuple_GET_SIZE(kwnames) : 0)) < 0
                     ? NULL
                     : CALL_AS_WRITTEN;
    else if (rewritten && constructs)
        result = leave_device(hook, construct(rewritten, callee, python, args, nargs, kwnames));
    else if (collect(&arguments, first, args, nargs, kwnames) == 0) {
        int bound = first != NULL;
        arguments.packed = packed;
        if (spelling)
            result = call_op(hook, number, spelling, function, &arguments);
        else if (rewritten)
            result = leave_device(hook, call_rewritten(rewritten, python, &arguments));
        else if (flush_pending() == 0 && force_all(&arguments) == 0 &&
                 prepare_foreign_call(hook, number, callee, arguments.items + bound,
                                      arguments.total - bound) == 0)
            result = call_function(packed ? function : callee, &arguments);
        release(&arguments);
    }
    Py_XDECREF(python);
    Py_XDECREF(rewritten);
    return result;
}

/* A foreign callee is a tail call: NumPy reuses temporaries, under the builtin `sum` for one, only if it
 * finds no other extension on the C stack. */
static inline PyObject *make_call(Hook *hook, PyObject *callee, PyObject *const *args, Py_ssize_t nargs,
                                  PyObject *kwnames, PyObject *packed)
{
    long long number = ++thread.calls;
    struct Loan *before = thread.loans;
    PyObject *result = dispatch_call(hook, number, callee, args, nargs, kwnames, packed);
    if (thread.loans == before)
        return result == CALL_AS_WRITTEN ? PyObject_Vectorcall(callee, args, nargs, kwnames) : result;
    return end_loans(number,
                     result == CALL_AS_WRITTEN ? PyObject_Vectorcall(callee, args, nargs, kwnames) : result);
}

/* (callee, its arguments), which rewritten code packs in a tuple, the keywords' values last. */
HOOK(call_hook)
{
    Hook *hook = (Hook *)self;
    PyObject *packed = hook->packed && PyTuple_CheckExact(args[0]) ? args[0] : NULL;
    Py_ssize_t nargs = PyVectorcall_NARGS(nargsf) - 1;
    if (packed) {
        args = &ITEM(packed, 0);
        kwnames = PyTuple_GET_SIZE(hook->keywords) ? hook->keywords : NULL;
        nargs = PyTuple_GET_SIZE(packed) - 1 - PyTuple_GET_SIZE(hook->keywords);
    }
    return make_call(hook, args[0], args + 1, nargs, kwnames, packed);
}

/* A Python function that no call in the source names: a property's getter, a `__getitem__` or a callback. */
PyObject *call_unnamed(Hook *hook, PyObject *function, PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames)
{
    Py_INCREF(function);
    PyObject *result = make_call(hook, function, args, nargs, kwnames, NULL);
    Py_DECREF(function);
    return result;
}
