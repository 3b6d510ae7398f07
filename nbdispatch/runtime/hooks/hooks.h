/* What rewritten code calls in place of operators, calls, attributes and subscripts.
 *
 * It is C so that no frame of ours lies between the user's code and NumPy: errors, warnings,
 * `locals()` and `super()` all see the user's frame. Decisions are made in Python, by the
 * dispatcher, and remembered here. */
#ifndef NBDISPATCH_HOOKS_H
#define NBDISPATCH_HOOKS_H

#include "../../native.h"

#include <numpy/arrayscalars.h>
#include <structmember.h>

#define MAX_OPERANDS 3
#define MAX_KERNEL_OPS 40

#define ITEM(tuple, index) PyTuple_GET_ITEM(tuple, index)

/* An int of one digit, without a call. */
#if PY_VERSION_HEX >= 0x030C0000
#define is_small_number(object) PyUnstable_Long_IsCompact((PyLongObject *)(object))
#define small_number(object) PyUnstable_Long_CompactValue((PyLongObject *)(object))
#else
#define is_small_number(object) ((size_t)(Py_SIZE(object) + 1) < 3)
#define small_number(object) (Py_SIZE(object) * (Py_ssize_t)((PyLongObject *)(object))->ob_digit[0])
#endif

/* What `install` was given, and interned names. */
#define SHARED(X) \
    X(adopt) X(array) X(asarray) X(atoms) X(bind) X(call_method) X(check_errstate) X(consumers) X(do_nothing) X(dot) \
    X(elides) X(errstate) X(getitem) X(hold_warning) X(holder) X(items_name) X(leave_to_sum) X(len) X(math) \
    X(matmul) X(numpy_scalars_elide) X(own_types) X(partial) X(pins) X(position_name) X(raising_errstate) \
    X(recording) X(Refusal) X(roll) X(scope) X(setitem) X(silence) X(spellings) X(squares_elide) \
    X(getswitchinterval) X(packages) X(setswitchinterval) \
    X(support_for) X(unbound) X(unwrap) X(vectorize) X(warnings)
#define REASONS(X) \
    X(BROADCAST_PARAMETER) X(ELEMENTS) X(NOT_PLAIN) X(NOT_WORTH_PLANNING) X(NOT_WORTH_SHARING) \
    X(NUMPY_RAISES) X(PLAIN_COPY) X(REVERSED) X(SCALAR_DOES_NOT_FIT) X(SMALL) X(TWO_MAPS) X(UNUSUAL_MEMORY) \
    X(WARNINGS_RAISE)
#define COSTS(X) \
    X(double, AS_WRITTEN_SECONDS) X(double, BRIEF_LABELLED_OP) X(double, CALL_SECONDS) \
    X(int, CALLS_TO_JUDGE) X(int, FEW_PLANS) X(double, HOOK_SECONDS) X(int, HOOKS_PER_BRIEF_OP) \
    X(int, HOOKS_PER_CALL) X(int, HOOKS_PER_COUNTED_CALL) X(int, HOOKS_PER_DEFERRAL) \
    X(int, HOOKS_PER_FUNCTION) X(int, HOOKS_PER_LABELLED_OP) X(int, HOOKS_PER_LOAN) X(int, HOOKS_PER_LOOP) \
    X(int, HOOKS_PER_TURN) X(int, HOOKS_PER_VERDICT) X(double, ITERATOR_SECONDS) X(double, LAUNCH_SECONDS) \
    X(int, LIGHT_CALL_SIZE) X(double, LITTLE_WORK) X(double, MOST_DEBT) X(double, PRODUCT_SECONDS) \
    X(double, SECONDS_BEFORE_LEAVING) X(double, SECONDS_BEFORE_LOOKING_UP) \
    X(double, SECONDS_BEFORE_TRANSLATING) X(double, SECONDS_BETWEEN_CLOCKS) \
    X(double, SECONDS_BETWEEN_PAUSES) X(double, SECONDS_FOR_OUTER_LOOP) X(double, SECONDS_TO_REWRITE) \
    X(double, SHORTEST_CALLBACK) X(int, SURELY_LARGE) X(int, TIMES_MORE_WHEN_CHANGING) \
    X(double, TOLERATED_OVERHEAD) X(double, VIEW_SECONDS) X(int, WORK_BETWEEN_PAUSES) \
    X(double, SECONDS_BETWEEN_SAMPLES) X(double, SECONDS_FOR_THE_GIL) X(int, SMALLEST_COUNTED) \
    X(double, WORTH_A_PLAN) X(double, WORTH_A_THREAD) X(double, WORTH_SHARING)
#define NAMES(X) \
    X(__builtins__) X(__call__) X(__enter__) X(__exit__) X(__getitem__) X(__init__) X(__wrapped__) \
    X(__subclasses__) X(after_manager) X(args) X(axis) X(barrier) X(before_call) X(before_manager) X(before_next) \
    X(before_set) X(before_use) X(begin) X(callback) X(counter) X(dtype) X(end) X(error) X(fget) \
    X(filters) X(func) X(insist_on_loss) X(keywords) X(mend) X(note_operator) X(numpy) X(on_host) X(out) \
    X(pinned) X(plan_kernel) X(prepare) X(ptr) X(pyfunc) X(ran) X(read) X(remainder) X(resume) X(review) \
    X(run_call) X(scoped) X(shape) X(size) X(took) X(typed) X(values) X(verify) X(wrap)
#define DECLARE(name) PyObject *name;
extern struct Shared {
    SHARED(DECLARE)
} shared;
extern struct Reasons {
    REASONS(DECLARE)
} reasons;
extern struct Costs {
    COSTS(DECLARE_COST)
} costs;
extern struct Names {
    NAMES(DECLARE)
} names;
#define GETITEM ((OpSpelling *)shared.getitem)
#define SETITEM ((OpSpelling *)shared.setitem)
#define is_reason(object) Py_IS_TYPE(object, Py_TYPE(reasons.SMALL))

/* Values by key, with the latest at hand. */
typedef struct {
    PyObject *entries, *key, *value;
} Memo;

/* records.c: the types that Python fills in. `_hooks.pyi` says what their members mean. */
PyObject *record_new(PyTypeObject *type, PyObject *args, PyObject *kwargs);
int record_init(PyObject *record, PyObject *args, PyObject *kwargs);
void record_dealloc(PyObject *record);
#define MEMBER(type, name) \
    {#name, \
     _Generic(((type *)0)->name, char: T_BOOL, int: T_INT, long: T_LONG, long long: T_LONGLONG, \
              double: T_DOUBLE, default: T_OBJECT), \
     offsetof(type, name)}
#define TYPE(type, ...) \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "nbdispatch.runtime._hooks." #type, \
    .tp_basicsize = sizeof(type), .tp_new = record_new, .tp_members = (PyMemberDef[]){__VA_ARGS__, {NULL}}
#define RECORD(...) TYPE(__VA_ARGS__), .tp_init = record_init, .tp_dealloc = record_dealloc

typedef struct {
    PyObject_HEAD
    npy_intp min_size, serial, compiled_size;
    int threads;
    char accelerates, compiles, fuses, verifies, adaptive, has_device, takes_calls;
    PyObject *decomposed, *chunked_types;
} Dispatcher;

typedef struct {
    PyObject_HEAD
    PyObject *op, *function, *reason, *attrs, *spelled, *origin;
    int arity, operator, size_at, sides;
    char is_fusable, is_view, is_outer, is_indexing;
} OpSpelling;

typedef struct {
    PyObject_HEAD
    PyObject *refusal, *lowest, *highest, *check, *spelling, *loop, *place;
    PyArray_Descr *dtype;
    int whole_from;
    char stride_sensitive, reduces, reads_floats;
    double seconds;
} TypedOp;

typedef struct {
    PyObject_HEAD
    PyObject *launch, *reason, *fallback, *shares, *backend, *job;
    char splits, shape_generic;
} Plan;

typedef struct {
    PyObject_HEAD
    PyObject *key;
    long long calls, nbytes, stamp;
    double seconds;
    char sampled;
} Counter;

typedef struct {
    PyObject_HEAD
    Counter *counter;
    long long nbytes, item_bytes;
    double time;
    PyObject *smaller;
} Share;

typedef struct {
    PyObject_HEAD
    PyObject *result, *backend, *reason, *on_success;
} Outcome;

typedef struct {
    PyObject_HEAD
    OpSpelling *spelling;
    PyObject *operands, *out;
} Binding;

typedef struct {
    PyObject_HEAD
    OpSpelling *spelling;
    PyObject *operands, *labels;
} Unwrapped;

typedef struct {
    PyObject_HEAD
    PyObject *buffer, *owner, *writers, *blank, *table;
    long long start, end, address;
    int touches;
    char stale;
} Allocation;

typedef struct {
    PyObject_HEAD
    PyObject *place;
    double net;
    long long visits, least_bytes;
} Account;

typedef struct {
    PyObject_HEAD
    PyObject *entries, *operands, *lost;
    long long epoch;
    double balance, most_credit, spent;
    char poisons;
} Residency;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *first, *at, *shares, *dtype, *shape, *strides;
    Account *account;
    long long epoch, countdown, untimed;
    double seconds, gain;
    char stores, may_retreat;
} Repeat;

/* One operator, call, attribute or subscript in the user's source. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *place, *name, *array_method, *keywords, *guard, *read_later, *call, *finder, *guarded_finder,
        *root;
    OpSpelling *spelling;
    char may_defer, guarded, spans_lines, ends_cell;
    int packed; /* its arguments come in a tuple, which has the references that the stack would have */
    int plans_made, uses;
    char is_brief; /* its last op on labelled objects was small and quick, so the next one is the library's
                      too */
    char has_lost; /* by holding an op that then had to be computed twice */
    Memo typed_ops, plans, counters, functions, bindings;
} Hook;

/* An op that is checked and typed but waits, on the interpreter's stack, for the rest of its site. */
typedef struct Deferred {
    PyObject_HEAD
    Hook *hook;
    Dispatcher *dispatcher;
    OpSpelling *spelling;
    TypedOp *typed;
    PyObject *operands[MAX_OPERANDS];
    PyObject *record; /* the recorder's instruction, or NULL */
    PyObject *labels; /* that its value is to get, or NULL */
    PyObject *value;  /* set if it was computed before its consumer came */
    int count, ops, ndim;
    int reused; /* the operand whose memory NumPy would reuse for the result, or -1 */
    double seconds;   /* of arithmetic for one element, with its operands' ops */
    int awkward_ops;  /* those for which NumPy needs its iterator */
    npy_intp size, shape[MAX_DIMS];
    struct Deferred *earlier; /* among those pending */
    int is_pending;
    long long serial; /* rises in the order of evaluation */

    Hook *holder;           /* set if a variable has it, so that it has several consumers */
    PyObject *cell, *shown; /* that variable until it is written, and then its value with any labels */
    struct Deferred *next_held;
    int is_spent;
} Deferred;

/* What rewritten code has cost, in hooks of the cheapest kind, and what it has gained. */
typedef struct {
    long long hooks, gains;
    double saved;
} Effort;

/* Decides whether a loop or a function runs with hooks or as written. */
typedef struct {
    Effort start;
    double started, as_written_until;
} Tiering;

typedef struct {
    PyObject_HEAD
    PyObject *original, *code, *note;
    Tiering tiering;
    int depth;
} RewrittenFunction;

typedef struct {
    PyObject_HEAD
    PyObject *note;
    char may_be_long;
    long long calls;
    double seconds;
} Callback;

/* A loop in the source, as far as the compiler is concerned. */
typedef struct {
    PyObject_HEAD
    PyObject *codes, *counter, *note;
    double seconds, whole_seconds, compiled_seconds, resumed_seconds, hooked_seconds, due;
    long long steps, turns, compiled_turns, entries, review_at;
    char is_off, is_settled, has_compiled_inside;
} Root;

typedef struct {
    PyObject_HEAD
    PyObject *function, *values, *locals;
    int status;
} Resumption;

typedef struct {
    PyObject_HEAD
    PyObject *items;
    long long index;
} Cursor;

/* One execution of a loop. It iterates over the items of its present phase. */
typedef struct Phase {
    PyObject_HEAD
    PyObject *iterator; /* NULL for a `while` loop, whose items are all () */
    Hook *hook;
    Tiering tiering;
    int with_hooks, is_fresh, is_exhausted;
    long long countdown, turns_between_clocks, turns_with_hooks;
    struct Phase *announced_before;

    Root *root;         /* the hook's, unless it may not be compiled now */
    PyObject *iterable; /* set for a sequence, in which `index` is the position */
    PyObject *cells;    /* a function whose closure has the variables that live in cells */
    Cursor *cursor;     /* which gave the items, and gets the position back */
    struct Run *run;
    PyObject *remainder;
    long long index, clocked_index, clocked_steps;
    npy_intp limit;
    int threads;
    double clock, native_clock, compiling_clock, outer_turn, retry_at, retry_seconds;
    char is_eager, is_probe, verifies, is_fed, must_interpret, iterator_is_behind;
} Phase;

typedef struct {
    Deferred *pending;          /* the latest */
    long long serial, computing; /* of the latest Deferred, and of the one being computed or 0 */
    struct Turn *turn;
    Effort effort;
    Phase *announced, *latest; /* the latter is a generator expression's, which has just been made */
    PyObject *remainder;       /* of the comprehension that has just ended */
    Resumption *resumption;
    double native_seconds, compiling_seconds; /* ever, in machine code and in making it */
    long long turns;     /* of the loops that have ended and may yet be compiled */
    double turn_started; /* in the innermost loop that may yet be compiled, or 0 */
    PyObject *residency; /* set while this thread has data on a device */
    struct Loan *loans;
    long long calls; /* the number of the latest that may lend */
    Deferred *held;  /* the earliest */
    int rewritten_depth;
    char is_probing;
} ThreadState;
extern _Thread_local ThreadState thread;

typedef enum {
    SCALAR,
    ARRAY,
    DEFERRED,
    ODD_ARRAY,
    FOREIGN,
    CHUNKED
} OperandKind; /* `kind_of` never gives CHUNKED */

typedef enum { NEVER, LEFT, EITHER, LEFT_IF_INEXACT, LEFT_IF_SQUARED } Reuse;

typedef struct {
    const char *name;
    unaryfunc unary;
    binaryfunc binary, in_place;
    Reuse reuse;
} Operator;
extern const Operator operators[];
enum { ADD, SUBTRACT, MULTIPLY, DIVIDE, MATMUL }; /* the first of those */

extern PyTypeObject BindingType, BoundType, CallbackType, CounterType, DeferredType, DispatcherType,
    EntryType, HookType, OpSpellingType, OutcomeType, PhasesType, PhaseType, PlanType, RewrittenFunctionType,
    ShareType, TurnsType, TypedOpType, CursorType, FeedType, ResumptionType, RootType, RunType, StopType,
    UnwrappedType, VisitType, AccountType, AllocationType, ManagerType, ProfileType, RepeatType, ResidencyType;

static inline OperandKind kind_of(PyObject *object)
{
    PyTypeObject *type = Py_TYPE(object);
    if (type == &PyFloat_Type || type == &PyLong_Type || type == &PyDoubleArrType_Type ||
        type == &PyBool_Type || type == &PyComplex_Type)
        return SCALAR;
    if (type == &PyArray_Type)
        return PyTypeNum_ISNUMBER(PyArray_TYPE((PyArrayObject *)object)) ? ARRAY : ODD_ARRAY;
    if (type == &DeferredType)
        return DEFERRED;
    if (type == &PySlice_Type || type == &PyTuple_Type)
        return FOREIGN;
    if (!(type->tp_flags & Py_TPFLAGS_HEAPTYPE) && type != &PyTimedeltaArrType_Type &&
        (type == &PyBoolArrType_Type || PyArray_IsScalar(object, Number)))
        return SCALAR;
    return PyArray_Check(object) ? ODD_ARRAY : FOREIGN;
}

/* NumPy's own is a call into its library. */
static inline npy_intp size_of(PyArrayObject *array)
{
    npy_intp size = 1;
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        size *= PyArray_DIM(array, axis);
    return size;
}

/* With no error and no warning. A result of `broadcast_arrays` has a private flag that warns. */
static inline int is_writable(PyObject *array)
{
    unsigned flags = (unsigned)PyArray_FLAGS((PyArrayObject *)array);
    return flags & NPY_ARRAY_WRITEABLE && !(flags >> 31);
}

/* support.c */
PyObject *memo_search(Memo *memo, const void *key, size_t size);
/* A new reference, or NULL with no error set. */
static inline PyObject *memo_get(Memo *memo, const void *key, size_t size)
{
    if (!memo->key)
        return NULL;
    if ((size_t)PyBytes_GET_SIZE(memo->key) == size && memcmp(PyBytes_AS_STRING(memo->key), key, size) == 0)
        return Py_NewRef(memo->value);
    return memo_search(memo, key, size);
}
int memo_put(Memo *memo, const void *key, size_t size, PyObject *value);
void memo_clear(Memo *memo);
PyObject *ask(PyObject *owner, PyObject *name, int count, ...);
PyObject *take_error(void);
void give_error(PyObject *error);
PyObject *without_our_frames(PyObject *result);
Dispatcher *current_dispatcher(void);
Dispatcher *dispatcher_for(OpSpelling *spelling);
int is_chunked_array(Dispatcher *dispatcher, PyObject *object);
int chunked_shape(PyObject *array, npy_intp *shape);
int is_own(PyObject *object);
PyObject *set_dispatcher(PyObject *module, PyObject *dispatcher);
PyObject *errstate_verdict(void);
PyObject *check_warnings(void);

PyObject *extent(PyObject *module, PyObject *array);
int may_alias(PyObject *target, PyObject *const *operands, Py_ssize_t count);
PyObject *as_tuple(PyObject *const *items, Py_ssize_t count);

/* counters.c */
Counter *find_counter(Hook *hook, Dispatcher *dispatcher, OpSpelling *spelling, PyObject *reason);
int count(Counter *counter, long long bytes, double seconds);
void mark_sampled(long long since);
PyObject *drain(PyObject *module, PyObject *unused);
long long bytes_of(PyObject *object, npy_intp *largest);

/* eager.c */
typedef struct {
    OpSpelling *spelling;
    PyObject *callee; /* NULL to apply the spelling to the operands */
    PyObject *const *args;
    Py_ssize_t nargs;
    PyObject *kwnames, *target;
    int reused, in_place;
    PyObject *record;
} Call;
PyObject *perform(const Call *call);
PyObject *perform_in_order(Hook *hook, const Call *call);
PyObject *run_call(Hook *hook, Dispatcher *dispatcher, const Call *call, PyObject *reason);
int tell_residency(Hook *hook, PyObject *method, PyObject *first, PyObject *second);
int barrier(Hook *hook);
PyObject *barrier_after(Hook *hook, PyObject *result);
PyObject *leave_device(Hook *hook, PyObject *result);
int settle(Hook *hook);

/* recording.c */
extern int recordings; /* in all threads */
PyObject *count_recordings(PyObject *module, PyObject *change);
PyObject *recorder(void);
int tell_recorder(Hook *hook, PyObject *method, PyObject *first, PyObject *second, PyObject *third);
int record_begin(Hook *hook, Call *call);
int record_ran(PyObject *records, PyObject *where, double seconds);
PyObject *record_end(PyObject *record, PyObject *result);
int watch(Hook *hook, PyObject *method, PyObject *first, PyObject *second);
#define IS_WATCHED (thread.residency || recordings)

/* defer.c */
PyObject *apply(Hook *hook, OpSpelling *spelling, PyObject *const *args, int count, PyObject *target,
                int in_place);
PyObject *apply_unlabelled(Hook *hook, OpSpelling *spelling, PyObject *const *args, int count,
                           PyObject *target, int in_place);

/* labelled.c */
int is_labelled(PyObject *object);
int only_picks(PyObject *owner, PyObject *key, int is_attribute);
PyObject *with_labels(PyObject *values, PyObject *labels);
PyObject *apply_labelled(Hook *hook, OpSpelling *spelling, PyObject *const *args, int count, PyObject *target,
                         int in_place);
PyObject *call_labelled(Hook *hook, PyObject *method, PyObject *const *args, Py_ssize_t nargs,
                        PyObject *kwnames);

/* loans.c */
int lend(Hook *hook, long long call, PyObject *function, Callback *callback);
PyObject *end_loans(long long call, PyObject *result);

/* held.c */
int write_held(Deferred *held, PyObject *reason);
int write_all_held(void);
int write_held_before(Deferred *root, int has_kernel, PyObject *reason);
void spend_held_before(const Deferred *root);
PyObject *end_held(PyObject *result);

/* shortcuts.c */
typedef struct {
    char *data;
    int ndim;
    npy_intp shape[MAX_DIMS], strides[MAX_DIMS];
} Part;
int find_part(Part *part, PyObject *array, PyObject *index);
PyObject *read_part(const Part *part, PyObject *array);
PyObject *array_of_numbers(PyObject *list);
PyObject *rolled(PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames);
PyObject *vector_product(PyObject *left, PyObject *right);

/* plans.c */
#define MAX_LEAVES (MAX_KERNEL_OPS * (MAX_OPERANDS - 1) + 2)
#define MAX_WORDS (2 + MAX_KERNEL_OPS * (2 + MAX_OPERANDS) + MAX_LEAVES * (1 + 2 * MAX_DIMS))
/* A tree's leaves, and the key to its plan. */
typedef struct {
    int nleaves, nwords;
    PyObject *leaves[MAX_LEAVES];
    char read_as[MAX_LEAVES];
    npy_intp words[MAX_WORDS];
} Flat;
int gather_nodes(Deferred *root, Deferred **nodes);
double saving_of(const Deferred *root);
PyObject *find_plan(Flat *flat, Deferred *root, PyObject *target);

/* compute.c */
void add_pending(Deferred *deferred);
void remove_pending(Deferred *deferred);
PyObject *compute(Deferred *deferred, PyObject *target);
PyObject *compute_singly(Deferred *deferred, PyObject *reason);
PyObject *bare_value_of(PyObject *object);
PyObject *value_of(PyObject *object);

/* order.c */
int is_ahead(void);
int flush_earlier(void);
int flush_pending(void);
typedef PyObject *(*Work)(const void *);
PyObject *numpy_in_order(Hook *hook, Work run, const void *work);
PyObject *kernel_in_order(Hook *hook, Work run, const void *work);
PyObject *hold_warning(PyObject *module, PyObject *give);

/* calls.c, access.c and tiering.c: the kinds of hook */
#define HOOK(name) PyObject *name(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames)
PyObject *call_unnamed(Hook *hook, PyObject *function, PyObject *const *args, Py_ssize_t nargs,
                       PyObject *kwnames);
int note_operator(Hook *hook, OpSpelling *spelling, PyObject *operand);
HOOK(call_hook);
HOOK(bind_hook);
HOOK(operator_hook);
HOOK(in_place_hook);
HOOK(attribute_hook);
HOOK(item_hook);
HOOK(store_item_hook);
HOOK(load_hook);
HOOK(update_hook);
HOOK(guard_hook);
HOOK(hold_hook);
HOOK(manager_hook);
int hook_store(Hook *hook, PyObject *pair, PyObject *value);
PyObject *hook_exit(Hook *hook, PyObject *const *args, Py_ssize_t nargs);
HOOK(iterate_hook);
HOOK(loop_hook);
HOOK(comprehension_hook);
HOOK(with_hooks_hook);
HOOK(phase_hook);
void tiering_start(Tiering *tiering);
int tiering_uses_hooks(Tiering *tiering);

/* profile.c */
void note_compiled(int is_compiled);

/* device/ */
typedef enum { ON_HOST, UNPLACED, RESIDENT } Whereabouts;
Allocation *entry_for(const Residency *table, PyObject *array);
Whereabouts whereabouts(PyObject *const *objects, int count);
int is_stale(PyObject *array);
int is_aloof(PyObject *value, int depth);
Allocation *add_entry(Residency *table, PyObject *owner, PyObject *buffer);
int mark_written(const Residency *table, Allocation *entry, PyObject *account);
void credit(Residency *table, Account *account, double seconds);
PyObject *finalized_classes(PyObject *module, PyObject *unused);
PyObject *call_key(PyObject *module, PyObject *values);

/* compiled/ */
int root_starts(Phase *phase);
int root_is_due(Phase *phase);
void root_ends(Phase *phase);
int try_compiled(Phase *phase);
int try_remainder(Phase *phase);
void prepare_only(Phase *phase);
PyObject *probe(PyObject *module, PyObject *args);
PyObject *iterator_at(PyObject *sequence, long long index);
PyObject *new_cursor(Phase *phase);
PyObject *current_resumption(PyObject *module, PyObject *unused);
PyObject *call_as_generator(PyObject *module, PyObject *function);
PyObject *run_one_turn(PyObject *module, PyObject *args);
int add_compiler_support(PyObject *module);
HOOK(compiled_hook);
HOOK(finish_hook);
HOOK(feed_hook);

#endif
