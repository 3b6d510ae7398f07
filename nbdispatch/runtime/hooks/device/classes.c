/* The search for finalizers, which in Python would add milliseconds to every cell. */
#include "../hooks.h"

static int gather(PyTypeObject *base, PyObject *found)
{
    PyObject *derived = PyObject_CallMethodOneArg((PyObject *)&PyType_Type, names.__subclasses__, (PyObject *)base);
    int status = derived ? 0 : -1;
    for (Py_ssize_t i = 0; status == 0 && i < PyList_GET_SIZE(derived); i++) {
        PyTypeObject *type = (PyTypeObject *)PyList_GET_ITEM(derived, i);
        if (type->tp_base != base) /* each is met once, by way of its main base */
            continue;
        status = type->tp_finalize ? PyList_Append(found, (PyObject *)type) : 0;
        status = status < 0 ? status : gather(type, found);
    }
    Py_XDECREF(derived);
    return status;
}

PyObject *finalized_classes(PyObject *module, PyObject *unused)
{
    PyObject *found = PyList_New(0);
    if (found && gather(&PyBaseObject_Type, found) < 0)
        Py_CLEAR(found);
    return found;
}
