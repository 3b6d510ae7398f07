/* The types whose members Python sets by keyword and C reads by name. `_hooks.pyi` says what each means. */
#include "hooks.h"

static PyMemberDef *members_of(PyTypeObject *type)
{
    while (type->tp_flags & Py_TPFLAGS_HEAPTYPE)
        type = type->tp_base;
    return type->tp_members;
}

/* Its members are None, 0 or False. */
PyObject *record_new(PyTypeObject *type, PyObject *args, PyObject *kwargs)
{
    PyObject *record = type->tp_alloc(type, 0);
    for (PyMemberDef *member = members_of(type); record && member->name; member++)
        if (member->type == T_OBJECT)
            *(PyObject **)((char *)record + member->offset) = Py_NewRef(Py_None);
    return record;
}

int record_init(PyObject *record, PyObject *args, PyObject *kwargs)
{
    PyObject *name, *value;
    for (Py_ssize_t position = 0; kwargs && PyDict_Next(kwargs, &position, &name, &value);)
        if (PyObject_SetAttr(record, name, value) < 0)
            return -1;
    return 0;
}

void record_dealloc(PyObject *record)
{
    for (PyMemberDef *member = members_of(Py_TYPE(record)); member->name; member++)
        if (member->type == T_OBJECT)
            Py_XDECREF(*(PyObject **)((char *)record + member->offset));
    Py_TYPE(record)->tp_free(record);
}

#define M(name) MEMBER(Dispatcher, name)
PyTypeObject DispatcherType = {
    RECORD(Dispatcher, M(min_size), M(serial), M(accelerates), M(fuses), M(verifies), M(adaptive),
           M(has_device), M(takes_calls), M(decomposed), M(compiles), M(threads),
           M(compiled_size), M(chunked_types)),
    .tp_flags = Py_TPFLAGS_BASETYPE,
};
#undef M

#define M(name) MEMBER(OpSpelling, name)
PyTypeObject OpSpellingType = {RECORD(OpSpelling, M(op), M(function), M(reason), M(arity), M(operator),
                                      M(size_at), M(sides), M(is_fusable), M(is_view), M(is_outer),
                                      M(is_indexing),
                                      M(attrs), M(spelled), M(origin))};
#undef M

#define M(name) MEMBER(TypedOp, name)
PyTypeObject TypedOpType = {RECORD(TypedOp, M(refusal), M(dtype), M(lowest), M(highest), M(stride_sensitive),
                                   M(whole_from), M(reduces), M(reads_floats), M(check), M(seconds),
                                   M(spelling), M(loop), M(place))};
#undef M

#define M(name) MEMBER(Plan, name)
PyTypeObject PlanType = {RECORD(Plan, M(launch), M(reason), M(fallback), M(splits), M(shape_generic),
                                M(shares), M(backend), M(job))};
#undef M

#define M(name) MEMBER(Share, name)
PyTypeObject ShareType = {RECORD(Share, M(counter), M(nbytes), M(time), M(item_bytes), M(smaller))};
#undef M

#define M(name) MEMBER(Outcome, name)
PyTypeObject OutcomeType = {RECORD(Outcome, M(result), M(backend), M(reason), M(on_success))};
#undef M

#define M(name) MEMBER(Binding, name)
PyTypeObject BindingType = {RECORD(Binding, M(spelling), M(operands), M(out))};
#undef M

#define M(name) MEMBER(Unwrapped, name)
PyTypeObject UnwrappedType = {RECORD(Unwrapped, M(spelling), M(operands), M(labels))};
#undef M

#define M(name) MEMBER(Callback, name)
PyTypeObject CallbackType = {RECORD(Callback, M(note), M(may_be_long))};
#undef M

#define M(name) MEMBER(RewrittenFunction, name)
PyTypeObject RewrittenFunctionType = {RECORD(RewrittenFunction, M(original), M(code), M(note))};
#undef M
