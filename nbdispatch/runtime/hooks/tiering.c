/* Tiering: code that cannot gain runs as written, and is looked at again now and then.
 *
 * A loop is an outer loop over phases and an inner loop over one phase's items, with the rewritten
 * body or the original one. A turn as written then costs a countdown and nothing more. */
#include "hooks.h"

#define MOST_TURNS_BETWEEN_CLOCKS 64

void tiering_start(Tiering *tiering)
{
    *tiering = (Tiering){thread.effort, now(), 0};
}

int tiering_uses_hooks(Tiering *tiering)
{
    if (recorder()) {
        tiering->as_written_until = 0;
        return 1;
    }
    if (tiering->as_written_until) {
        if (now() < tiering->as_written_until)
            return 0;
        tiering_start(tiering);
    }
    long long hooks = thread.effort.hooks - tiering->start.hooks;
    if (hooks >= 0 && hooks < costs.HOOKS_PER_VERDICT)
        return 1;
    double time = now(), saved = thread.effort.saved - tiering->start.saved;
    double allowed = saved + costs.TOLERATED_OVERHEAD * (time - tiering->started);
    if (thread.effort.gains != tiering->start.gains || hooks * costs.HOOK_SECONDS <= allowed) {
        tiering_start(tiering);
        return 1;
    }
    mark_sampled(tiering->start.hooks);
    tiering->as_written_until = time + costs.AS_WRITTEN_SECONDS;
    return 0;
}

/* Iterates over the phases. */
typedef struct {
    PyObject_HEAD
    Phase *phase;
    int in_comprehension;
} Phases;

/* The hook's guard is for each item, which is about to be unpacked. */
static Py_NO_INLINE PyObject *next_guarded(Phase *phase)
{
    Hook *hook = phase->hook;
    int is_plain = Py_IS_TYPE(phase->iterator, &PyRangeIter_Type) || Py_IS_TYPE(phase->iterator, &PyListIter_Type);
    if (!is_plain && tell_residency(hook, names.before_next, phase->iterator, NULL) < 0)
        return NULL;
    PyObject *item = PyIter_Next(phase->iterator);
    int is_opaque = hook->guard == names.barrier;
    if (item && (tell_recorder(hook, names.took, phase->iterator, item, NULL) < 0 ||
                 (hook->guard != Py_None &&
                  (is_opaque ? barrier(hook) : watch(hook, hook->guard, item, NULL)) < 0)))
        Py_CLEAR(item);
    /* A generator expression that ends returns to whoever consumes it. */
    return !item && hook->may_defer ? barrier_after(hook, NULL) : item;
}

static PyObject *next_item(Phase *phase)
{
    phase->index++;
    if (!phase->iterator)
        return PyTuple_New(0);
    PyObject *item = phase->hook->guarded && IS_WATCHED
                         ? next_guarded(phase)
                         : Py_TYPE(phase->iterator)->tp_iternext(phase->iterator);
    if (!item) {
        phase->is_exhausted = 1;
        phase->index--;
    }
    return item;
}

static Py_NO_INLINE PyObject *next_after_check(Phase *phase)
{
    if (!phase->is_fresh &&
        (tiering_uses_hooks(&phase->tiering) != phase->with_hooks || (phase->root && root_is_due(phase))))
        return NULL;
    phase->is_fresh = 0;
    if (phase->with_hooks) {
        thread.effort.hooks += costs.HOOKS_PER_TURN;
        phase->turns_with_hooks++;
    }
    phase->countdown = phase->with_hooks ? 0 : phase->turns_between_clocks;
    return next_item(phase);
}

static PyObject *phase_next(Phase *phase)
{
    return phase->countdown-- > 0 ? next_item(phase) : next_after_check(phase);
}

static void withdraw(Phase *phase)
{
    if (thread.announced == phase)
        thread.announced = phase->announced_before;
}

static int choose_compiled(Phases *phases)
{
    Phase *phase = phases->phase;
    if (phase->hook->may_defer && !phase->is_fed) /* only a known consumer may be given batches */
        phase->root = NULL;
    int must_interpret = phase->must_interpret;
    phase->must_interpret = 0;
    if (phase->root && !must_interpret && root_is_due(phase) &&
        (phases->in_comprehension ? try_remainder(phase) : try_compiled(phase)) < 0)
        return -1;
    if (!phase->run && phase->iterator_is_behind) {
        PyObject *iterator = iterator_at(phase->iterable, phase->index);
        if (!iterator)
            return -1;
        Py_SETREF(phase->iterator, iterator);
        phase->iterator_is_behind = 0;
    }
    return 0;
}

static PyObject *phases_next(Phases *phases)
{
    Phase *phase = phases->phase;
    withdraw(phase); /* after a compiled phase */
    Py_CLEAR(phase->run);
    if (phase->is_probe && phase->root)
        prepare_only(phase);
    if (phase->is_probe || phase->is_exhausted || choose_compiled(phases) < 0)
        return NULL;
    if (phase->remainder) {
        phase->root = NULL; /* the remainder's own loop takes over */
        thread.turn_started = phase->outer_turn;
        if (!phase->is_fed)
            Py_XSETREF(thread.remainder, Py_NewRef(phase->remainder));
        return NULL;
    }
    phase->with_hooks = !phase->run && !phase->tiering.as_written_until;
    if (!phase->with_hooks && !phase->run) {
        double turns =
            costs.SECONDS_BETWEEN_CLOCKS * phase->turns_with_hooks / (now() - phase->tiering.started + 1e-9);
        phase->turns_between_clocks =
            turns < MOST_TURNS_BETWEEN_CLOCKS ? (int)turns : MOST_TURNS_BETWEEN_CLOCKS;
        if (barrier(phase->hook) < 0)
            return NULL;
    }
    phase->is_fresh = 1;
    phase->countdown = phase->turns_with_hooks = 0;
    if (phases->in_comprehension)
        return PyTuple_Pack(2, phase->with_hooks ? Py_True : Py_False, phase);
    /* A statement has no variable to hide the phase in, so the next two hooks find it here. */
    phase->announced_before = thread.announced;
    thread.announced = phase;
    return PyTuple_New(0);
}

static int has_positions(PyObject *items)
{
    return PyRange_Check(items) || PyList_CheckExact(items) || PyArray_CheckExact(items) ||
           PyTuple_CheckExact(items) || PyUnicode_CheckExact(items);
}

/* Its arguments are the items, unless it is a `while` loop, and then perhaps the cells. */
static PyObject *start(Hook *hook, PyObject *const *args, size_t nargsf, int in_comprehension)
{
    PyObject *iterator = NULL, *iterable = hook->name == Py_None ? args[0] : NULL;
    thread.effort.hooks += costs.HOOKS_PER_LOOP;
    if (iterable && (tell_residency(hook, names.before_next, iterable, NULL) < 0 ||
                     !(iterator = PyObject_GetIter(iterable))))
        return NULL;
    Phase *phase = (Phase *)PyType_GenericAlloc(&PhaseType, 0);
    Phases *phases = phase ? (Phases *)PyType_GenericAlloc(&PhasesType, 0) : NULL;
    if (!phases) {
        Py_XDECREF(phase);
        Py_XDECREF(iterator);
        return NULL;
    }
    phase->iterator = iterator;
    phase->is_probe = thread.is_probing;
    thread.is_probing = 0;
    phase->hook = (Hook *)Py_NewRef(hook);
    tiering_start(&phase->tiering);
    phases->phase = phase;
    phases->in_comprehension = in_comprehension;
    if (iterable && Py_IS_TYPE(iterable, &CursorType)) {
        phase->cursor = (Cursor *)Py_NewRef(iterable);
        phase->index = phase->clocked_index = phase->cursor->index;
        iterable = phase->cursor->items;
    }
    if (root_starts(phase) < 0)
        Py_CLEAR(phases);
    else if (phase->root) {
        phase->iterable = iterable && has_positions(iterable) ? Py_NewRef(iterable) : NULL;
        phase->cells = PyVectorcall_NARGS(nargsf) > !!iterable ? Py_NewRef(args[!!iterable]) : NULL;
    }
    thread.latest = phases && hook->may_defer ? phase : NULL;
    return (PyObject *)phases;
}

HOOK(loop_hook)
{
    return start((Hook *)self, args, nargsf, 0);
}

/* One phase without end, for an iteration that needs barriers but has no second body. */
HOOK(iterate_hook)
{
    Phases *phases = (Phases *)start((Hook *)self, args, nargsf, 0);
    if (!phases)
        return NULL;
    PyObject *phase = Py_NewRef(phases->phase);
    phases->phase->countdown = LLONG_MAX;
    Py_DECREF(phases);
    return phase;
}

HOOK(comprehension_hook)
{
    return start((Hook *)self, args, nargsf, 1);
}

HOOK(with_hooks_hook)
{
    return PyBool_FromLong(thread.announced && thread.announced->with_hooks);
}

HOOK(phase_hook)
{
    Phase *phase = thread.announced;
    if (!phase)
        return PyErr_Format(PyExc_RuntimeError, "a rewritten loop was entered in the middle");
    withdraw(phase);
    return Py_NewRef(phase);
}

/* A generator expression iterates over its phase through an object that the stack alone holds. That dies when
 * an error leaves the expression, for a consumer that may read any array. */
static PyObject *phase_iter(Phase *phase)
{
    if (!phase->hook->may_defer || !phase->hook->guarded)
        return Py_NewRef(phase);
    Phases *turns = (Phases *)PyType_GenericAlloc(&TurnsType, 0);
    if (turns)
        turns->phase = (Phase *)Py_NewRef(phase);
    return (PyObject *)turns;
}

static PyObject *turns_next(Phases *turns)
{
    return phase_next(turns->phase);
}

static int phase_traverse(Phase *phase, visitproc visit, void *arg)
{
    Py_VISIT(phase->iterator);
    Py_VISIT(phase->iterable);
    Py_VISIT(phase->cells);
    return 0;
}

static void phase_dealloc(Phase *phase)
{
    PyObject_GC_UnTrack(phase);
    withdraw(phase);
    root_ends(phase);
    if (thread.latest == phase)
        thread.latest = NULL;
    if (phase->cursor)
        phase->cursor->index = phase->index;
    void *owned[] = {phase->run,    phase->iterator,  phase->iterable, phase->cells,
                     phase->cursor, phase->remainder, phase->hook};
    for (size_t i = 0; i < sizeof owned / sizeof *owned; i++)
        Py_XDECREF(owned[i]);
    Py_TYPE(phase)->tp_free(phase);
}

static int phases_traverse(Phases *phases, visitproc visit, void *arg)
{
    Py_VISIT(phases->phase);
    return 0;
}

static void phases_dealloc(Phases *phases)
{
    PyObject_GC_UnTrack(phases);
    Py_XDECREF(phases->phase);
    Py_TYPE(phases)->tp_free(phases);
}

static void turns_dealloc(Phases *turns)
{
    PyObject_GC_UnTrack(turns);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_GeneratorExit))
        barrier_after(turns->phase->hook, NULL);
    phases_dealloc(turns);
}

PyTypeObject PhaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Phase",
    .tp_basicsize = sizeof(Phase),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)phase_dealloc,
    .tp_traverse = (traverseproc)phase_traverse,
    .tp_iter = (getiterfunc)phase_iter,
    .tp_iternext = (iternextfunc)phase_next,
};

PyTypeObject PhasesType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Phases",
    .tp_basicsize = sizeof(Phases),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)phases_dealloc,
    .tp_traverse = (traverseproc)phases_traverse,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)phases_next,
};

PyTypeObject TurnsType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Turns",
    .tp_basicsize = sizeof(Phases),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_dealloc = (destructor)turns_dealloc,
    .tp_traverse = (traverseproc)phases_traverse,
    .tp_iter = PyObject_SelfIter,
    .tp_iternext = (iternextfunc)turns_next,
};
