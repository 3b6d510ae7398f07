/* Helpers for lists, dicts, strings, attributes and calls. None of them runs any code of the user's. */
#include "frame.h"

#define MOST_NESTING 4
#define MOST_MISSES 64
#define LARGEST_CACHED_INT 256
#define CALLS_BETWEEN_CLOCKS 8

/* Whether NumPy and the builtins can hash, compare, convert and print it by themselves. */
static int is_plain(Frame *frame, PyObject *object, int depth)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type == &PyLong_Type || type == &PyUnicode_Type || type == &PyFloat_Type)
        return 1;
    if (type == &PyArray_Type) {
        npy_intp size = size_of((PyArrayObject *)object); /* NumPy warns of some ops on empty ones */
        return PyTypeNum_ISNUMBER(PyArray_TYPE((PyArrayObject *)object)) && size && is_small(frame, size);
    }
    if ((type != &PyList_Type && type != &PyTuple_Type && kind_of(object) == SCALAR) || object == Py_None ||
        object == Py_Ellipsis || type == &PyRange_Type || type == &PyBytes_Type ||
        PyArray_DescrCheck(object) || type == &PyUnicodeArrType_Type)
        return 1;
    if (type == &PyType_Type)
        return !(((PyTypeObject *)object)->tp_flags & Py_TPFLAGS_HEAPTYPE);
    if (depth == MOST_NESTING)
        return 0;
    if (type == &PySlice_Type) {
        PySliceObject *slice = (PySliceObject *)object;
        return is_plain(frame, slice->start, depth + 1) && is_plain(frame, slice->stop, depth + 1) &&
               is_plain(frame, slice->step, depth + 1);
    }
    int is_sequence = type == &PyList_Type || type == &PyTuple_Type;
    if (!is_sequence && !PyAnySet_CheckExact(object) && type != &PyDictValues_Type &&
        type != &PyDictKeys_Type)
        return 0;
    PyObject *items = is_sequence ? Py_NewRef(object) : PySequence_Tuple(object);
    int plain = items != NULL;
    for (Py_ssize_t i = 0; plain && i < PySequence_Fast_GET_SIZE(items); i++)
        plain = is_plain(frame, PySequence_Fast_GET_ITEM(items, i), depth + 1);
    Py_XDECREF(items);
    return plain;
}

static int give(Frame *frame, Operation *op, PyObject *owned)
{
    if (!owned)
        return failed(frame);
    keep(frame, frame->words + op->kept, owned);
    return unbox_result(frame, op, owned);
}

/* Calls a reviewed function, under an errstate that raises where the user's would report. */
HELPER(call_object)
{
    if (op->shortcut && ((int (*)(Frame *, Operation *))op->shortcut)(frame, op))
        return 1;
    if (++frame->calls % CALLS_BETWEEN_CLOCKS == 0)
        frame->is_overdue |= now() > frame->resumed_at + costs.SECONDS_BEFORE_LEAVING;
    if ((frame->is_stale = frame->is_overdue) || frame->error)
        return 0;
    PyObject *args[MOST_ARGS], *result = NULL, *keywords = op->keywords == Py_None ? NULL : op->keywords;
    int count = 0, is_ready = 1;
    for (; is_ready && count < ARG_COUNT; count++)
        is_ready = (args[count] = box(frame, ARG(count))) &&
                   (op->unchecked >> count & 1 || is_plain(frame, args[count], 0));
    if (is_ready && op->is_on_heap && PyList_GET_SIZE(args[0])) /* its other items are taken to be alike */
        is_ready = is_plain(frame, PyList_GET_ITEM(args[0], 0), 0);
    if (is_ready && op->may_raise && !frame->token)
        is_ready = (frame->token = PyContextVar_Set(shared.errstate, frame->raising)) != NULL;
    if (is_ready)
        result = PyObject_Vectorcall(op->callee, args, count - (keywords ? PyTuple_GET_SIZE(keywords) : 0),
                                     keywords);
    if (is_ready && !result && op->is_final)
        Py_XSETREF(frame->error, take_error());
    while (count--)
        Py_XDECREF(args[count]);
    return give(frame, op, result);
}

/* The same value as an object, or by other layouts. */
HELPER(box_slot)
{
    return give(frame, op, box(frame, ARG(0)));
}

/* Borrowed. Dicts of one kind have a key at the same position, so the latest is tried first. */
static PyObject *entry_by_hint(PyObject *dict, PyObject *key, Operation *op)
{
    Py_ssize_t position = op->hint;
    PyObject *found, *value;
    if (PyDict_Next(dict, &position, &found, &value) && found == key)
        return value;
    if (op->misses < MOST_MISSES && PyDict_GET_SIZE(dict) <= MOST_MISSES) {
        op->misses++;
        for (position = 0; PyDict_Next(dict, &position, &found, &value);)
            if (found == key)
                op->hint = position - 1;
    }
    return PyDict_GetItemWithError(dict, key);
}

static PyObject *found_or_unbound(Frame *frame, PyObject *value)
{
    return value ? value : !PyErr_Occurred() ? shared.unbound : (failed(frame), NULL);
}

/* Borrowed, or NULL. The int of the latest search serves the next, since making one takes as long as that. */
static inline PyObject *key_to_find(Frame *frame, Operation *op)
{
    Word *slot = ARG(1), *kept = frame->words + op->kept + 1;
    int64_t number = slot[LAYOUT].layout->form == INT ? slot[PARTS].integer : 0;
    if (number > LARGEST_CACHED_INT && number < PyLong_BASE) {
        if (!kept->object && !(kept->object = PyLong_FromLong(PyLong_BASE - 1)))
            return NULL;
        ((PyLongObject *)kept->object)->INT_DIGITS[0] = (digit)number;
        return kept->object;
    }
    PyObject *key = box(frame, slot);
    keep(frame, kept + 1, key);
    return key && is_plain(frame, key, 0) ? key : NULL;
}

/* By the key in `op->callee`. */
FINDER(find_entry)
{
    return found_or_unbound(frame, entry_by_hint(ARG(0)[REFERENCE].object, op->callee, op));
}

/* Of a dict. Machine code reads lists and tuples itself. */
FINDER(find_item)
{
    PyObject *key = key_to_find(frame, op);
    return key ? found_or_unbound(frame, PyDict_GetItemWithError(ARG(0)[REFERENCE].object, key))
               : (failed(frame), NULL);
}

/* Of a set: the key stands for itself. */
FINDER(find_member)
{
    PyObject *key = key_to_find(frame, op);
    int found = key ? PySet_Contains(ARG(0)[REFERENCE].object, key) : -1;
    return found < 0 ? (failed(frame), NULL) : found ? key : shared.unbound;
}

static int store_entry(Frame *frame, Operation *op, PyObject *dict, PyObject *key, Word *slot)
{
    PyObject *old = op->callee == Py_None ? PyDict_GetItemWithError(dict, key) : entry_by_hint(dict, key, op);
    if (overwrite_in_place(old, slot))
        return 1;
    if (PyErr_Occurred() || (old && is_fragile(old)))
        return failed(frame);
    PyObject *value = box(frame, slot);
    Py_XINCREF(old);
    int status = value ? PyDict_SetItem(dict, key, value) : -1;
    Py_XDECREF(value);
    drop(frame, old);
    return status == 0 || failed(frame);
}

static int store_reference(Frame *frame, PyObject **place, Word *slot)
{
    if (slot[LAYOUT].layout->form != OBJECT && overwrite_in_place(*place, slot))
        return 1;
    PyObject *value = *place && is_fragile(*place) ? NULL : box(frame, slot);
    if (!value)
        return failed(frame);
    keep(frame, (Word *)place, value);
    return 1;
}

/* Into a dict, or into a list at an index that is in range. */
HELPER(store_item)
{
    PyObject *container = ARG(0)[REFERENCE].object;
    if (PyList_CheckExact(container))
        return store_reference(frame, &PyList_GET_ITEM(container, ARG(1)[PARTS].integer), ARG(2));
    PyObject *key = container == frame->variables->globals ? NULL : box(frame, ARG(1));
    int is_done = key && is_plain(frame, key, 0) && store_entry(frame, op, container, key, ARG(2));
    Py_XDECREF(key);
    return is_done || failed(frame);
}

HELPER(append_item)
{
    PyListObject *list = (PyListObject *)ARG(0)[REFERENCE].object;
    PyObject *value = box(frame, ARG(1));
    if (value && Py_SIZE(list) < list->allocated) {
        list->ob_item[Py_SIZE(list)] = value;
        Py_SET_SIZE(list, Py_SIZE(list) + 1);
        return 1;
    }
    int status = value ? PyList_Append((PyObject *)list, value) : -1;
    Py_XDECREF(value);
    return status == 0 || failed(frame);
}

HELPER(store_cell)
{
    return store_reference(frame, &((PyCellObject *)ARG(0)[REFERENCE].object)->ob_ref, ARG(1));
}

/* Borrowed. NULL for a class with `__slots__`. */
static PyObject *dict_of(PyObject *object)
{
    PyObject **place = _PyObject_GetDictPtr(object), *dict = place ? *place : NULL;
    if (place && !dict && (dict = PyObject_GenericGetDict(object, NULL)))
        Py_DECREF(dict);
    return dict;
}

/* Where a name of `__slots__` is kept, or NULL. */
static PyObject **member_of(PyObject *object, PyObject *name)
{
    PyObject *found = _PyType_Lookup(Py_TYPE(object), name);
    PyMemberDef *member =
        found && Py_IS_TYPE(found, &PyMemberDescr_Type) ? ((PyMemberDescrObject *)found)->d_member : NULL;
    return member && member->type == T_OBJECT_EX && !(member->flags & READONLY)
               ? (PyObject **)((char *)object + member->offset)
               : NULL;
}

/* Borrowed: what the object itself holds under that name, or NULL. */
PyObject *attribute_of(PyObject *object, PyObject *name)
{
    PyObject **member = member_of(object, name), *dict = member ? NULL : dict_of(object);
    return member ? *member : dict ? PyDict_GetItemWithError(dict, name) : NULL;
}

FINDER(find_attribute)
{
    PyObject *object = ARG(0)[REFERENCE].object, *dict = op->is_member ? NULL : dict_of(object);
    PyObject *value = dict ? entry_by_hint(dict, op->callee, op) : attribute_of(object, op->callee);
    return found_or_unbound(frame, value);
}

HELPER(store_attribute)
{
    PyObject *object = ARG(0)[REFERENCE].object,
             **member = op->is_member ? member_of(object, op->callee) : NULL;
    PyObject *dict = op->is_member ? NULL : dict_of(object);
    return member ? store_reference(frame, member, ARG(1))
           : dict ? store_entry(frame, op, dict, op->callee, ARG(1))
                  : failed(frame);
}

/* As `object.__new__`. */
HELPER(new_instance)
{
    PyObject *empty = PyTuple_New(0);
    PyObject *instance = PyBaseObject_Type.tp_new((PyTypeObject *)RESULT_LAYOUT->type, empty, NULL);
    Py_DECREF(empty);
    return give(frame, op, instance);
}

/* Gives 1 and the next item, or 0 at the end, or -1 with an error to raise. */
HELPER(advance)
{
    PyObject *item = PyIter_Next(ARG(0)[REFERENCE].object);
    if (!item && PyErr_Occurred()) {
        Py_XSETREF(frame->error, take_error());
        return -1;
    }
    keep(frame, frame->words + op->kept, item);
    OUT[REFERENCE].object = item;
    return item != NULL;
}

/* Between two indices that are in range. */
HELPER(substring)
{
    return give(frame, op,
                PyUnicode_Substring(ARG(0)[REFERENCE].object, ARG(1)[PARTS].integer, ARG(2)[PARTS].integer));
}

int are_equal_texts(PyObject *left, PyObject *right)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(left);
    if (left == right || length != PyUnicode_GET_LENGTH(right) ||
        PyUnicode_KIND(left) != PyUnicode_KIND(right))
        return left == right;
    const char *first = PyUnicode_DATA(left), *second = PyUnicode_DATA(right);
    return !length || (*first == *second && memcmp(first, second, length * PyUnicode_KIND(left)) == 0);
}

int64_t character_at(PyObject *text, int64_t index)
{
    return PyUnicode_READ_CHAR(text, index);
}
