/* The fused engine: a kernel's steps, run over one cache-sized block at a time.
 *
 * A kernel's elements are numbered in memory order, and a block is a range of those numbers.
 * `plan.py` does the planning; the fields here mirror its tuples. */
#ifndef NBDISPATCH_ENGINE_H
#define NBDISPATCH_ENGINE_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#define PY_ARRAY_UNIQUE_SYMBOL nbdispatch_engine_arrays
#define PY_UFUNC_UNIQUE_SYMBOL nbdispatch_engine_ufuncs
#ifndef ENGINE_MODULE
#define NO_IMPORT_ARRAY
#define NO_IMPORT_UFUNC
#endif
#include <numpy/arrayobject.h>
#include <numpy/ufuncobject.h>
#include <stdatomic.h>

#include "pool.h"

#define MAX_DIMS 16
#define MAX_ARGS 4
#define MAX_INPUTS 200
#define MAX_SLOTS 256
#define MAX_STEPS 768
#define MAX_ITEMSIZE 16
#define POLL_SECONDS 0.05

/* Where the loader can pick a function for the CPU, our own loops also get wider vectors. */
#if defined(__x86_64__) && defined(__GLIBC__) && defined(__GNUC__) && !defined(__clang__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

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

typedef enum { LOAD, PACK, UFUNC, CAST, WHERE, CHECK_RANGE, LOOK_UP } Code;

typedef struct {
    Code code;
    int nargs, args[MAX_ARGS], out; /* slots; LOAD's one argument is an input's number */
    int itemsize;                   /* of the result */
    Loop loop;
    Cast cast;
    double low, high;
    int table, index_size; /* the input that LOOK_UP indexes, and the itemsize of its argument */
} Step;

typedef struct {
    PyArray_Descr *descr;
    int slot; /* a scalar's; -1 for an array */
    Walk walk;
} Input;

/* The elements form an array [outer, length, inner], which is folded along its middle axis. */
typedef struct {
    Loop loop;
    npy_intp outer, length, inner;
    npy_intp chunk;    /* NumPy adds up chunks of this length one by one; 0 if it splits in halves */
    int half_multiple; /* where it splits, the first half is a multiple of this */
    int has_identity, watch_zeros, sums_floats;
    Item identity, neutral; /* what a fold starts from, and what leaves a sum's bits alone */
} Fold;

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *plan; /* owns every object pointed to below */
    PyObject *report_flags, *finish;
    int ninputs, nsteps, nbuffers;
    int threads; /* -N for one per CPU, but at most N */
    Input *inputs;
    Step *steps;
    npy_intp size, block, row; /* blocks end where rows do, unless `row` is 0 */
    npy_intp task;             /* elements handed to a thread at a time */
    PyArray_Descr *descr;      /* the result's */
    int ndim;
    npy_intp shape[MAX_DIMS], strides[MAX_DIMS];
    Walk output;
    int stores, may_stop, refuses_overlap, folds;
    Fold fold;
} Kernel;

typedef enum { RUNNING, INTERRUPTED, OUT_OF_RANGE, SIGNED_ZEROS, NO_MEMORY } Outcome;

/* One launch of a kernel. */
typedef struct {
    const Kernel *kernel;
    char *bases[MAX_INPUTS];
    Item scalars[MAX_INPUTS];
    char *out;
    const Walk *out_walk;
    int threads, interruptible;
    char *scratch; /* every worker's buffers */
    atomic_int outcome;
    atomic_int flags[MAX_STEPS + 1]; /* floating-point flags by step, then the fold's */
    PyThreadState *saved;            /* NULL while the caller holds the GIL */
    double next_poll;
    unsigned blocks_seen;
    char *staged;    /* for a store: the finished result, yet to be copied to the target */
    char *partials;  /* for a fold: one item per task */
    npy_intp pieces; /* for a fold: tasks per row, or columns per task */
} Run;

/* Where a block's values are: each slot's first element and its stride. */
typedef struct {
    Run *run;
    int number;
    char *buffers;
    char *data[MAX_SLOTS];
    npy_intp strides[MAX_SLOTS];
} Worker;

/* blocks.c */
npy_intp scratch_size(const Kernel *kernel);
void worker_start(Worker *worker, Run *run, int number);
char *evaluate(Worker *worker, npy_intp start, npy_intp count, char *into);
void note_flags(Run *run, int step);
void poll_signals(void *run);
void run_elementwise(Run *run);
void run_copy_back(Run *run);
double estimate_seconds(Run *run);

/* casts.c */
Cast find_cast(PyArray_Descr *from, PyArray_Descr *to);

/* results.c */
PyObject *keep_results(PyObject *module, PyObject *keep);
PyObject *new_result(PyArray_Descr *descr, int ndim, const npy_intp *shape, const npy_intp *strides);

/* launch.c */
extern PyObject *Refusal;
PyObject *launch(PyObject *kernel, PyObject *const *args, size_t nargsf, PyObject *kwnames);

/* folds.c */
void run_fold(Run *run);

#endif
