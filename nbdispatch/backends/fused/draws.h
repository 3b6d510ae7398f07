/* Random draws in bulk, with the values that NumPy would draw. `draws.py` checks them against it.
 *
 * Threads take the pieces of a stream in order. Each waits for its turn to do the little that depends on the
 * piece before, and does the rest beside the others. */
#include "engine.h"

#include <numpy/random/bitgen.h>

typedef enum { UNIFORM, NORMAL, EXPONENTIAL, INTEGERS } Family;

typedef struct {
    int family;
    double shift, scale;     /* of a float */
    npy_uint64 low, highest; /* an integer is `low` and up to `highest` more */
    npy_intp piece, count;
    void *out;
    atomic_ptrdiff_t taken, turn; /* the pieces that have been begun, and the one whose turn it is */
    atomic_ptrdiff_t filled;      /* of `count` */
} Draw;

/* Returns the index in `out` of the piece's first value. */
static inline npy_intp wait_for_turn(Draw *draw, npy_intp piece)
{
    for (int spins = 0; draw->turn != piece; spins++)
        if (spins > 4096)
            yield_cpu();
    return draw->filled;
}

static inline void end_turn(Draw *draw, npy_intp count)
{
    draw->filled += count;
    draw->turn++;
}

/* From (family, shift, scale, low, highest, piece, out). */
static inline int read_draw(PyObject *tuple, void *into)
{
    Draw *draw = into;
    PyArrayObject *out;
    if (!PyArg_ParseTuple(tuple, "iddKKnO!", &draw->family, &draw->shift, &draw->scale, &draw->low,
                          &draw->highest, &draw->piece, &PyArray_Type, &out))
        return 0;
    draw->out = PyArray_DATA(out);
    draw->count = PyArray_SIZE(out);
    return 1;
}

static inline void run_draw(Draw *draw, int (*task)(void *, int, ptrdiff_t), int threads)
{
    Py_BEGIN_ALLOW_THREADS
    pool_run(&(Job){task, NULL, draw, MIN(threads, CEIL_DIV(draw->count, draw->piece))}, threads);
    Py_END_ALLOW_THREADS
}
