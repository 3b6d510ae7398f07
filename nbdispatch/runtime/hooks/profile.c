/* Which of the user's lines take a cell's time and its arrays' memory.
 *
 * A thread looks at the cell's stack now and then. It runs no Python code and collects no garbage, so it
 * keeps no variable alive and runs no finalizer. A handler in front of NumPy's allocator counts the memory. */
#include "hooks.h"

typedef struct {
    PyObject_HEAD
    PyObject *folders, *cells, *outer, *seconds, *peaks, *namespaces, *blocks, *handler;
    PyThreadState *target;
    atomic_int is_compiled; /* the target's code, just now */
    atomic_int wants_gil;
    PyThread_type_lock alarm;
    double sampled_at, usual_interval, interval;
    long long live;
    size_t others;
} Profile;

static Profile *active;

void note_compiled(int is_compiled)
{
    Profile *profile = active;
    if (!profile || profile->target != PyThreadState_Get())
        return;
    profile->is_compiled = is_compiled;
    if (!is_compiled && profile->wants_gil) { /* it may lose every race for it while the loop goes on */
        Py_INCREF(profile);
        Py_BEGIN_ALLOW_THREADS;
        while (profile->wants_gil)
            yield_cpu();
        Py_END_ALLOW_THREADS;
        Py_DECREF(profile);
    }
}

static int starts_with_any(PyObject *text, PyObject *prefixes)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(prefixes); i++)
        if (PyUnicode_Tailmatch(text, ITEM(prefixes, i), 0, PY_SSIZE_T_MAX, -1) == 1)
            return 1;
    return 0;
}

/* As `is_users_file` in `user_code.py`, without following links. */
static int is_users(const Profile *profile, PyObject *file)
{
    Py_ssize_t length = PyUnicode_GET_LENGTH(file);
    if (!length || PyUnicode_READ_CHAR(file, 0) == '<')
        return starts_with_any(file, profile->cells);
    return PyUnicode_Find(file, shared.packages, 0, length, 1) == -1 && !starts_with_any(file, profile->folders);
}

/* (the innermost code of the user's, its instruction, the module that it has called or None). The first is
 * None where the cell's code is not on the stack. */
static PyObject *position_in(Profile *profile, PyThreadState *state)
{
    PyFrameObject *frame = PyThreadState_GetFrame(state), *callee = NULL;
    PyObject *code = NULL;
    while (frame && (PyObject *)frame != profile->outer) {
        if (is_users(profile, ((PyCodeObject *)(code = (PyObject *)PyFrame_GetCode(frame)))->co_filename))
            break;
        Py_CLEAR(code);
        Py_XSETREF(callee, frame);
        frame = PyFrame_GetBack(frame);
    }
    PyObject *theirs = callee && code ? PyFrame_GetGlobals(callee) : NULL;
    PyObject *module = theirs ? PyDict_GetItemString(theirs, "__name__") : NULL;
    /* Equal code can lie in two files, and hashing it is slow. */
    PyObject *key = Py_BuildValue("NiO", PyLong_FromVoidPtr(code), code ? PyFrame_GetLasti(frame) : 0,
                                  module && PyUnicode_CheckExact(module) ? module : Py_None);
    if (key && code && !PyDict_GetItem(profile->namespaces, ITEM(key, 0))) {
        PyObject *known = Py_BuildValue("ON", code, PyFrame_GetGlobals(frame));
        if (!known || PyDict_SetItem(profile->namespaces, ITEM(key, 0), known) < 0)
            Py_CLEAR(key);
        Py_XDECREF(known);
    }
    Py_XDECREF(theirs);
    Py_XDECREF(code);
    Py_XDECREF(callee);
    Py_XDECREF(frame);
    return key;
}

/* Adds the amount to the table's entry for the thread's position, or raises the entry to it. */
static void book(Profile *profile, PyThreadState *state, PyObject *table, double amount, int adds)
{
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    int collects = PyGC_Disable();
    PyObject *key = position_in(profile, state), *entry = key ? PyDict_GetItem(table, key) : NULL;
    double before = entry ? PyFloat_AS_DOUBLE(entry) : 0;
    if (key && (adds || amount > before) && (entry = PyFloat_FromDouble(amount + adds * before))) {
        PyDict_SetItem(table, key, entry);
        Py_DECREF(entry);
    }
    Py_XDECREF(key);
    if (collects)
        PyGC_Enable();
    PyErr_Restore(type, value, traceback);
}

/* Time */

static double switch_interval(void)
{
    PyObject *seconds = PyObject_CallNoArgs(shared.getswitchinterval);
    double value = seconds ? PyFloat_AsDouble(seconds) : 0;
    Py_XDECREF(seconds);
    return value;
}

/* Unless the user has set one meanwhile. */
static void set_switch_interval(Profile *profile, double seconds)
{
    if (switch_interval() == profile->interval) {
        Py_XDECREF(PyObject_CallFunction(shared.setswitchinterval, "d", seconds));
        profile->interval = switch_interval();
    }
    PyErr_Clear();
}

/* It changes when any other thread has run. */
static size_t position_of_others(const Profile *profile)
{
    size_t sum = 0;
    int collects = PyGC_Disable();
    PyThreadState *state = PyInterpreterState_ThreadHead(PyInterpreterState_Get());
    for (; state; state = PyThreadState_Next(state)) {
        PyFrameObject *frame = state == profile->target ? NULL : PyThreadState_GetFrame(state);
        sum += frame ? (size_t)frame + PyFrame_GetLasti(frame) : 0;
        Py_XDECREF(frame);
    }
    if (collects)
        PyGC_Enable();
    return sum;
}

/* The body of the sampling thread. A thread that waits for the GIL would get it mostly where the cell lets
 * go, so lines with NumPy would get the time of the lines before them. So it asks for the GIL sooner, as long
 * as no other thread is running, which that would slow down. */
static PyObject *sample(Profile *profile, PyObject *unused)
{
    double started = profile->sampled_at, wait = costs.SECONDS_BETWEEN_SAMPLES / 5;
    for (unsigned turn = 0; profile == active; turn++) {
        Py_BEGIN_ALLOW_THREADS;
        /* Uneven, so as not to fall into step with a loop. */
        PY_TIMEOUT_T microseconds = (PY_TIMEOUT_T)(1e6 * wait * (0.7 + turn * 7 % 13 / 20.0));
        /* A compiled loop is timed anyway, and each of its draws would wake a thread that waits for the GIL. */
        while (!PyThread_acquire_lock_timed(profile->alarm, microseconds, 0) && profile->is_compiled)
            profile->sampled_at = now();
        profile->wants_gil = 1;
        Py_END_ALLOW_THREADS;
        profile->wants_gil = 0;
        if (profile != active)
            break;
        double time = now();
        book(profile, profile->target, profile->seconds, time - profile->sampled_at, 1);
        profile->sampled_at = time;
        size_t others = position_of_others(profile);
        int is_alone = others == profile->others;
        profile->others = others;
        set_switch_interval(profile, is_alone ? costs.SECONDS_FOR_THE_GIL : profile->usual_interval);
        wait = MIN(MAX(wait, (time - started) / 3), costs.SECONDS_BETWEEN_SAMPLES);
    }
    Py_RETURN_NONE;
}

/* Memory. The context is the allocator that does the work. */

#define INNER(context) ((PyDataMemAllocator *)(context))

static void note_block(void *memory, size_t size, int is_new)
{
    if (!active || !memory || (is_new && size < (size_t)costs.SMALLEST_COUNTED) || !PyGILState_Check())
        return;
    PyObject *key = PyLong_FromVoidPtr(memory), *bytes = NULL;
    if (key && is_new && (bytes = PyLong_FromSize_t(size)) && PyDict_SetItem(active->blocks, key, bytes) == 0)
        book(active, PyThreadState_Get(), active->peaks, (double)(active->live += (long long)size), 0);
    else if (key && !is_new && (bytes = Py_XNewRef(PyDict_GetItem(active->blocks, key)))) {
        active->live -= PyLong_AsLongLong(bytes);
        PyDict_DelItem(active->blocks, key);
    }
    Py_XDECREF(key);
    Py_XDECREF(bytes);
}

static void *allocate(void *context, size_t size)
{
    void *memory = INNER(context)->malloc(INNER(context)->ctx, size);
    note_block(memory, size, 1);
    return memory;
}

static void *allocate_zeros(void *context, size_t count, size_t itemsize)
{
    void *memory = INNER(context)->calloc(INNER(context)->ctx, count, itemsize);
    note_block(memory, count * itemsize, 1);
    return memory;
}

static void *reallocate(void *context, void *memory, size_t size)
{
    note_block(memory, 0, 0);
    memory = INNER(context)->realloc(INNER(context)->ctx, memory, size);
    note_block(memory, size, 1);
    return memory;
}

static void release(void *context, void *memory, size_t size)
{
    if (size >= (size_t)costs.SMALLEST_COUNTED)
        note_block(memory, size, 0);
    INNER(context)->free(INNER(context)->ctx, memory, size);
}

static void drop_handler(PyObject *capsule)
{
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
    PyMem_RawFree(PyCapsule_GetPointer(capsule, "mem_handler"));
}

/* The one in force if that is ours, and else a new one in front of it. Its context is the one that it serves. */
static PyObject *counting_handler(void)
{
    PyObject *inner = PyDataMem_GetHandler(), *capsule = NULL;
    PyDataMem_Handler *model = inner ? PyCapsule_GetPointer(inner, "mem_handler") : NULL;
    if (model && model->allocator.malloc == allocate)
        return inner;
    PyDataMem_Handler *handler = model ? PyMem_RawMalloc(sizeof *handler) : NULL;
    if (handler) {
        *handler = *model;
        handler->allocator = (PyDataMemAllocator){&model->allocator, allocate, allocate_zeros, reallocate, release};
        if ((capsule = PyCapsule_New(handler, "mem_handler", drop_handler)))
            PyCapsule_SetContext(capsule, Py_NewRef(inner));
    }
    Py_XDECREF(inner);
    return capsule || PyErr_Occurred() ? capsule : PyErr_NoMemory();
}

static PyObject *start(Profile *profile, PyObject *unused)
{
    if (active || profile->alarm)
        Py_RETURN_FALSE;
    PyObject *handler = counting_handler();
    if (!handler || !(profile->alarm = PyThread_allocate_lock())) {
        Py_XDECREF(handler);
        return handler ? PyErr_NoMemory() : NULL;
    }
    Py_SETREF(profile->handler, handler);
    Py_XDECREF(PyDataMem_SetHandler(handler));
    PyThread_acquire_lock(profile->alarm, WAIT_LOCK);
    profile->target = PyThreadState_Get();
    profile->sampled_at = now();
    profile->usual_interval = profile->interval = switch_interval();
    profile->others = position_of_others(profile);
    active = (Profile *)Py_NewRef(profile);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_True);
}

static PyObject *stop(Profile *profile, PyObject *unused)
{
    if (profile != active)
        Py_RETURN_NONE;
    active = NULL;
    PyThread_release_lock(profile->alarm);
    set_switch_interval(profile, profile->usual_interval);
    PyObject *present = PyDataMem_GetHandler();
    if (present == profile->handler)
        Py_XDECREF(PyDataMem_SetHandler(PyCapsule_GetContext(present)));
    Py_XDECREF(present);
    Py_DECREF(profile);
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static void dealloc(Profile *profile)
{
    if (profile->alarm)
        PyThread_free_lock(profile->alarm);
    record_dealloc((PyObject *)profile);
}

#define M(name) MEMBER(Profile, name)
PyTypeObject ProfileType = {
    TYPE(Profile, M(folders), M(cells), M(outer), M(seconds), M(peaks), M(namespaces), M(blocks), M(handler)),
    .tp_init = record_init,
    .tp_dealloc = (destructor)dealloc,
    .tp_methods = (PyMethodDef[]){{"start", (PyCFunction)start, METH_NOARGS},
                                  {"sample", (PyCFunction)sample, METH_NOARGS},
                                  {"stop", (PyCFunction)stop, METH_NOARGS},
                                  {NULL}},
};
