/* Indexing the rows of an array in C order by a mask or by integers. `indexing.py` has checked the types. */
#include "engine.h"

#define ROWS_PER_TASK (64 * costs.GATHER_TASK)

typedef struct {
    char *array, *picked;
    const char *index;
    npy_intp rows, count, row_bytes; /* of the array, of the index, and of one row */
    npy_uint64 *words;               /* the mask as bits */
    npy_intp *starts;                /* for each task, how many rows are picked before it */
    int stores, repeats; /* the latter if one value is stored in all */
    atomic_int is_outside;
} Gather;

/* A constant size lets the compiler move a row without a call. */
#define FOR_ROW_BYTES(bytes, BODY) \
    switch (bytes) { \
    case 1: \
        BODY(1) break; \
    case 4: \
        BODY(4) break; \
    case 8: \
        BODY(8) break; \
    case 16: \
        BODY(16) break; \
    default: \
        BODY(bytes) \
    }

static inline npy_uint64 bits_of(const char *mask)
{
    const npy_uint64 low = 0x7f7f7f7f7f7f7f7f;
    npy_uint64 bits = 0, bytes[8], any = 0;
    memcpy(bytes, mask, sizeof bytes);
    for (int i = 0; i < 8; i++)
        any |= bytes[i];
    for (int i = 0; any && i < 8; i++) {
        npy_uint64 eight = NPY_BYTE_ORDER == NPY_BIG_ENDIAN ? __builtin_bswap64(bytes[i]) : bytes[i];
        bits |= ((((eight & low) + low) | eight) & ~low) * 0x0002040810204081 >> 56 << 8 * i;
    }
    return bits;
}

VECTORISED static int count_task(void *context, int number, ptrdiff_t task)
{
    Gather *gather = context;
    npy_intp end = MIN(gather->count, (task + 1) * ROWS_PER_TASK), picked = 0;
    for (npy_intp row = task * ROWS_PER_TASK; row < end; row += 64) {
        char last[64];
        const char *mask = gather->index + row;
        if (end - row < 64)
            mask = memcpy(memset(last, 0, sizeof last), mask, end - row);
        picked += __builtin_popcountll(gather->words[row / 64] = bits_of(mask));
    }
    gather->starts[task + 1] = picked;
    return 0;
}

static int mask_task(void *context, int number, ptrdiff_t task)
{
    Gather *gather = context;
    npy_intp end = MIN(CEIL_DIV(gather->count, 64), (task + 1) * costs.GATHER_TASK);
    npy_intp bytes = gather->row_bytes;
    int stores = gather->stores, moves = !gather->repeats;
    char *picked = gather->picked + moves * gather->starts[task] * bytes;
#define MOVE(size) \
    for (; bits; bits &= bits - 1, picked += moves * size) { \
        char *row = rows + __builtin_ctzll(bits) * size; \
        memcpy(stores ? row : picked, stores ? picked : row, size); \
    }
    for (npy_intp word = task * costs.GATHER_TASK; word < end; word++) {
        npy_uint64 bits = gather->words[word];
        char *rows = gather->array + word * 64 * bytes;
        if (bits == NPY_MAX_UINT64 && moves) {
            memcpy(stores ? rows : picked, stores ? picked : rows, 64 * bytes);
            picked += 64 * bytes;
        }
        else if (bits)
            FOR_ROW_BYTES(bytes, MOVE)
    }
    return 0;
}

static int take_task(void *context, int number, ptrdiff_t task)
{
    Gather *gather = context;
    npy_intp tasks = CEIL_DIV(gather->count, costs.GATHER_TASK), outer = task / tasks, rows = gather->rows;
    npy_intp start = task % tasks * costs.GATHER_TASK, end = MIN(gather->count, start + costs.GATHER_TASK);
    const npy_intp *index = (const npy_intp *)gather->index;
    char *picked = gather->picked + outer * gather->count * gather->row_bytes;
    char *array = gather->array + outer * rows * gather->row_bytes;
#define TAKE_ROWS(size) \
    for (npy_intp i = start; i < end; i++) { \
        npy_intp row = index[i]; \
        if (row < -rows || row >= rows) \
            return atomic_exchange(&gather->is_outside, 1) | 1; \
        memcpy(picked + i * size, array + (row < 0 ? row + rows : row) * size, size); \
    }
    FOR_ROW_BYTES(gather->row_bytes, TAKE_ROWS)
    return 0;
}

static void run(Gather *gather, int (*task)(void *, int, ptrdiff_t), npy_intp tasks, int threads)
{
    Job job = {task, NULL, gather, tasks};
    PyThreadState *saved = PyEval_SaveThread();
    pool_run(&job, threads);
    PyEval_RestoreThread(saved);
}

/* The index covers the array's first `axes`. */
static Gather gather_of(PyArrayObject *array, PyArrayObject *index, int axes)
{
    npy_intp rows = PyArray_MultiplyList(PyArray_DIMS(array), axes);
    return (Gather){PyArray_BYTES(array), NULL, PyArray_BYTES(index), rows, PyArray_SIZE(index),
                    PyArray_NBYTES(array) / rows};
}

static PyObject *new_rows(Gather *gather, PyArrayObject *array, int axes, npy_intp count)
{
    npy_intp shape[MAX_DIMS] = {count};
    memcpy(shape + 1, PyArray_DIMS(array) + axes, (PyArray_NDIM(array) - axes) * sizeof *shape);
    PyObject *result = new_result(PyArray_DESCR(array), 1 + PyArray_NDIM(array) - axes, shape, NULL);
    gather->picked = result ? PyArray_BYTES((PyArrayObject *)result) : NULL;
    return result;
}

/* (threads, array, mask) gives `array[mask]`. With values after those, or one value in an array without
 * axes, it stores them there. */
PyObject *by_mask(PyObject *module, PyObject *args)
{
    PyArrayObject *array, *mask, *values = NULL;
    int threads;
    if (!PyArg_ParseTuple(args, "iO!O!|O!", &threads, &PyArray_Type, &array, &PyArray_Type, &mask,
                          &PyArray_Type, &values) ||
        !(threads = threads_for(threads, PyArray_NBYTES(array) * costs.GAP_SECONDS_PER_BYTE)))
        return NULL;
    Gather gather = gather_of(array, mask, PyArray_NDIM(mask));
    npy_intp tasks = CEIL_DIV(gather.count, ROWS_PER_TASK), words = CEIL_DIV(gather.count, 64);
    if (!(gather.words = calloc(words + tasks + 1, sizeof *gather.words)))
        return PyErr_NoMemory();
    gather.starts = (npy_intp *)(gather.words + words);
    run(&gather, count_task, tasks, threads);
    for (npy_intp task = 0; task < tasks; task++)
        gather.starts[task + 1] += gather.starts[task];
    PyObject *result = NULL;
    if (!(gather.stores = values != NULL))
        result = new_rows(&gather, array, PyArray_NDIM(mask), gather.starts[tasks]);
    else if (!(gather.repeats = !PyArray_NDIM(values)) && PyArray_DIM(values, 0) != gather.starts[tasks])
        refuse("BAD_VALUES");
    else {
        gather.picked = PyArray_BYTES(values);
        result = Py_NewRef(Py_None);
    }
    if (result)
        run(&gather, mask_task, tasks, threads);
    free(gather.words);
    return result;
}

/* (threads, array, an array of intp, axis, out) is `np.take`. */
PyObject *by_integers(PyObject *module, PyObject *args)
{
    PyArrayObject *array, *index, *out;
    int threads, axis;
    if (!PyArg_ParseTuple(args, "iO!O!iO!", &threads, &PyArray_Type, &array, &PyArray_Type, &index, &axis,
                          &PyArray_Type, &out) ||
        !(threads = threads_for(threads, PyArray_SIZE(index) * LINE_BYTES * costs.GAP_SECONDS_PER_BYTE)))
        return NULL;
    Gather gather = gather_of(array, index, axis + 1);
    npy_intp outer = gather.rows / PyArray_DIM(array, axis);
    gather.rows /= outer;
    gather.picked = PyArray_BYTES(out);
    run(&gather, take_task, outer * CEIL_DIV(gather.count, costs.GATHER_TASK), threads);
    return gather.is_outside && !refuse("BAD_INDEX") ? NULL : Py_NewRef(out);
}
