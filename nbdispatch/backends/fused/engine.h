/* The fused engine: a kernel's steps, run over one cache-sized block at a time.
 *
 * A kernel's elements are numbered in memory order, and a block is a range of those numbers.
 * `schedule.py` plans all that does not depend on the arrays' lengths, and `geometry.c` the rest.
 * Unless it says otherwise, a function that may raise returns 0 or NULL with the exception set. */
#ifndef NBDISPATCH_ENGINE_H
#define NBDISPATCH_ENGINE_H

#include "../../native.h"

#include <numpy/ufuncobject.h>
#include <stddef.h>

/* The constants of `nbdispatch/costs.py` that C reads. They are explained there. */
#define COSTS(X) \
    X(int, LONG_ROW) X(double, GAP_SECONDS_PER_BYTE) X(int, SMALLEST_WITHOUT_GIL) \
    X(double, SECONDS_PER_THREAD) X(double, SPIN_SECONDS) X(double, SECONDS_BETWEEN_CPU_COUNTS) \
    X(int, TASKS_PER_THREAD) X(int, LONGEST_TASK) X(int, GATHER_TASK) \
    X(int, NARROWEST_BAND) X(int, NARROWEST_LIGHT_BAND) X(double, HEAVY_SECONDS) \
    X(int, TIMES_LARGER_TO_COPY) X(int, TIMES_REACH) X(int, SHORTEST_STAGED_TASK) \
    X(int, SMALLEST_KEPT) X(int, MOST_ZEROED) X(int, LARGEST_ON_HEAP)
extern struct Costs {
    COSTS(DECLARE_COST)
} costs;

#define MAX_ARGS 4
#define MAX_INPUTS 100
#define MAX_SLOTS 256
#define MAX_STEPS 768
#define MAX_ITEMSIZE 16
#define LINE_BYTES 64
#define STRIP_BYTES 256
#define POLL_SECONDS 0.05

#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))
#define ROUND_UP(a, b) (CEIL_DIV(a, b) * (b))

typedef struct {
    _Alignas(MAX_ITEMSIZE) char bytes[MAX_ITEMSIZE];
} Item;

/* How an array's memory follows the element numbers. Axes are innermost first. */
typedef struct {
    int ndim, itemsize;
    npy_intp shape[MAX_DIMS], strides[MAX_DIMS];
} Walk;

typedef struct {
    PyUFuncGenericFunction function;
    void *data;
} Loop;

typedef void (*Cast)(const char *from, char *to, npy_intp count);

/* Python gives each of these, and each action of a chain, by its name. */
#define STEP_KINDS(X) X(LOAD) X(PACK) X(UFUNC) X(CAST) X(WHERE) X(CHECK_RANGE) X(LOOK_UP)
#define ENUMERATOR(name) name,
typedef enum { STEP_KINDS(ENUMERATOR) } StepKind;

typedef struct {
    StepKind kind;
    int nargs, args[MAX_ARGS], out; /* slots; LOAD's one argument is an input's number */
    int itemsize;                   /* of the result */
    Loop loop;
    Cast cast;
    double low, high;
    int index_size; /* the itemsize of the argument with which LOOK_UP indexes the last input */
} BlockStep;

/* What a chain does next to the strip in its registers. The operand is an input or, past those, a spill. */
#define ACTIONS(X) \
    X(TAKE) X(SPILL) X(ADD) X(SUBTRACT) X(SUBTRACT_FROM) X(MULTIPLY) X(DIVIDE) X(DIVIDE_INTO) X(NEGATIVE) \
    X(ABSOLUTE) X(SQUARE) X(SQRT)
typedef enum { ACTIONS(ENUMERATOR) } Action;

typedef struct {
    unsigned char action, operand;
} Move;

enum { WALKED = -1, TABLE = -2 };

typedef struct {
    PyArray_Descr *descr;
    int slot; /* a scalar's, or else one of the above */
} Input;

typedef struct {
    Loop loop;
    int axes;          /* a bit for each one that is reduced */
    npy_intp chunk;    /* NumPy adds up chunks of this length one by one; 0 if it splits in halves */
    int half_multiple; /* where it splits, the first half is a multiple of this */
    int has_identity, watch_zeros, sums_floats;
    Item identity, neutral; /* what a reduction starts from, and what leaves a sum's bits alone */
} ReductionSchedule;

/* A FusedLaunch, which is C's reading of a schedule. */
typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *record; /* owns every object pointed to below */
    PyObject *report_flags, *finish;
    int ninputs, nsteps, nbuffers, nmoves, nspills;
    int threads; /* 0 for one per CPU */
    Input *inputs;
    BlockStep *steps;
    Move *moves; /* the same work as a chain, if it is all arithmetic on one type of float */
    npy_intp block;
    double seconds;       /* for one element, roughly */
    PyArray_Descr *descr; /* the result's */
    int ndim, result_ndim;
    npy_intp order[MAX_DIMS];                           /* the axes, outermost first */
    npy_intp shape[MAX_DIMS], result_strides[MAX_DIMS]; /* as planned. For other lengths all is in C order */
    int stores, may_stop, refuses_overlap, reduces;
    ReductionSchedule reduction;
} Schedule;

typedef enum { RUNNING, INTERRUPTED, OUT_OF_RANGE, SIGNED_ZEROS, NO_MEMORY } Outcome;

/* One launch of a kernel. */
typedef struct {
    const Schedule *schedule;
    npy_intp shape[MAX_DIMS], size;
    npy_intp block, row;           /* blocks end where rows do, unless `row` is 0 */
    npy_intp task;                 /* elements handed to a thread at a time */
    npy_intp outer, length,
        inner; /* for a reduction: the elements as an array whose middle axis is reduced */
    int threads, interruptible;
    atomic_int chains;   /* until a chain meets a floating-point error, which only steps can place */
    int reads_target;    /* so a block that may have to be computed again cannot go straight there */
    char *out, *scratch; /* every worker's buffers */
    Walk output;
    atomic_int outcome;
    PyThreadState *saved; /* NULL while the caller holds the GIL */
    double next_poll;
    unsigned blocks_seen;
    char *staged;    /* for a store: results that are yet to be copied to the target */
    npy_intp reach;  /* for a store: how many elements from its own an element's operands may lie */
    char *partials;  /* for a reduction: one item per task */
    npy_intp pieces; /* for a reduction: tasks per row, or columns per task */
    char *bases[MAX_INPUTS];
    Item scalars[MAX_INPUTS];
    atomic_int flags[MAX_STEPS + 1]; /* floating-point flags by step, then the reduction's */
    Walk walks[MAX_INPUTS];
} Run;

/* Where a block's values are: each slot's first element and its stride. */
typedef struct {
    Run *run;
    int number;
    char *buffers, *spare, *strips; /* `spare` is one more buffer, which no step uses */
    char *data[MAX_SLOTS];
    npy_intp strides[MAX_SLOTS];
} Worker;

static inline char *locate(const Walk *walk, char *base, npy_intp element, npy_intp *index)
{
    int last = walk->ndim - 1;
    for (int axis = 0; axis < last; axis++) {
        index[axis] = element % walk->shape[axis];
        element /= walk->shape[axis];
        base += index[axis] * walk->strides[axis];
    }
    index[last] = element;
    return base + element * walk->strides[last];
}

/* From anywhere in a row to the start of the next, which must exist. */
static inline char *next_row(const Walk *walk, char *at, npy_intp *index)
{
    at -= index[0] * walk->strides[0];
    index[0] = 0;
    int axis = 1;
    for (; ++index[axis] == walk->shape[axis]; axis++) {
        at -= (walk->shape[axis] - 1) * walk->strides[axis];
        index[axis] = 0;
    }
    return at + walk->strides[axis];
}

/* pool.c */
typedef struct {
    /* Worker 0 is the calling thread. Returns nonzero to leave the remaining tasks undone. */
    int (*task)(void *context, int worker, ptrdiff_t index);
    /* Called now and then on the calling thread, while it waits for the others. May be NULL. */
    void (*waiting)(void *context);
    void *context;
    ptrdiff_t tasks;
} Job;

int pool_cpus(void);
void pool_run(const Job *job, int threads);

/* geometry.c */
int measure(Run *run, PyObject *const *args);
void walk_over(const Run *run, Walk *walk, PyArrayObject *array);
PyObject *result_for(Run *run);
npy_intp whole_blocks(const Run *run, npy_intp count);
extern double uncounted_seconds; /* of this cell's work, since the CPUs were last counted */
int threads_for(int setting, double seconds);
int divide_work(Run *run);

/* blocks.c */
npy_intp scratch_size(const Run *run);
void worker_start(Worker *worker, Run *run, int number);
char *evaluate(Worker *worker, npy_intp start, npy_intp count, char *into);
void transfer(const Walk *walk, char *base, npy_intp start, npy_intp count, char *buffer, int to_array);
int fill(Worker *worker, const Walk *walk, char *base, npy_intp first, npy_intp start, npy_intp end);
void note_flags(Run *run, int step);
void poll_signals(void *run);
void run_elementwise(Run *run);

/* chains.c */
int suits_chain(const Run *run);
void run_chain(const Run *run, npy_intp start, npy_intp count, char *out, char *strips);

/* casts.c */
Cast find_cast(PyArray_Descr *from, PyArray_Descr *to);

/* results.c */
PyObject *keep_results(PyObject *module, PyObject *keep);
PyObject *new_result(PyArray_Descr *descr, int ndim, const npy_intp *shape, const npy_intp *strides);

/* launch.c */
int refuse(const char *reason); /* raises Refusal with the row of `reasons.py` of that name */
int compute(Run *run, void (*body)(Run *));
int conclude(Run *run);
PyObject *launch(PyObject *self, PyObject *const *args, size_t nargsf, PyObject *kwnames);

/* gathers.c */
PyObject *by_mask(PyObject *module, PyObject *args);
PyObject *by_integers(PyObject *module, PyObject *args);

/* tasks.c */
PyObject *on_threads(PyObject *module, PyObject *args);
PyObject *count_threads(PyObject *module, PyObject *args);

/* module.c */
int read_loop(PyObject *record, void *into);

/* substitutes.c */
Loop loop_for(PyUFuncObject *ufunc, int index);

/* fourier.c */
PyObject *transform_rows(PyObject *module, PyObject *args);

/* pcg64.c and mt19937.c */
PyObject *draw_pcg64(PyObject *module, PyObject *args);
PyObject *draw_mt19937(PyObject *module, PyObject *args);

/* stores.c */
int store(Run *run, PyObject *const *args);

/* reductions.c */
void run_reduction(Run *run);

#endif
