/* The user's functions in a library's hands. While a foreign call runs, a function that it was given is
 * *lent*: it stays the same object with the same code, but a call of it comes here, and may go to its
 * rewritten code. */
#include "hooks.h"

typedef struct Loan {
    struct Loan *next;
    PyObject *function;
    Hook *hook;
    Callback *callback;
    long long call; /* the number of the foreign call */
    Effort start;
    double started;
    char is_armed, is_over, was_called;
} Loan;

static PyObject *call_lent(PyObject *function, PyObject *const *args, size_t nargsf, PyObject *kwnames);
static void judge(Loan *loan);

#define USUAL_CALL PyVectorcall_Function(shared.adopt)
#define EVALUATOR _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get())

#if PY_VERSION_HEX >= 0x030C0000
#define set_call(function, call, change) PyFunction_SetVectorcall((PyFunctionObject *)(function), call)
#define may_lend() (EVALUATOR == _PyEval_EvalFrameDefault && !PyThreadState_Get()->c_tracefunc)
#else
/* Python 3.11 runs a function in line, without asking it, unless frames have an evaluator of their own. Then
 * each call uses the C stack, in every thread, so the evaluator goes when they nest deeply. */
#define MOST_NESTED 200

static PyObject *evaluate(PyThreadState *state, struct _PyInterpreterFrame *frame, int throws)
{
    static unsigned frames;
    static _Thread_local int nested;
    if (++frames % costs.HOOKS_PER_VERDICT == 0) {
        thread.effort.hooks += costs.HOOKS_PER_VERDICT;
        for (Loan *loan = thread.loans; loan; loan = loan->next)
            judge(loan);
    }
    if (++nested > MOST_NESTED)
        _PyInterpreterState_SetEvalFrameFunc(state->interp, _PyEval_EvalFrameDefault);
    PyObject *result = _PyEval_EvalFrameDefault(state, frame, throws);
    nested--;
    return result;
}

static int may_lend(void)
{
    return (EVALUATOR == _PyEval_EvalFrameDefault || EVALUATOR == evaluate) &&
           !PyThreadState_Get()->c_tracefunc;
}

static void set_call(PyObject *function, vectorcallfunc call, int change)
{
    static int armed;
    ((PyFunctionObject *)function)->vectorcall = call;
    armed += change;
    if (EVALUATOR == (armed ? _PyEval_EvalFrameDefault : evaluate))
        _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(),
                                             armed ? evaluate : _PyEval_EvalFrameDefault);
}
#endif

static void arm(Loan *loan, int is_armed)
{
    if (loan->is_armed != is_armed)
        set_call(loan->function, is_armed ? call_lent : USUAL_CALL, is_armed - loan->is_armed);
    loan->is_armed = (char)is_armed;
}

static void restart(Loan *loan)
{
    loan->start = thread.effort;
    loan->started = now();
}

/* A loan that does not pay for its hooks is over for good. */
static void judge(Loan *loan)
{
    long long hooks = thread.effort.hooks - loan->start.hooks;
    if (thread.effort.gains != loan->start.gains)
        restart(loan);
    else if (hooks > costs.HOOKS_PER_LOAN && !loan->is_over &&
             (hooks - costs.HOOKS_PER_LOAN) * costs.HOOK_SECONDS >
                 thread.effort.saved - loan->start.saved +
                     costs.TOLERATED_OVERHEAD * (now() - loan->started)) {
        mark_sampled(loan->start.hooks);
        loan->is_over = 1;
        arm(loan, 0);
    }
}

/* Under `auto`, a function is rewritten once it has run for as long as that will take. */
static int is_worth_hooks(const Callback *callback, PyObject *const *args, Py_ssize_t nargs)
{
    Dispatcher *dispatcher = current_dispatcher();
    int is_worth_it = !dispatcher || !dispatcher->adaptive || callback->may_be_long ||
                      (callback->seconds >= costs.SECONDS_TO_REWRITE &&
                       callback->seconds >= callback->calls * costs.SHORTEST_CALLBACK);
    for (Py_ssize_t i = 0; i < nargs; i++)
        is_worth_it |= PyArray_CheckExact(args[i]) && size_of((PyArrayObject *)args[i]) >= costs.SURELY_LARGE;
    Py_XDECREF(dispatcher);
    return is_worth_it;
}

static PyObject *call_lent(PyObject *function, PyObject *const *args, size_t nargsf, PyObject *kwnames)
{
    Loan *loan = thread.loans;
    while (loan && (loan->function != function || !loan->is_armed))
        loan = loan->next;
    if (!loan || recordings || !may_lend()) {
        set_call(function, USUAL_CALL, 0); /* or its recursion would use the C stack */
        return USUAL_CALL(function, args, nargsf, kwnames);
    }
    PyObject *result;
    Callback *callback = loan->callback;
    arm(loan, 0); /* its recursion is none of our business */
    loan->was_called = 1;
    thread.effort.hooks += costs.HOOKS_PER_FUNCTION;
    if (is_worth_hooks(callback, args, PyVectorcall_NARGS(nargsf)))
        result = barrier_after(loan->hook,
                               call_unnamed(loan->hook, function, args, PyVectorcall_NARGS(nargsf), kwnames));
    else {
        double started = now();
        result = USUAL_CALL(function, args, nargsf, kwnames);
        callback->seconds += now() - started;
        loan->is_over |= ++callback->calls > costs.CALLS_TO_JUDGE &&
                         callback->seconds < callback->calls * costs.SHORTEST_CALLBACK;
    }
    judge(loan);
    arm(loan, !loan->is_over);
    return result;
}

int lend(Hook *hook, long long call, PyObject *function, Callback *callback)
{
    if (PyVectorcall_Function(function) == call_lent)
        return 0;
    if (recordings || !may_lend() || PyVectorcall_Function(function) != USUAL_CALL)
        return count((Counter *)callback->note, 0, 0);
    Loan *loan = PyMem_Malloc(sizeof *loan);
    if (!loan) {
        PyErr_NoMemory();
        return -1;
    }
    *loan = (Loan){thread.loans, Py_NewRef(function), (Hook *)Py_NewRef(hook),
                   (Callback *)Py_NewRef(callback), call};
    thread.loans = loan;
    thread.effort.hooks += costs.HOOKS_PER_FUNCTION;
    restart(loan);
    arm(loan, 1);
    return 0;
}

/* Passes on the result of that foreign call, or its error. A function that it did not call gets a note. */
PyObject *end_loans(long long call, PyObject *result)
{
    for (Loan **link = &thread.loans; *link;) {
        Loan *loan = *link;
        if (loan->call != call) {
            link = &loan->next;
            continue;
        }
        *link = loan->next;
        arm(loan, 0);
        if (result && !loan->was_called && count((Counter *)loan->callback->note, 0, 0) < 0)
            Py_CLEAR(result);
        Py_DECREF(loan->callback);
        Py_DECREF(loan->hook);
        Py_DECREF(loan->function);
        PyMem_Free(loan);
        link = &thread.loans;
    }
    return result;
}
