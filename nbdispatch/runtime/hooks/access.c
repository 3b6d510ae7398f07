/* The hooks for operators, attributes and subscripts. The rewriter gets their arguments right. */
#include "hooks.h"

static int is_number(PyObject *object)
{
    return PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
           Py_IS_TYPE(object, &PyDoubleArrType_Type);
}

static inline PyObject *apply_operator(Hook *hook, PyObject *const *args, int count, int in_place)
{
    thread.effort.hooks++;
    if (count != 2 || !is_number(args[0]) || !is_number(args[1]) || recordings)
        return apply(hook, hook->spelling, args, count, NULL, in_place);
    int number = hook->spelling->operator;
    if (thread.pending && (PyArray_IsScalar(args[0], Double) || PyArray_IsScalar(args[1], Double)))
        return apply(hook, hook->spelling, args, count, NULL, in_place); /* it may warn */
    return (in_place ? operators[number].in_place : operators[number].binary)(args[0], args[1]);
}

HOOK(operator_hook)
{
    return apply_operator((Hook *)self, args, (int)PyVectorcall_NARGS(nargsf), 0);
}

HOOK(in_place_hook)
{
    return apply_operator((Hook *)self, args, 2, 1);
}

static int must_take_care(void)
{
    return thread.pending || thread.held || thread.residency;
}

static int wraps_function(PyObject *method)
{
    PyObject *wrapped = PyObject_GetAttrString(method, "__func__");
    int is_function = wrapped && PyFunction_Check(wrapped);
    Py_XDECREF(wrapped);
    PyErr_Clear();
    return is_function;
}

static int is_plain_descriptor(PyObject *found)
{
    return !found || !Py_TYPE(found)->tp_descr_get || PyFunction_Check(found) ||
           Py_IS_TYPE(found, &PyMemberDescr_Type) ||
           strstr(Py_TYPE(found)->tp_name, "collections._tuplegetter") ||
           Py_IS_TYPE(found, &PyMethodDescr_Type) || Py_IS_TYPE(found, &PyStaticMethod_Type) ||
           (Py_IS_TYPE(found, &PyClassMethod_Type) && wraps_function(found));
}

/* Whether reading the attribute runs no code and reads no array's memory. */
static int is_plain_attribute(PyObject *owner, PyObject *name)
{
    PyTypeObject *type = Py_TYPE(owner);
    if (type == &PyArray_Type || kind_of(owner) == SCALAR || PyArray_DescrCheck(owner))
        return 1;
    if (type == &PyModule_Type)
        return PyDict_GetItem(PyModule_GetDict(owner), name) != NULL;
    if (type == &PyType_Type)
        return is_plain_descriptor(_PyType_Lookup((PyTypeObject *)owner, name));
    if (type->tp_getattro != PyObject_GenericGetAttr)
        return 0;
    PyObject *found = _PyType_Lookup(type, name);
    /* Binding a compiled method runs no code of the user's. */
    return is_plain_descriptor(found) || PyDict_GetItem(shared.spellings, found);
}

/* An attribute, or an item of something that is no array. */
static PyObject *read_for_recorder(Hook *hook, PyObject *owner, PyObject *key, int is_plain, binaryfunc read)
{
    if (!is_plain && tell_recorder(hook, names.before_use, owner, NULL, NULL) < 0)
        return NULL;
    PyObject *value = read(owner, key);
    if (value && tell_recorder(hook, names.read, owner, key, value) < 0)
        Py_CLEAR(value);
    return value;
}

/* A new reference to the Python function that gets the attribute, or NULL. */
static PyObject *getter_of(PyObject *owner, PyObject *name)
{
    PyTypeObject *type = Py_TYPE(owner);
    int may_have_one = type->tp_flags & Py_TPFLAGS_HEAPTYPE && type->tp_getattro == PyObject_GenericGetAttr;
    PyObject *found = may_have_one ? _PyType_Lookup(type, name) : NULL;
    PyObject *getter =
        found && Py_IS_TYPE(found, &PyProperty_Type) ? PyObject_GetAttr(found, names.fget) : NULL;
    if (getter && !PyFunction_Check(getter))
        Py_CLEAR(getter);
    return getter;
}

static PyObject *get_attribute(Hook *hook, PyObject *owner)
{
    if (only_picks(owner, hook->name, 1))
        return PyObject_GetAttr(owner, hook->name);
    PyObject *getter = getter_of(owner, hook->name);
    if (getter) {
        Py_SETREF(getter, call_unnamed(hook, getter, &owner, 1, NULL));
        return getter;
    }
    if (must_take_care() && !is_plain_attribute(owner, hook->name) && settle(hook) < 0)
        return NULL;
    if (!recordings)
        return PyObject_GetAttr(owner, hook->name);
    return read_for_recorder(hook, owner, hook->name, is_plain_attribute(owner, hook->name),
                             PyObject_GetAttr);
}

HOOK(attribute_hook)
{
    Hook *hook = (Hook *)self;
    thread.effort.hooks++;
    if (Py_IS_TYPE(args[0], &DeferredType) && is_labelled(args[0])) {
        PyObject *owner = value_of(args[0]), *attribute = owner ? get_attribute(hook, owner) : NULL;
        Py_XDECREF(owner);
        return attribute;
    }
    if (hook->array_method != Py_None && (PyArray_CheckExact(args[0]) || Py_IS_TYPE(args[0], &DeferredType) ||
                                          is_chunked_array(NULL, args[0])))
        return PyMethod_New(hook->array_method, args[0]); /* for the call hook that follows */
    return get_attribute(hook, args[0]);
}

static int is_integer(PyObject *object)
{
    return PyLong_CheckExact(object) || (kind_of(object) == SCALAR && PyArray_IsScalar(object, Integer));
}

static int is_plain_slice(PyObject *object)
{
    if (!PySlice_Check(object))
        return 0;
    PySliceObject *slice = (PySliceObject *)object;
    return (slice->start == Py_None || is_integer(slice->start)) &&
           (slice->stop == Py_None || is_integer(slice->stop)) &&
           (slice->step == Py_None || is_integer(slice->step));
}

typedef enum { VIEW, ELEMENT, ADVANCED, NOT_WRITABLE } Indexing;

static Indexing indexing_of(PyObject *array, PyObject *index)
{
    int is_tuple = PyTuple_CheckExact(index), integers = 0;
    Py_ssize_t length = is_tuple ? PyTuple_GET_SIZE(index) : 1;
    for (Py_ssize_t i = 0; i < length; i++) {
        PyObject *item = is_tuple ? ITEM(index, i) : index;
        if (is_integer(item))
            integers++;
        else if (item != Py_None && item != Py_Ellipsis && !is_plain_slice(item))
            return ADVANCED;
    }
    return integers == length && integers == PyArray_NDIM((PyArrayObject *)array) ? ELEMENT : VIEW;
}

static int is_plain_key(PyObject *key)
{
    if (!PyTuple_CheckExact(key))
        return PyUnicode_CheckExact(key) || key == Py_None || kind_of(key) == SCALAR || is_plain_slice(key);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(key); i++)
        if (PyTuple_CheckExact(ITEM(key, i)) || !is_plain_key(ITEM(key, i)))
            return 0;
    return 1;
}

static int is_plain_container(PyObject *container, PyObject *key)
{
    return (PyDict_CheckExact(container) || PyList_CheckExact(container) || PyTuple_CheckExact(container) ||
            PyUnicode_CheckExact(container) || PyRange_Check(container)) &&
           is_plain_key(key);
}

static int prepare_container(Hook *hook, PyObject *container, PyObject *key)
{
    return !must_take_care() || is_plain_container(container, key) ? 0 : settle(hook);
}

static PyObject *view_of(PyObject *array, PyObject *index)
{
    Part part;
    return find_part(&part, array, index) ? read_part(&part, array) : PyObject_GetItem(array, index);
}

/* It is too quick to time. */
static int count_element(Hook *hook, OpSpelling *spelling, PyObject *array)
{
    Dispatcher *dispatcher = dispatcher_for(spelling);
    Counter *counter = dispatcher ? find_counter(hook, dispatcher, spelling, reasons.ELEMENTS) : NULL;
    int status = counter ? count(counter, PyArray_ITEMSIZE((PyArrayObject *)array), 0) : -1;
    thread.effort.gains += counter && dispatcher->min_size == 0;
    Py_XDECREF(counter);
    Py_XDECREF(dispatcher);
    return status;
}

/* On a device, a plain copy or fill is launched like any expression. */
static int is_kernel(PyObject *view, PyObject *value)
{
    if (!thread.residency || recordings || whereabouts(&view, 1) != RESIDENT)
        return 0;
    if (kind_of(value) != ARRAY)
        return is_number(value) && PyArray_ISFLOAT((PyArrayObject *)view) &&
               (PyArray_TYPE((PyArrayObject *)view) == NPY_DOUBLE || !PyArray_IsScalar(value, Double));
    int ndim = PyArray_NDIM((PyArrayObject *)value);
    return ndim && ndim <= PyArray_NDIM((PyArrayObject *)view) &&
           PyArray_TYPE((PyArrayObject *)value) == PyArray_TYPE((PyArrayObject *)view);
}

/* `args` are the array, the index and, for a store, the value. */
static PyObject *index_array(Hook *hook, OpSpelling *spelling, PyObject *const *args, int nargs,
                                Indexing indexing)
{
    Dispatcher *dispatcher = dispatcher_for(spelling);
    if (!dispatcher || (indexing != ELEMENT && flush_pending() < 0)) {
        Py_XDECREF(dispatcher);
        return NULL;
    }
    Call call = {spelling, spelling->function, args, nargs, .reused = -1};
    PyObject *result = NULL;
    if (recordings && record_begin(hook, &call) < 0) {
        Py_DECREF(dispatcher);
        return NULL;
    }
    if (indexing == VIEW) { /* a store, which concerns the view alone */
        call = (Call){spelling, NULL, args + 2, 1, NULL, view_of(args[0], args[1]), -1, 0, call.record};
        result = !call.target                      ? NULL
                 : is_kernel(call.target, args[2]) ? apply(hook, SETITEM, args + 2, 1, call.target, 0)
                                                   : run_call(hook, dispatcher, &call, reasons.PLAIN_COPY);
        Py_XDECREF(call.target);
    }
    else if (indexing == NOT_WRITABLE)
        result = run_call(hook, dispatcher, &call, reasons.NUMPY_RAISES);
    else if (indexing == ADVANCED ||
             (thread.residency && !(is_aloof(args[0], 0) && is_aloof(args[nargs - 1], 1))))
        result = run_call(hook, dispatcher, &call, indexing == ADVANCED ? NULL : reasons.ELEMENTS);
    else if (count_element(hook, spelling, args[0]) == 0)
        result = perform(&call);
    result = record_end(call.record, result);
    Py_DECREF(dispatcher);
    return result;
}

static PyObject *get_view(Hook *hook, PyObject *const *args)
{
    Call call = {GETITEM, NULL, args, 2, .reused = -1};
    if (recordings && record_begin(hook, &call) < 0)
        return NULL;
    PyObject *view = view_of(args[0], args[1]);
    return call.record ? record_end(call.record, view) : view;
}

static PyObject *get_item(Hook *hook, PyObject *const *args)
{
    if (kind_of(args[0]) == ARRAY) {
        Part part;
        if (!recordings && find_part(&part, args[0], args[1]) && (part.ndim || !is_stale(args[0])))
            return part.ndim || count_element(hook, GETITEM, args[0]) == 0 ? read_part(&part, args[0])
                                                                                  : NULL;
        Indexing indexing = indexing_of(args[0], args[1]);
        return indexing == VIEW ? get_view(hook, args)
                                : index_array(hook, GETITEM, args, 2, indexing);
    }
    if (!PyArray_Check(args[0]) && is_chunked_array(NULL, args[0]))
        return index_array(hook, GETITEM, args, 2, ADVANCED);
    if (only_picks(args[0], args[1], 0))
        return PyObject_GetItem(args[0], args[1]);
    if (Py_TYPE(args[0])->tp_flags & Py_TPFLAGS_HEAPTYPE && !PyArray_Check(args[0])) {
        PyObject *method = _PyType_Lookup(Py_TYPE(args[0]), names.__getitem__);
        if (method && (PyArray_CheckExact(args[1]) || is_labelled(args[1])) && is_labelled(args[0])) {
            PyObject *bound = PyMethod_New(method, args[0]);
            PyObject *result = bound ? call_labelled(hook, bound, args + 1, 1, NULL) : NULL;
            Py_XDECREF(bound);
            if (result || PyErr_Occurred())
                return result;
        }
        if (method && PyFunction_Check(method))
            return call_unnamed(hook, method, args, 2, NULL);
    }
    if (prepare_container(hook, args[0], args[1]) < 0)
        return NULL;
    if (!recordings)
        return PyObject_GetItem(args[0], args[1]);
    return read_for_recorder(hook, args[0], args[1], is_plain_container(args[0], args[1]), PyObject_GetItem);
}

HOOK(item_hook)
{
    thread.effort.hooks++;
    return get_item((Hook *)self, args);
}

static PyObject *set_item(Hook *hook, PyObject *container, PyObject *index, PyObject *value)
{
    if (kind_of(container) == ARRAY) {
        PyObject *args[] = {container, index, value};
        return index_array(hook, SETITEM, args, 3,
                              is_writable(container) ? indexing_of(container, index) : NOT_WRITABLE);
    }
    if (is_chunked_array(NULL, container)) {
        PyObject *args[] = {container, index, value};
        return index_array(hook, SETITEM, args, 3, ADVANCED);
    }
    if (recordings && (tell_recorder(hook, names.before_use, index, NULL, NULL) < 0 ||
                       (!is_plain_container(container, index) &&
                        tell_recorder(hook, names.before_use, container, NULL, NULL) < 0)))
        return NULL;
    int iterates = PySlice_Check(index); /* over the value */
    if ((iterates ? settle(hook) : prepare_container(hook, container, index)) < 0 ||
        PyObject_SetItem(container, index, value) < 0)
        return NULL;
    Py_RETURN_NONE;
}

/* The view that a deferred value can be computed straight into, or NULL. */
static PyObject *view_for(Hook *hook, Deferred *value, PyObject *container, PyObject *index)
{
    if (value->value || value->labels || kind_of(container) != ARRAY || !is_writable(container) ||
        indexing_of(container, index) != VIEW)
        return NULL;
    PyObject *args[] = {container, index};
    PyArrayObject *view = (PyArrayObject *)get_view(hook, args);
    PyErr_Clear(); /* the store raises it again */
    if (view && (PyArray_NDIM(view) != value->ndim ||
                 !PyArray_CompareLists(PyArray_DIMS(view), value->shape, value->ndim)))
        Py_CLEAR(view);
    return (PyObject *)view;
}

/* (value, container, index), in Python's order of evaluation. */
HOOK(store_item_hook)
{
    Hook *hook = (Hook *)self;
    thread.effort.hooks++;
    PyObject *view =
        Py_IS_TYPE(args[0], &DeferredType) ? view_for(hook, (Deferred *)args[0], args[1], args[2]) : NULL;
    PyObject *value = view ? NULL : value_of(args[0]);
    PyObject *done = view    ? apply(hook, SETITEM, args, 1, view, 0)
                     : value ? set_item(hook, args[1], args[2], value)
                             : NULL;
    Py_XDECREF(view);
    Py_XDECREF(value);
    Py_XDECREF(done);
    return done ? Py_NewRef(Py_None) : NULL;
}

/* `hook[container, index] = value`, or for an update `hook[loaded, operand] = None`. It is spelled as a store
 * since pandas looks at its caller's instruction before it warns of a chained assignment. */
int hook_store(Hook *hook, PyObject *pair, PyObject *value)
{
    PyObject *args[] = {value, ITEM(pair, 0), ITEM(pair, 1)};
    PyObject *done = hook->vectorcall == update_hook ? update_hook((PyObject *)hook, args + 1, 2, NULL)
                                                     : store_item_hook((PyObject *)hook, args, 3, NULL);
    Py_XDECREF(done);
    return done ? 0 : -1;
}

/* The first half of `x[i] += v` or `x.name += v`: gives (the old value, x, i or the name). */
HOOK(load_hook)
{
    Hook *hook = (Hook *)self;
    thread.effort.hooks++;
    if (hook->name == Py_None)
        return Py_BuildValue("NOO", get_item(hook, args), args[0], args[1]);
    return Py_BuildValue("NO", get_attribute(hook, args[0]), args[0]);
}

static int prepare_to_set(Hook *hook, PyObject *owner, PyObject *name)
{
    int is_plain = Py_TYPE(owner)->tp_setattro == PyObject_GenericSetAttr &&
                   is_plain_descriptor(_PyType_Lookup(Py_TYPE(owner), name));
    PyObject *found = is_plain ? _PyType_Lookup(Py_TYPE(owner), name) : NULL;
    if (is_plain && (!found || !Py_TYPE(found)->tp_descr_set || Py_IS_TYPE(found, &PyMemberDescr_Type)))
        return 0;
    return barrier(hook) < 0 ? -1 : tell_recorder(hook, names.before_set, owner, name, NULL);
}

static int full_guard(Hook *hook, PyObject *value)
{
    return barrier(hook) < 0 ? -1 : tell_recorder(hook, names.barrier, value, hook->read_later, NULL);
}

/* Passes a value on, once the residency's method that `guard` names has seen it. With no guard, the value is
 * about to have the attribute `name` set. */
HOOK(guard_hook)
{
    Hook *hook = (Hook *)self;
    PyObject *value = PyVectorcall_NARGS(nargsf) ? args[0] : Py_None;
    thread.effort.hooks++;
    if (!IS_WATCHED)
        return Py_NewRef(value);
    int status = 0;
    if (hook->guard == Py_None)
        status = prepare_to_set(hook, value, hook->name);
    else if (hook->guard == names.barrier)
        status = full_guard(hook, value);
    else if (kind_of(value) != SCALAR || recordings)
        status = watch(hook, hook->guard, value, NULL);
    return status < 0 ? NULL : Py_NewRef(value);
}

/* `with hook:` ends in a barrier, or with `may_defer`, only where an error leaves it. Unlike `try`, that
 * leaves a frame at the line that raised. */
PyObject *hook_exit(Hook *hook, PyObject *const *args, Py_ssize_t nargs)
{
    int has_raised = nargs && args[0] != Py_None;
    return (has_raised || !hook->may_defer) && full_guard(hook, Py_None) < 0 ? NULL : Py_NewRef(Py_None);
}

/* The second half: takes what the first gave, and `v`. */
HOOK(update_hook)
{
    Hook *hook = (Hook *)self;
    PyObject *old = ITEM(args[0], 0), *owner = ITEM(args[0], 1), *operands[] = {old, args[1]};
    PyObject *value = apply_operator(hook, operands, 2, 1), *result = NULL;
    if (!value)
        return NULL;
    if (hook->name != Py_None)
        result = (IS_WATCHED && prepare_to_set(hook, owner, hook->name) < 0) ||
                         PyObject_SetAttr(owner, hook->name, value) < 0
                     ? NULL
                     : Py_NewRef(Py_None);
    else if (value == old && kind_of(owner) == ARRAY && is_writable(owner) &&
             indexing_of(owner, ITEM(args[0], 2)) == VIEW)
        result = Py_NewRef(Py_None); /* storing a view into itself changes nothing */
    else
        result = set_item(hook, owner, ITEM(args[0], 2), value);
    Py_DECREF(value);
    return result;
}
