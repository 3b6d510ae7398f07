/* The rest of a loop's items, and the rest of a comprehension, which a compiled function takes over. */
#include "frame.h"

/* A new iterator over a sequence, which has given `index` items. */
PyObject *iterator_at(PyObject *sequence, long long index)
{
    PyObject *iterator = PyObject_GetIter(sequence);
    PyObject *done =
        iterator && index ? PyObject_CallMethod(iterator, "__setstate__", "L", index) : Py_NewRef(Py_None);
    if (!done)
        Py_CLEAR(iterator);
    Py_XDECREF(done);
    return iterator;
}

static PyObject *cursor_iter(Cursor *cursor)
{
    return iterator_at(cursor->items, PyIter_Check(cursor->items) ? 0 : cursor->index);
}

PyObject *new_cursor(Phase *phase)
{
    Cursor *cursor = (Cursor *)record_new(&CursorType, NULL, NULL);
    if (cursor) {
        Py_SETREF(cursor->items, Py_NewRef(phase->iterable ? phase->iterable : phase->iterator));
        cursor->index = phase->index;
    }
    return (PyObject *)cursor;
}

PyTypeObject CursorType = {RECORD(Cursor, MEMBER(Cursor, items), MEMBER(Cursor, index)),
                           .tp_iter = (getiterfunc)cursor_iter};

static PyObject *as_from_generator(PyObject *result)
{
    if (!result && !PyErr_ExceptionMatches(PyExc_StopIteration)) {
        PyObject *raised = take_error();
        Py_XDECREF(ask(shared.leave_to_sum, NULL, 1, raised));
        give_error(raised);
    }
    if (result || !PyErr_ExceptionMatches(PyExc_StopIteration))
        return result;
    PyObject *cause = take_error();
    PyObject *error = PyObject_CallFunction(PyExc_RuntimeError, "s", "generator raised StopIteration");
    if (error) {
        PyException_SetCause(error, Py_NewRef(cause));
        PyErr_SetObject(PyExc_RuntimeError, error);
    }
    Py_DECREF(cause);
    Py_XDECREF(error);
    return NULL;
}

PyObject *call_as_generator(PyObject *module, PyObject *function)
{
    return as_from_generator(PyObject_CallNoArgs(function));
}

/* Given a comprehension's list, set or dict, or a sum, it adds the items that were left to compiled code. */
HOOK(finish_hook)
{
    PyObject *remainder = thread.remainder;
    thread.remainder = NULL;
    PyObject *done = remainder ? PyObject_CallOneArg(remainder, args[0]) : Py_NewRef(args[0]);
    Py_XDECREF(remainder);
#if PY_VERSION_HEX >= 0x030C0000 /* where a comprehension has no frame of its own */
    PyObject *error = done ? NULL : PyErr_GetRaisedException();
    PyTracebackObject *traceback = error ? (PyTracebackObject *)PyException_GetTraceback(error) : NULL;
    if (traceback)
        PyException_SetTraceback(error, traceback->tb_next ? (PyObject *)traceback->tb_next : Py_None);
    Py_XDECREF(traceback);
    if (error)
        PyErr_SetRaisedException(error);
#endif
    return ((Hook *)self)->name == Py_None ? done : as_from_generator(done);
}

/* Gives a builtin such as `sum` the items of a generator expression, and then batches from compiled code. */
typedef struct {
    PyObject_HEAD
    PyObject *iterator;
    Phase *phase;
    int is_finished_later; /* by `finish_hook` */
} Feed;

static PyObject *feed_next(Feed *feed)
{
    for (;;) {
        PyObject *item = Py_TYPE(feed->iterator)->tp_iternext(feed->iterator), *batch;
        if (item || PyErr_Occurred() || !feed->phase->remainder)
            return item;
        if (feed->is_finished_later)
            Py_XSETREF(thread.remainder, Py_NewRef(feed->phase->remainder));
        if (feed->is_finished_later || !(batch = PyList_New(0)))
            return NULL;
        PyObject *has_more = as_from_generator(PyObject_CallOneArg(feed->phase->remainder, batch));
        if (has_more != Py_True)
            Py_CLEAR(feed->phase->remainder);
        if (has_more)
            Py_SETREF(feed->iterator, PyObject_GetIter(batch));
        Py_DECREF(batch);
        Py_XDECREF(has_more);
        if (!has_more || !feed->iterator)
            return NULL;
    }
}

PyTypeObject FeedType = {RECORD(Feed, MEMBER(Feed, iterator), MEMBER(Feed, phase)),
                         .tp_iter = PyObject_SelfIter, .tp_iternext = (iternextfunc)feed_next};

/* (the consumer, the generator that was made just now) */
HOOK(feed_hook)
{
    Phase *phase = thread.latest;
    thread.latest = NULL;
    if (!phase || !phase->root || args[0] != PyDict_GetItem(shared.consumers, ((Hook *)self)->name))
        return Py_NewRef(args[1]);
    Feed *feed = PyObject_New(Feed, &FeedType);
    if (feed) {
        feed->iterator = Py_NewRef(args[1]);
        feed->phase = (Phase *)Py_NewRef(phase);
        feed->is_finished_later = ((Hook *)self)->may_defer;
        phase->is_fed = 1;
    }
    return (PyObject *)feed;
}
