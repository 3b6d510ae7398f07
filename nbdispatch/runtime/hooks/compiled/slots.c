/* Between objects and slots, and who owns what. */
#include "frame.h"

static PyObject *new_view(Word *slot)
{
    Strided view = strided(slot);
    PyArrayObject *parent = (PyArrayObject *)slot[REFERENCE].object;
    PyObject *array =
        PyArray_NewFromDescr(&PyArray_Type, (PyArray_Descr *)Py_NewRef(PyArray_DESCR(parent)), view.ndim,
                             view.shape, view.strides, view.data, PyArray_FLAGS(parent), NULL);
    if (array && PyArray_SetBaseObject((PyArrayObject *)array, Py_NewRef(parent)) < 0)
        Py_CLEAR(array);
    return array;
}

static PyObject *box_composite(Frame *frame, Layout *layout)
{
    Py_ssize_t count = PyTuple_GET_SIZE(layout->items);
    PyObject *items = PyTuple_New(count);
    for (Py_ssize_t i = 0; items && i < count; i++)
        if (!(ITEM(items, i) = box(frame, frame->words + WORD_AT(layout->items, i))))
            Py_CLEAR(items);
    if (items && layout->type == (PyObject *)&PyList_Type)
        Py_SETREF(items, PySequence_List(items));
    else if (items && layout->type != (PyObject *)&PyTuple_Type)
        Py_SETREF(items, PyObject_Call(layout->type, items, NULL));
    return items;
}

static Py_NO_INLINE PyObject *box_any(Frame *frame, Word *slot)
{
    Layout *layout = slot[LAYOUT].layout;
    PyObject *scalar;
    switch (layout ? layout->form : UNBOUND) {
    case UNBOUND:
        return Py_NewRef(shared.unbound);
    case BOOL:
        return PyBool_FromLong(*(char *)(slot + PARTS));
    case FLOAT:
        return PyFloat_FromDouble(slot[PARTS].real);
    case COMPLEX:
        return PyComplex_FromDoubles(slot[PARTS].real, slot[PARTS + 1].real);
    case CHAR:
        return PyUnicode_FromOrdinal((int)slot[PARTS].integer);
    case NUMPY:
        if (layout->dtype->type_num != NPY_DOUBLE)
            return PyArray_Scalar(slot + PARTS, layout->dtype, NULL);
        if ((scalar = PyArrayScalar_New(Double)))
            PyArrayScalar_VAL(scalar, Double) = slot[PARTS].real;
        return scalar;
    case VIEW:
        return new_view(slot);
    case CONSTANT:
        return Py_NewRef(layout->type);
    case COMPOSITE:
        return box_composite(frame, layout);
    default:
        return Py_NewRef(slot[REFERENCE].object);
    }
}

/* A new reference. */
PyObject *box(Frame *frame, Word *slot)
{
    Layout *layout = slot[LAYOUT].layout;
    return layout && layout->form == INT ? PyLong_FromLongLong(slot[PARTS].integer) : box_any(frame, slot);
}

static inline int is_nan(Layout *layout, Word *slot)
{
    int kind = layout->form == NUMPY ? layout->dtype->type_num : -1;
    if (layout->form == COMPLEX || kind == NPY_CDOUBLE)
        return isnan(slot[PARTS].real) || isnan(slot[PARTS + 1].real);
    return kind == NPY_FLOAT ? isnan(*(float *)(slot + PARTS))
                             : (layout->form == FLOAT || kind == NPY_DOUBLE) && isnan(slot[PARTS].real);
}

static inline int fits(PyObject *object, Layout *layout, Word *slot)
{
    PyArrayObject *array = (PyArrayObject *)object;
    int overflows = 0;
    switch (layout->form) {
    case UNBOUND:
        return object == shared.unbound;
    case CONSTANT:
        return object == layout->type;
    case OBJECT:
        return object != shared.unbound;
    case FUNCTION:
        return PyFunction_Check(object) && PyFunction_GET_CODE(object) == layout->type;
    case NDARRAY:
        return PyArray_CheckExact(object) && PyArray_NDIM(array) == layout->ndim &&
               PyArray_TYPE(array) == layout->dtype->type_num && PyArray_ISBEHAVED_RO(array) &&
               !PyDataType_METADATA(PyArray_DESCR(array));
    }
    if ((PyObject *)Py_TYPE(object) != layout->type)
        return 0;
    switch (layout->form) {
    case BOOL:
        slot[PARTS].integer = object == Py_True;
        break;
    case INT:
        slot[PARTS].integer =
            is_small_number(object) ? small_number(object) : PyLong_AsLongLongAndOverflow(object, &overflows);
        break;
    case COMPLEX:
        slot[PARTS].real = ((PyComplexObject *)object)->cval.real;
        slot[PARTS + 1].real = ((PyComplexObject *)object)->cval.imag;
        break;
    case FLOAT:
        slot[PARTS].real = PyFloat_AS_DOUBLE(object);
        break;
    case NUMPY:
        if (PyDataType_ELSIZE(layout->dtype) == sizeof(Word))
            memcpy(slot + PARTS, &PyArrayScalar_VAL(object, Double), sizeof(Word));
        else
            PyArray_ScalarAsCtype(object, slot + PARTS);
    }
    return !overflows;
}

/* A NaN that others may hold stays an object, since containers find it by its identity alone. */
static inline int unbox_as(PyObject *object, PyObject *layouts, Word *slot, int is_new)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(layouts); i++)
        if (fits(object, (Layout *)ITEM(layouts, i), slot) &&
            (is_new || !is_nan((Layout *)ITEM(layouts, i), slot))) {
            slot[LAYOUT].object = ITEM(layouts, i);
            slot[REFERENCE].object = object;
            return 1;
        }
    return 0;
}

/* By the first layout that fits. The slot borrows the object. */
int unbox(PyObject *object, PyObject *layouts, Word *slot)
{
    return unbox_as(object, layouts, slot, 0);
}

int unbox_result(Frame *frame, Operation *op, PyObject *object)
{
    int is_new = Py_REFCNT(object) == 1 && frame->words[op->kept].object == object;
    if (unbox_as(object, op->layouts, OUT, is_new))
        return 1;
    Py_XSETREF(frame->culprit, Py_NewRef(object));
    return 0;
}

/* It has no way to fail, since it comes in the midst of an assignment. */
PyObject *nan_object(Frame *frame, Operation *op)
{
    PyObject *object = box(frame, ARG(0));
    if (!object)
        Py_FatalError("no memory for a float");
    keep(frame, frame->words + op->kept, object);
    return object;
}

/* A float that only its container holds can take the new value, and no one can tell. An int may have it. */
int overwrite_in_place(PyObject *old, Word *slot)
{
    Layout *layout = slot[LAYOUT].layout;
    if (old && layout->form == INT && PyLong_CheckExact(old) && is_small_number(old))
        return small_number(old) == slot[PARTS].integer;
    if (!old || Py_REFCNT(old) != 1 || (PyObject *)Py_TYPE(old) != layout->type ||
        layout->form == INSTANCE || !(layout->form == FLOAT || Py_IS_TYPE(old, &PyDoubleArrType_Type)))
        return 0;
    ((PyFloatObject *)old)->ob_fval = slot[PARTS].real;
    return 1;
}

/* Whether other code can see when it dies. */
int is_fragile(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type->tp_finalize)
        return 1;
    return type->tp_weaklistoffset && !PyType_Check(object) && !PyModule_Check(object) &&
           *(PyObject **)((char *)object + type->tp_weaklistoffset);
}

#define MOST_ITEMS_SEEN 64
#define MOST_ITEMS_DYING 200000

static int dies_unseen(PyObject *object, int depth)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type == &PyFloat_Type || type == &PyLong_Type || type == &PyUnicode_Type || type == &PyComplex_Type ||
        type == &PyDoubleArrType_Type || type == &Int64Type || type == &PyCDoubleArrType_Type)
        return 1;
    if (type == &PyArray_Type) {
        PyObject *base = PyArray_BASE((PyArrayObject *)object);
        return PyTypeNum_ISNUMBER(PyArray_TYPE((PyArrayObject *)object)) && !is_fragile(object) &&
               (!base || Py_REFCNT(base) > 1 || dies_unseen(base, depth));
    }
    int is_unseen =
        (type == &PyList_Type || type == &PyTuple_Type) && depth < 2 && Py_SIZE(object) <= MOST_ITEMS_SEEN;
    for (Py_ssize_t i = 0; is_unseen && i < Py_SIZE(object); i++)
        is_unseen = dies_unseen(PySequence_Fast_GET_ITEM(object, i), depth + 1);
    return is_unseen;
}

/* A death that may run any code waits for a pause. */
void drop(Frame *frame, PyObject *object)
{
    if (object && Py_REFCNT(object) == 1 && !dies_unseen(object, 0)) {
        if ((!frame->dying && !(frame->dying = PyList_New(0))) || PyList_Append(frame->dying, object) < 0)
            return PyErr_Clear(); /* out of memory: it leaks */
        Py_ssize_t length = PyList_Check(object) || PyTuple_Check(object) ? Py_SIZE(object)
                            : PyDict_Check(object)                        ? PyDict_GET_SIZE(object)
                            : PyAnySet_Check(object)                      ? PySet_GET_SIZE(object)
                                                                          : 1;
        frame->is_overdue |= (frame->items_dying += length) > MOST_ITEMS_DYING;
    }
    Py_XDECREF(object);
}

void keep(Frame *frame, Word *word, PyObject *owned)
{
    PyObject *old = word->object;
    word->object = owned;
    drop(frame, old);
}

void hold(Frame *frame, Word *word, PyObject *object)
{
    if (word->object != object)
        keep(frame, word, Py_NewRef(object));
}

/* Gives 0. The interpreter will meet an op's own error again, but not one from a signal. */
int failed(Frame *frame)
{
    PyObject *own[] = {PyExc_ArithmeticError, PyExc_ValueError,  PyExc_TypeError,     PyExc_LookupError,
                       PyExc_AttributeError,  PyExc_MemoryError, PyExc_RecursionError};
    for (size_t i = 0; PyErr_Occurred() && i < sizeof own / sizeof *own; i++)
        if (PyErr_ExceptionMatches(own[i]))
            PyErr_Clear();
    if (without_our_frames(PyErr_Occurred() ? NULL : Py_None) == NULL)
        Py_XSETREF(frame->error, take_error());
    return 0;
}
