/* When a loop is compiled, and the way into its machine code and out again.
 *
 * A compiled stretch of a loop is a phase like any other. It is one `Run`, which the rewritten loop iterates
 * over to take its local variables back. */
#include "frame.h"

#define MOST_MENDS 64 /* two classes of one name could take turns for ever */

typedef struct {
    PyObject_HEAD
    PyObject *place, *frame, *locals, *cells;
    npy_intp limit;
    char is_eager, is_probe, is_nested;
} Visit;

typedef struct {
    PyObject_HEAD
    PyObject *code, *values, *error, *culprit;
    int exit;
    char met_large, is_stale;
} Stop;

typedef struct Run {
    PyObject_HEAD
    Phase *phase; /* which owns it */
    Frame *frame;
    Variables variables;
    PyObject *error, *result;
    int status, was_resumed;
    double started;
} Run;

/* Roughly how much of Python's own work there has been. */
static long long steps(void)
{
    return thread.effort.hooks + thread.turns * costs.HOOKS_PER_LOOP;
}

static void restart_clock(Phase *phase, double time)
{
    phase->clocked_steps = steps();
    phase->clock = time;
    phase->native_clock = thread.native_seconds;
    phase->compiling_clock = thread.compiling_seconds;
    phase->clocked_index = phase->index;
}

/* Compiling a loop cannot save the time of the compiled loops inside it. */
static void clock_turns(Phase *phase, double time)
{
    double seconds = time - phase->clock - (thread.compiling_seconds - phase->compiling_clock);
    if (thread.native_seconds > phase->native_clock && !phase->root->has_compiled_inside) {
        phase->root->has_compiled_inside = 1; /* so the turns until now say nothing of those to come */
        phase->root->seconds = phase->root->whole_seconds = phase->root->turns = 0;
    }
    phase->root->whole_seconds += seconds;
    phase->root->seconds += seconds - (thread.native_seconds - phase->native_clock);
    phase->root->hooked_seconds += phase->with_hooks ? seconds : 0;
    phase->root->steps += phase->with_hooks ? steps() - phase->clocked_steps : 0;
    phase->root->turns += phase->index - phase->clocked_index;
    restart_clock(phase, time);
}

int root_starts(Phase *phase)
{
    Root *root = (Root *)phase->hook->root;
    phase->outer_turn = thread.turn_started;
    if ((PyObject *)root == Py_None || root->is_off) {
        int is_noted = (PyObject *)root != Py_None && root->note != Py_None;
        return is_noted ? count((Counter *)root->note, 0, 0) : 0;
    }
    Dispatcher *dispatcher = current_dispatcher();
    if (!dispatcher)
        return -1;
    if (dispatcher->compiles && !recorder() && !PyThreadState_Get()->c_tracefunc) {
        phase->root = root;
        restart_clock(phase, phase->tiering.started);
        phase->is_eager = dispatcher->min_size == 0;
        phase->threads = dispatcher->threads;
        phase->verifies = dispatcher->verifies;
        phase->limit = PyDict_GET_SIZE(shared.pins) ? 0 : dispatcher->compiled_size;
    }
    Py_DECREF(dispatcher);
    return 0;
}

/* A loop that may yet be compiled is worth the hooks of the loops around it. */
void root_ends(Phase *phase)
{
    thread.turn_started = phase->outer_turn;
    if (!phase->root || phase->root->is_off)
        return;
    clock_turns(phase, now());
    thread.turns += phase->index;
    thread.effort.saved += phase->clock - phase->tiering.started;
}

static int has_code(Root *root)
{
    return PyList_GET_SIZE(root->codes) > 0;
}

/* It waits for a loop around it whose turns are short, since that will be compiled with this one inside. */
static int wants_compiling(Phase *phase)
{
    Root *root = phase->root;
    if (phase->is_eager)
        return !root->is_settled;
    return root->seconds >= root->due &&
           (root->due < costs.SECONDS_BEFORE_TRANSLATING || !phase->outer_turn ||
            root->seconds >= root->due + costs.SECONDS_FOR_OUTER_LOOP ||
            phase->clock - phase->outer_turn >= root->due + costs.SECONDS_BEFORE_TRANSLATING);
}

/* At the top of a turn: whether to end this phase and try for a compiled one. */
int root_is_due(Phase *phase)
{
    Root *root = phase->root;
    if (root->is_off) {
        thread.turn_started = phase->outer_turn;
        return 0;
    }
    clock_turns(phase, now());
    thread.turn_started = has_code(root) ? phase->outer_turn : phase->clock;
    return (has_code(root) && phase->clock >= phase->retry_at) || wants_compiling(phase);
}

static void clear_variables(Variables *variables)
{
    Py_CLEAR(variables->locals);
    Py_CLEAR(variables->globals);
    Py_CLEAR(variables->cells);
}

/* Before 3.13 the frame keeps the dict that it gives, and so would keep dead arrays alive. */
static PyObject *copy_of_locals(PyFrameObject *frame, PyObject *globals)
{
    PyObject *mapping = PyFrame_GetLocals(frame), *copy = mapping ? PyDict_New() : NULL;
    if (copy && mapping != globals && PyDict_Update(copy, mapping) < 0)
        Py_CLEAR(copy);
    PyCodeObject *code = PyFrame_GetCode(frame);
    if (copy && PyDict_CheckExact(mapping) && code->co_flags & CO_OPTIMIZED)
        PyDict_Clear(mapping);
    Py_DECREF(code);
    Py_XDECREF(mapping);
    return copy;
}

static PyObject *items_of(Phase *phase)
{
    return phase->iterable ? phase->iterable : phase->iterator ? phase->iterator : Py_None;
}

/* The loop's items and its position are locals too, by names that no source can spell. */
static int read_variables(Phase *phase, Variables *variables)
{
    PyFrameObject *frame = PyEval_GetFrame();
    PyObject *index = PyLong_FromLongLong(phase->index);
    variables->globals = PyFrame_GetGlobals(frame);
    variables->cells = Py_NewRef(phase->cells ? phase->cells : Py_None);
    variables->locals = index ? copy_of_locals(frame, variables->globals) : NULL;
    int is_read = variables->locals &&
                  PyDict_SetItem(variables->locals, shared.items_name, items_of(phase)) == 0 &&
                  PyDict_SetItem(variables->locals, shared.position_name, index) == 0;
    Py_XDECREF(index);
    return is_read ? 0 : -1;
}

/* The interpreter would let such an object die at the very statement that rebinds its name. */
static int rebinds_fragile(Frame *frame)
{
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(frame->code->outputs); i++) {
        Output *output = (Output *)ITEM(frame->code->outputs, i);
        PyObject *old = PyDict_GetItem(home_of(frame, output), output->name);
        if (old && is_fragile(old))
            return 1;
    }
    return 0;
}

/* The latest code that fits. Where a class or a function has only been defined again, the root mends that. */
static Frame *find_frame(Phase *phase, Variables *variables)
{
    Root *root = phase->root;
    Frame *frame = NULL;
    int mends = 0;
    for (Py_ssize_t i = 0; !frame && !PyErr_Occurred() && i < PyList_GET_SIZE(root->codes); i++) {
        PyObject *code = Py_NewRef(PyList_GET_ITEM(root->codes, i)), *culprit = NULL;
        int missed;
        frame = enter((MachineCode *)code, variables, phase->limit, &missed, &culprit);
        if (culprit && (PyFunction_Check(culprit) || PyType_Check(culprit) ||
                        Py_TYPE(culprit)->tp_flags & Py_TPFLAGS_HEAPTYPE)) {
            PyObject *input = ITEM(((MachineCode *)code)->inputs, missed);
            PyObject *mended = ask(code, names.mend, 2, ((Input *)input)->layouts, culprit);
            i -= mended == Py_True && ++mends < MOST_MENDS;
            Py_XDECREF(mended);
        }
        Py_XDECREF(culprit);
        Py_DECREF(code);
    }
    return frame;
}

static PyObject *ask_root(Phase *phase, PyObject *method, Variables *variables, PyObject *more)
{
    double started = now();
    Visit *visit = PyObject_New(Visit, &VisitType);
    if (visit)
        *visit = (Visit){visit->ob_base,
                         .place = Py_NewRef(phase->hook->place),
                         .frame = Py_NewRef(PyEval_GetFrame()),
                         .locals = Py_NewRef(variables->locals),
                         .cells = Py_NewRef(variables->cells),
                         .limit = phase->limit,
                         .is_eager = phase->is_eager,
                         .is_probe = phase->is_probe,
                         .is_nested = phase->outer_turn != 0};
    PyObject *result = visit ? ask((PyObject *)phase->root, method, 1 + !!more, visit, more) : NULL;
    Py_XDECREF(visit);
    double seconds = now() - started;
    thread.compiling_seconds += seconds > costs.SECONDS_BEFORE_LOOKING_UP ? seconds : 0;
    thread.turn_started += thread.turn_started ? seconds : 0;
    return result;
}

/* Whether the interpreter is to take the next turn, for `--verify` to compare with. */
static int is_being_verified(Phase *phase, Variables *variables, Frame *frame)
{
    PyObject *inputs = frame->code->inputs, *objects = PyList_New(PyTuple_GET_SIZE(inputs));
    for (Py_ssize_t i = 0; objects && i < PyTuple_GET_SIZE(inputs); i++)
        PyList_GET_ITEM(objects, i) =
            Py_NewRef(frame->words[((Input *)ITEM(inputs, i))->word + REFERENCE].object);
    PyObject *pair = objects ? Py_BuildValue("ON", frame->code, objects) : NULL;
    PyObject *answer = pair ? ask_root(phase, names.verify, variables, pair) : NULL;
    Py_XDECREF(pair);
    Py_XDECREF(answer);
    return answer != Py_False;
}

/* (code, locals, globals, cells): one turn. Gives whether it came to its end, or None if the code does not
 * fit. */
PyObject *run_one_turn(PyObject *module, PyObject *args)
{
    MachineCode *code;
    Variables variables;
    PyObject *culprit = NULL;
    int missed;
    if (!PyArg_ParseTuple(args, "OOOO", &code, &variables.locals, &variables.globals, &variables.cells))
        return NULL;
    Frame *frame = enter(code, &variables, code->limit, &missed, &culprit);
    Py_XDECREF(culprit);
    if (!frame)
        return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    begin_native(frame);
    int status = ((int (*)(Frame *))code->address)(frame);
    end_native(frame);
    int is_whole = status >= LEFT_AT && frame->has_turned;
    if (write_outputs(frame, 1) == 0 && frame->error)
        PyErr_SetObject((PyObject *)Py_TYPE(frame->error), frame->error);
    release_frame(frame);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(is_whole);
}

/* Sets `phase->run` if the next phase can be a compiled one. */
int try_compiled(Phase *phase)
{
    Root *root = phase->root;
    Variables variables = {0};
    Frame *frame = NULL;
    double started = now();
    if (read_variables(phase, &variables) == 0 && !(frame = find_frame(phase, &variables)) &&
        !PyErr_Occurred() && wants_compiling(phase)) {
        Py_XDECREF(ask_root(phase, names.prepare, &variables, NULL));
        started = now();
        frame = PyErr_Occurred() ? NULL : find_frame(phase, &variables);
    }
    int goes_in = frame && !rebinds_fragile(frame) && barrier(phase->hook) == 0;
    int is_watched = goes_in && phase->verifies && is_being_verified(phase, &variables, frame);
    Run *run = goes_in && !is_watched ? (Run *)PyType_GenericAlloc(&RunType, 0) : NULL;
    if (run) {
        *run = (Run){run->ob_base, phase, frame, variables, .started = started};
        frame->variables = &run->variables;
        phase->run = run;
        return 0;
    }
    if (frame)
        release_frame(frame);
    clear_variables(&variables);
    phase->retry_at = phase->is_eager || is_watched ? 0 : now() + phase->retry_seconds;
    phase->retry_seconds = 2 * phase->retry_seconds + costs.SECONDS_BETWEEN_CLOCKS;
    root->entries += has_code(root);
    root->compiled_seconds += has_code(root) ? now() - started : 0;
    return PyErr_Occurred() ? -1 : 0;
}

void prepare_only(Phase *phase)
{
    Variables variables = {0};
    if (read_variables(phase, &variables) == 0)
        Py_XDECREF(ask_root(phase, names.prepare, &variables, NULL));
    clear_variables(&variables);
}

/* (function, argument): the function's first loop is compiled, if it has paid for that, and takes no turn. */
PyObject *probe(PyObject *module, PyObject *args)
{
    thread.is_probing = 1;
    PyObject *result = PyObject_CallOneArg(ITEM(args, 0), ITEM(args, 1));
    thread.is_probing = 0;
    return result;
}

/* Sets `phase->remainder` to a function that does the rest of a comprehension, once that is compiled. */
int try_remainder(Phase *phase)
{
    Variables variables = {0};
    PyObject *cursor = read_variables(phase, &variables) < 0 ? NULL : new_cursor(phase);
    PyObject *remainder = cursor ? ask_root(phase, names.remainder, &variables, cursor) : NULL;
    Py_XDECREF(cursor);
    clear_variables(&variables);
    if (remainder && remainder != Py_None)
        phase->remainder = Py_NewRef(remainder);
    phase->retry_at = now() + phase->retry_seconds;
    phase->retry_seconds = 2 * phase->retry_seconds + costs.SECONDS_BEFORE_TRANSLATING;
    Py_XDECREF(remainder);
    return remainder ? 0 : -1;
}

static PyObject *saved_values(Frame *frame, int exit)
{
    PyObject *words = ITEM(frame->code->saved, exit), *values = PyList_New(PyTuple_GET_SIZE(words));
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(words); i++)
        if (!(PyList_GET_ITEM(values, i) = box(frame, frame->words + WORD_AT(words, i))))
            Py_CLEAR(values);
    return values;
}

/* What finishes the turn in the interpreter, or None at the top of a turn. */
static PyObject *resumption_for(Run *run, int exit)
{
    Frame *frame = run->frame;
    PyObject *values = saved_values(frame, exit);
    Stop *stop = values ? PyObject_New(Stop, &StopType) : NULL;
    if (stop)
        *stop = (Stop){stop->ob_base,
                       .code = Py_NewRef(frame->code),
                       .values = Py_NewRef(values),
                       .error = Py_NewRef(frame->error ? frame->error : Py_None),
                       .culprit = Py_NewRef(frame->culprit ? frame->culprit : shared.unbound),
                       .exit = exit,
                       .met_large = frame->met_large,
                       .is_stale = frame->is_stale};
    PyObject *resumption =
        stop ? ask_root(run->phase, names.resume, &run->variables, (PyObject *)stop) : NULL;
    Py_XDECREF(values);
    Py_XDECREF(stop);
    return resumption;
}

static int finish_turn(Run *run, Resumption *resumption)
{
    Resumption *outer = thread.resumption;
    thread.resumption = resumption;
    run->result = PyObject_CallNoArgs(resumption->function);
    thread.resumption = outer;
    run->was_resumed = 1;
    run->status = resumption->status;
    if (PyDict_CheckExact(resumption->locals))
        Py_SETREF(run->variables.locals, Py_NewRef(resumption->locals));
    return run->result ? 0 : -1;
}

static int count_turns(Phase *phase, long long turns, double seconds)
{
    Root *root = phase->root;
    root->compiled_turns += turns;
    thread.effort.saved += seconds + (root->turns ? turns * root->seconds / root->turns : 0);
    thread.effort.gains += phase->is_eager;
    Counter *counter = (Counter *)root->counter;
    if (count(counter, 0, seconds) < 0)
        return -1;
    counter->calls = Py_MAX(1, counter->calls + turns - 1);
    counter->stamp = -1; /* its count is never a sample */
    return 0;
}

static int execute(Run *run)
{
    Phase *phase = run->phase;
    Frame *frame = run->frame;
    PyObject *resumption = NULL;
    double compiling = thread.compiling_seconds, started = now();
    frame->leave_at = started + costs.SECONDS_BEFORE_LEAVING;
    frame->threads = phase->threads;
    frame->budget = costs.WORK_BETWEEN_PAUSES;
    begin_native(frame);
    note_compiled(1);
    int status = run->status = ((int (*)(Frame *))frame->code->address)(frame);
    end_native(frame);
    note_compiled(0);
    double ended = now();
    thread.native_seconds += ended - started;
    errno = 0; /* CPython's `abs` of a complex NaN raises for a range error that libm has left behind */
    Word *position = frame->words + frame->code->position;
    long long turns = position[LAYOUT].layout ? position[PARTS].integer - phase->index : 0;
    phase->clocked_index = phase->index += turns;
    phase->iterator_is_behind |= turns && phase->iterable;
    if (write_outputs(frame, 1) == 0 && count_turns(phase, turns, ended - run->started) == 0) {
        if (status == RETURNED)
            run->result = box(frame, frame->words + frame->code->result);
        else if (status >= LEFT_AT)
            resumption = resumption_for(run, status - LEFT_AT);
    }
    int resumes = resumption && resumption != Py_None;
    phase->must_interpret = resumption == Py_None && !frame->is_stale;
    PyObject *error = PyErr_Occurred() ? take_error() : resumes ? NULL : Py_XNewRef(frame->error);
    run->frame = NULL;
    release_frame(frame);
    double others = now() - thread.native_seconds - thread.compiling_seconds;
    if (resumes && finish_turn(run, (Resumption *)resumption) < 0)
        error = take_error();
    phase->root->resumed_seconds += now() - thread.native_seconds - thread.compiling_seconds - others;
    Py_XDECREF(resumption);
    run->error = error;
    phase->is_exhausted = run->status == EXHAUSTED;
    Root *root = phase->root;
    restart_clock(phase, now());
    root->compiled_seconds += phase->clock - run->started - (thread.compiling_seconds - compiling);
    if (++root->entries >= root->review_at && !phase->is_eager && !error) {
        PyObject *done = ask((PyObject *)root, names.review, 0);
        run->error = done ? NULL : take_error();
        Py_XDECREF(done);
    }
    return 0;
}

static PyObject *taken_back(Run *run)
{
    PyObject *names = run->phase->hook->keywords, *values = PyTuple_New(PyTuple_GET_SIZE(names));
    PyCodeObject *code = PyFrame_GetCode(PyEval_GetFrame());
    PyObject *home = code->co_flags & CO_OPTIMIZED ? run->variables.locals : run->variables.globals;
    Py_DECREF(code);
    for (Py_ssize_t i = 0; values && i < PyTuple_GET_SIZE(names); i++) {
        PyObject *value = PyDict_GetItem(home, ITEM(names, i));
        ITEM(values, i) = Py_NewRef(value ? value : shared.unbound);
    }
    clear_variables(&run->variables);
    return values;
}

/* First it runs, and gives the local variables. Once those are assigned, it gives itself to be unpacked if it
 * has an error to raise. No call lies in between, after which Python would handle a signal. */
static PyObject *run_next(Run *run)
{
    if (run->frame)
        return execute(run) < 0 ? NULL : taken_back(run);
    return run->error ? Py_NewRef(run) : NULL;
}

/* Raised from `run_next`, a StopIteration would only end the loop. */
static PyObject *run_iter(Run *run)
{
    if (!run->error)
        return Py_NewRef(run);
    give_error(run->error);
    run->error = NULL;
    return NULL;
}

static PyObject *run_enter(PyObject *run, PyObject *unused)
{
    Py_RETURN_NONE;
}

/* The frame of the function that finished the turn stands in for the loop's own. */
static PyObject *run_exit(Run *run, PyObject *const *args, Py_ssize_t nargs)
{
    PyTracebackObject *traceback = PyTraceBack_Check(args[2]) ? (PyTracebackObject *)args[2] : NULL;
    if (run->was_resumed && traceback && traceback->tb_next)
        PyException_SetTraceback(args[1], (PyObject *)traceback->tb_next);
    Py_RETURN_NONE;
}

static PyObject *run_goes_on(Run *run, void *unused)
{
    return PyBool_FromLong(run->status != BROKE && run->status != RETURNED);
}

static PyObject *run_returns(Run *run, void *unused)
{
    return PyBool_FromLong(run->status == RETURNED);
}

static void run_dealloc(Run *run)
{
    if (run->frame)
        release_frame(run->frame);
    clear_variables(&run->variables);
    Py_XDECREF(run->error);
    Py_XDECREF(run->result);
    Py_TYPE(run)->tp_free(run);
}

PyTypeObject RunType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "nbdispatch.runtime._hooks.Run",
    .tp_basicsize = sizeof(Run),
    .tp_dealloc = (destructor)run_dealloc,
    .tp_iter = (getiterfunc)run_iter,
    .tp_iternext = (iternextfunc)run_next,
    .tp_members = (PyMemberDef[]){MEMBER(Run, result), {NULL}},
    .tp_methods = (PyMethodDef[]){{"__enter__", run_enter, METH_NOARGS},
                                  {"__exit__", (PyCFunction)run_exit, METH_FASTCALL},
                                  {NULL}},
    .tp_getset = (PyGetSetDef[]){{"goes_on", (getter)run_goes_on},
                                 {"returns", (getter)run_returns},
                                 {NULL}},
};

HOOK(compiled_hook)
{
    Phase *phase = thread.announced;
    return Py_NewRef(phase && phase->run ? (PyObject *)phase->run : Py_False);
}

PyObject *current_resumption(PyObject *module, PyObject *unused)
{
    return Py_NewRef(thread.resumption ? (PyObject *)thread.resumption : Py_None);
}

#define M(name) MEMBER(Visit, name)
PyTypeObject VisitType = {
    RECORD(Visit, M(place), M(frame), M(locals), M(cells), M(limit), M(is_eager), M(is_probe), M(is_nested))};
#undef M

#define M(name) MEMBER(Stop, name)
PyTypeObject StopType = {
    RECORD(Stop, M(code), M(values), M(error), M(culprit), M(exit), M(met_large), M(is_stale))};
#undef M

#define M(name) MEMBER(Root, name)
PyTypeObject RootType = {RECORD(Root, M(codes), M(counter), M(note), M(seconds), M(whole_seconds),
                                M(hooked_seconds), M(steps), M(resumed_seconds), M(compiled_seconds), M(due),
                                M(turns), M(compiled_turns), M(entries), M(review_at), M(is_off),
                                M(is_settled), M(has_compiled_inside)),
                         .tp_flags = Py_TPFLAGS_BASETYPE};
#undef M

#define M(name) MEMBER(Resumption, name)
PyTypeObject ResumptionType = {RECORD(Resumption, M(function), M(values), M(locals), M(status))};
#undef M
