/* The table of arrays that a device has, by address. `runtime/device/residency.py` builds on it. */
#include "../hooks.h"

#define ENTRY(table, index) ((Allocation *)PyList_GET_ITEM((table)->entries, index))

/* The number of entries that start at or before the address. */
static Py_ssize_t position_after(const Residency *table, npy_intp address)
{
    Py_ssize_t low = 0, high = PyList_GET_SIZE(table->entries);
    while (low < high) {
        Py_ssize_t middle = (low + high) / 2;
        if (ENTRY(table, middle)->start <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* Borrowed, or NULL. */
Allocation *entry_for(const Residency *table, PyObject *array)
{
    Extent extent = extent_of((PyArrayObject *)array);
    Py_ssize_t after = position_after(table, extent.low);
    Allocation *entry = after ? ENTRY(table, after - 1) : NULL;
    return entry && extent.low < extent.high && extent.high <= entry->end ? entry : NULL;
}

/* The furthest along of those that are arrays. After a loss of data any array may be concerned. */
Whereabouts whereabouts(PyObject *const *objects, int count)
{
    Residency *table = (Residency *)thread.residency;
    Whereabouts found = table && PyList_GET_SIZE(table->lost) ? RESIDENT : ON_HOST;
    for (int i = 0; table && found != RESIDENT && i < count; i++) {
        Allocation *entry = PyArray_CheckExact(objects[i]) ? entry_for(table, objects[i]) : NULL;
        found = !entry ? found : entry->buffer == Py_None ? UNPLACED : RESIDENT;
    }
    return found;
}

int is_stale(PyObject *array)
{
    Residency *table = (Residency *)thread.residency;
    Allocation *entry = table ? entry_for(table, array) : NULL;
    return table && (PyList_GET_SIZE(table->lost) || (entry && entry->stale));
}

/* Whether NumPy can be given the value with no word to the residency: it neither is in the table nor has
 * code of its own. */
int is_aloof(PyObject *value, int depth)
{
    if (kind_of(value) == ARRAY)
        return whereabouts(&value, 1) == ON_HOST;
    if (PyTuple_CheckExact(value) || PyList_CheckExact(value)) {
        int is = depth > 0;
        for (Py_ssize_t i = 0; is && i < PySequence_Fast_GET_SIZE(value); i++)
            is = is_aloof(PySequence_Fast_GET_ITEM(value, i), depth - 1);
        return is;
    }
    if (PySlice_Check(value)) {
        PySliceObject *slice = (PySliceObject *)value;
        return is_aloof(slice->start, 0) && is_aloof(slice->stop, 0) && is_aloof(slice->step, 0);
    }
    return PySet_Contains(shared.atoms, (PyObject *)Py_TYPE(value)) == 1;
}

static void forget(Allocation *entry)
{
    Residency *table = (Residency *)entry->table;
    if (entry->table == Py_None)
        return;
    Py_ssize_t index = position_after(table, entry->start) - 1;
    Py_INCREF(entry);
    entry->table = Py_NewRef(Py_None);
    if (index >= 0 && ENTRY(table, index) == entry)
        PyList_SetSlice(table->entries, index, index + 1, NULL);
    Py_SETREF(entry->owner, Py_NewRef(Py_None));
    Py_SETREF(entry->buffer, Py_NewRef(Py_None));
    Py_DECREF(table);
    Py_DECREF(entry);
}

/* A new reference. The entry goes when its owner dies. */
Allocation *add_entry(Residency *table, PyObject *owner, PyObject *buffer)
{
    Allocation *entry = (Allocation *)record_new(&AllocationType, NULL, NULL);
    PyObject *address = !entry || buffer == Py_None ? NULL : PyObject_GetAttr(buffer, names.ptr);
    PyObject *reference = entry && !PyErr_Occurred() ? PyWeakref_NewRef(owner, (PyObject *)entry) : NULL;
    Extent extent = extent_of((PyArrayObject *)owner);
    if (reference) {
        entry->start = extent.low, entry->end = extent.high;
        entry->address = address ? PyLong_AsLongLong(address) : 0;
        Py_SETREF(entry->owner, reference);
        Py_SETREF(entry->buffer, Py_NewRef(buffer));
        Py_SETREF(entry->writers, PyTuple_New(0));
        Py_SETREF(entry->table, Py_NewRef(table));
    }
    Py_XDECREF(address);
    if (!reference || PyList_Insert(table->entries, position_after(table, extent.low), (PyObject *)entry) < 0)
        Py_CLEAR(entry);
    return entry;
}

/* The device has newer data than the host. */
int mark_written(const Residency *table, Allocation *entry, PyObject *account)
{
    if (table->poisons && !entry->stale && entry->owner != Py_None)
        memset((void *)entry->start, 0xFF, entry->end - entry->start);
    entry->stale = 1;
    Py_ssize_t count = PyTuple_GET_SIZE(entry->writers);
    for (Py_ssize_t i = 0; i < count; i++)
        if (ITEM(entry->writers, i) == account)
            return 0;
    PyObject *writers = PyTuple_New(count + 1);
    for (Py_ssize_t i = 0; writers && i <= count; i++)
        PyTuple_SET_ITEM(writers, i, Py_NewRef(i < count ? ITEM(entry->writers, i) : account));
    if (writers)
        Py_SETREF(entry->writers, writers);
    return writers ? 0 : -1;
}

void credit(Residency *table, Account *account, double seconds)
{
    account->net += seconds;
    table->balance = fmin(table->balance + seconds, table->most_credit);
}

static PyObject *find_method(Residency *table, PyObject *array)
{
    if (!PyArray_Check(array))
        return PyErr_Format(PyExc_TypeError, "expected an array");
    if (PyList_GET_SIZE(table->lost))
        return ask((PyObject *)table, names.insist_on_loss, 0);
    Allocation *entry = entry_for(table, array);
    return Py_NewRef(entry ? (PyObject *)entry : Py_None);
}

static PyObject *add_method(Residency *table, PyObject *args)
{
    PyObject *owner, *buffer;
    return PyArg_ParseTuple(args, "O!O", &PyArray_Type, &owner, &buffer)
               ? (PyObject *)add_entry(table, owner, buffer)
               : NULL;
}

static PyObject *mark_method(Residency *table, PyObject *args)
{
    PyObject *account;
    Allocation *entry;
    return PyArg_ParseTuple(args, "O!O", &AllocationType, &entry, &account) &&
                   mark_written(table, entry, account) == 0
               ? Py_NewRef(Py_None)
               : NULL;
}

static PyObject *credit_method(Residency *table, PyObject *args)
{
    Account *account;
    double seconds;
    if (!PyArg_ParseTuple(args, "O!d", &AccountType, &account, &seconds))
        return NULL;
    credit(table, account, seconds);
    Py_RETURN_NONE;
}

static PyObject *forget_method(Allocation *entry, PyObject *unused)
{
    forget(entry);
    Py_RETURN_NONE;
}

/* As its weak reference's callback. */
static PyObject *owner_has_died(PyObject *entry, PyObject *args, PyObject *kwargs)
{
    return forget_method((Allocation *)entry, NULL);
}

#define M(name) MEMBER(Allocation, name)
PyTypeObject AllocationType = {
    RECORD(Allocation, M(buffer), M(owner), M(writers), M(blank), M(table), M(start), M(end), M(address),
           M(touches), M(stale)),
    .tp_call = owner_has_died,
    .tp_methods = (PyMethodDef[]){{"forget", (PyCFunction)forget_method, METH_NOARGS}, {NULL}},
};
#undef M

#define M(name) MEMBER(Account, name)
PyTypeObject AccountType = {RECORD(Account, M(place), M(net), M(least_bytes), M(visits))};
#undef M

#define M(name) MEMBER(Residency, name)
PyTypeObject ResidencyType = {
    RECORD(Residency, M(entries), M(operands), M(lost), M(epoch), M(balance), M(most_credit), M(spent),
           M(poisons)),
    .tp_flags = Py_TPFLAGS_BASETYPE,
    .tp_methods = (PyMethodDef[]){{"find", (PyCFunction)find_method, METH_O},
                                  {"add", (PyCFunction)add_method, METH_VARARGS},
                                  {"mark_written", (PyCFunction)mark_method, METH_VARARGS},
                                  {"credit", (PyCFunction)credit_method, METH_VARARGS},
                                  {NULL}},
};
