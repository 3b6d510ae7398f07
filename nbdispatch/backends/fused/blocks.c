/* Evaluating a kernel's steps on one block, and the elementwise kernels made of such blocks. */
#include "engine.h"

/* Keeps buffers from touching, which some of NumPy's loops take for an overlap. */
#define GAP 64

/* A loop of a few instructions runs at half its speed if it happens to cross a cache line. */
#define UNROLLED _Pragma("GCC unroll 4")

typedef struct {
    npy_uint64 low, high;
} Pair;

#define FOR_ITEMSIZE(itemsize, BODY) \
    switch (itemsize) { \
    case 1: \
        BODY(npy_uint8); \
        break; \
    case 2: \
        BODY(npy_uint16); \
        break; \
    case 4: \
        BODY(npy_uint32); \
        break; \
    case 8: \
        BODY(npy_uint64); \
        break; \
    default: \
        BODY(Pair); \
    }

/* Items move by memcpy: a complex number is aligned only as its parts are. */
static inline void copy_items(char *to, npy_intp to_stride, const char *from, npy_intp from_stride,
                              npy_intp count, int itemsize)
{
    if (to_stride == itemsize && from_stride == itemsize) {
        memcpy(to, from, count * itemsize);
        return;
    }
#define COPY(T) \
    if (from_stride == 0 && to_stride == sizeof(T)) { \
        T item; \
        memcpy(&item, from, sizeof item); \
        for (npy_intp i = 0; i < count; i++) \
            memcpy(to + i * sizeof(T), &item, sizeof item); \
    } \
    else \
        UNROLLED for (npy_intp i = 0; i < count; i++) \
        memcpy(to + i * to_stride, from + i * from_stride, sizeof(T))
    FOR_ITEMSIZE(itemsize, COPY)
}

/* Copy `count` elements, from `start` on, between an array and a contiguous buffer. */
void transfer(const Walk *walk, char *base, npy_intp start, npy_intp count, char *buffer, int to_array)
{
    npy_intp index[MAX_DIMS];
    char *at = locate(walk, base, start, index);
    for (;;) {
        npy_intp run = MIN(count, walk->shape[0] - index[0]);
        if (to_array)
            copy_items(at, walk->strides[0], buffer, walk->itemsize, run, walk->itemsize);
        else
            copy_items(buffer, walk->itemsize, at, walk->strides[0], run, walk->itemsize);
        if ((count -= run) == 0)
            return;
        buffer += run * walk->itemsize;
        at = next_row(walk, at, index);
    }
}

/* The condition is contiguous. Choosing by a mask of bits spares a mispredicted branch per element, and
 * vectorises. An item is `parts` of T. */
#define SELECT_WITH(T, parts, first_moves, second_moves) \
    for (npy_intp i = 0; i < count; i++) \
        for (int part = 0; part < parts; part++) { \
            T first, second, mask = -(T)(condition[i] != 0); \
            memcpy(&first, firsts + (i * first_moves * parts + part) * sizeof(T), sizeof(T)); \
            memcpy(&second, seconds + (i * second_moves * parts + part) * sizeof(T), sizeof(T)); \
            first = (first & mask) | (second & ~mask); \
            memcpy(out + (i * parts + part) * sizeof(T), &first, sizeof(T)); \
        }
#define SELECT(T, parts) \
    if (first_step == itemsize && second_step == itemsize) \
        SELECT_WITH(T, parts, 1, 1) \
    else if (first_step == itemsize && !second_step) \
        SELECT_WITH(T, parts, 1, 0) \
    else if (!first_step && second_step == itemsize) \
        SELECT_WITH(T, parts, 0, 1) \
    else if (!first_step && !second_step) \
        SELECT_WITH(T, parts, 0, 0) \
    else \
        for (npy_intp i = 0; i < count; i++) \
            memcpy(out + i * itemsize, condition[i] ? firsts + i * first_step : seconds + i * second_step, \
                   parts * sizeof(T)); \
    break;

VECTORISED static void select_items(char *out, char **args, const npy_intp *strides, npy_intp count,
                                    int itemsize)
{
    const npy_bool *condition = (const npy_bool *)args[0];
    const char *firsts = args[1], *seconds = args[2];
    npy_intp first_step = strides[1], second_step = strides[2];
    switch (itemsize) {
    case 1:
        SELECT(npy_uint8, 1)
    case 2:
        SELECT(npy_uint16, 1)
    case 4:
        SELECT(npy_uint32, 1)
    case 8:
        SELECT(npy_uint64, 1)
    default:
        SELECT(npy_uint64, 2)
    }
}

static void look_up(char *out, const char *indices, npy_intp stride, const char *table, npy_intp count,
                    const BlockStep *step)
{
#define GATHER_BY(Index, T) \
    UNROLLED for (npy_intp i = 0; i < count; i++) \
        memcpy(out + i * sizeof(T), table + *(const Index *)(indices + i * stride) * sizeof(T), sizeof(T))
#define GATHER(T) \
    if (step->index_size == 1) \
        GATHER_BY(npy_uint8, T); \
    else \
        GATHER_BY(npy_uint16, T)
    FOR_ITEMSIZE(step->itemsize, GATHER)
}

/* C leaves the cast of a float that no integer holds undefined, and NumPy's loops differ on it. */
VECTORISED static int in_range(const char *data, npy_intp count, const BlockStep *step)
{
#define ALL_BETWEEN(T) \
    { \
        T low = (T)step->low, high = (T)step->high, outside[8] = {0}; \
        const T *values = (const T *)data; \
        npy_intp i = 0; \
        for (; i + 8 <= count; i += 8) \
            for (int lane = 0; lane < 8; lane++) \
                outside[lane] = (values[i + lane] > low) & (values[i + lane] < high) ? outside[lane] : 1; \
        for (; i < count; i++) \
            outside[0] = (values[i] > low) & (values[i] < high) ? outside[0] : 1; \
        for (int lane = 1; lane < 8; lane++) \
            outside[0] += outside[lane]; \
        return outside[0] == 0; \
    }
    if (step->itemsize == sizeof(float))
        ALL_BETWEEN(float)
    ALL_BETWEEN(double)
}

static npy_intp buffer_size(const Run *run)
{
    return ROUND_UP(run->block, 64) * MAX_ITEMSIZE +
           GAP * 5; /* an odd number of lines spreads them over the cache */
}

/* For one worker. */
npy_intp scratch_size(const Run *run)
{
    const Schedule *schedule = run->schedule;
    return (schedule->nbuffers + 1) * buffer_size(run) +
           (schedule->ninputs + schedule->nspills + 1) * STRIP_BYTES;
}

void worker_start(Worker *worker, Run *run, int number)
{
    const Schedule *schedule = run->schedule;
    worker->run = run;
    worker->number = number;
    worker->buffers = run->scratch + number * scratch_size(run);
    worker->spare = worker->buffers + schedule->nbuffers * buffer_size(run);
    worker->strips = worker->spare + buffer_size(run);
    for (int i = 0; i < schedule->ninputs; i++) {
        int slot = schedule->inputs[i].slot;
        if (slot >= 0) {
            worker->data[slot] = run->scalars[i].bytes;
            worker->strides[slot] = 0;
        }
    }
    clear_flags();
}

/* Flags are read after every step, since some loops clear them. */
void note_flags(Run *run, int step)
{
    int raised = raised_flags();
    if (raised) {
        int flags = (raised & FLAG_DIVIDE ? UFUNC_FPE_DIVIDEBYZERO : 0) |
                    (raised & FLAG_OVERFLOW ? UFUNC_FPE_OVERFLOW : 0) |
                    (raised & FLAG_UNDERFLOW ? UFUNC_FPE_UNDERFLOW : 0) |
                    (raised & FLAG_INVALID ? UFUNC_FPE_INVALID : 0);
        if (flags & ~run->flags[step])
            run->flags[step] |= flags;
        clear_flags();
    }
}

/* On the calling thread only. A handler's exception stays set until the launch returns. */
void poll_signals(void *context)
{
    Run *run = context;
    if (!run->interruptible || !run->saved || run->outcome != RUNNING || now() < run->next_poll)
        return;
    PyEval_RestoreThread(run->saved);
    if (PyErr_CheckSignals() < 0)
        run->outcome = INTERRUPTED;
    run->saved = PyEval_SaveThread();
    run->next_poll = now() + POLL_SECONDS;
    clear_flags();
}

/* The block's result, contiguous: at `into` if that is given and the last step can write there.
 * NULL once the launch has been stopped. */
char *evaluate(Worker *worker, npy_intp start, npy_intp count, char *into)
{
    Run *run = worker->run;
    const Schedule *schedule = run->schedule;
    if (worker->number == 0 && ++run->blocks_seen % 8 == 0)
        poll_signals(run);
    if (atomic_load_explicit(&run->outcome, memory_order_relaxed) != RUNNING)
        return NULL;

    char *out = into && !run->reads_target ? into : worker->buffers;
    if (atomic_load_explicit(&run->chains, memory_order_relaxed)) {
        run_chain(run, start, count, out, worker->strips);
        if (!raised_flags())
            return out;
        clear_flags();
        run->chains = 0;
    }
    for (int i = 0; i < schedule->nsteps; i++) {
        const BlockStep *step = &schedule->steps[i];
        npy_intp out_stride = step->itemsize;
        out = worker->buffers + step->out * buffer_size(run);
        if (step->kind == LOAD) {
            const Walk *walk = &run->walks[step->args[0]];
            npy_intp index[MAX_DIMS];
            char *first = locate(walk, run->bases[step->args[0]], start, index);
            if (index[0] + count <= walk->shape[0]) {
                out = first;
                out_stride = walk->strides[0];
            }
            else
                transfer(walk, run->bases[step->args[0]], start, count, out, 0);
        }
        else if (step->kind == PACK) { /* in place: a slot that is not contiguous has its buffer free */
            if (worker->strides[step->out] == step->itemsize)
                out = worker->data[step->out];
            else
                copy_items(out, out_stride, worker->data[step->out], worker->strides[step->out], count,
                           step->itemsize);
        }
        else {
            char *args[MAX_ARGS + 1];
            npy_intp strides[MAX_ARGS + 1];
            if (into && i == schedule->nsteps - 1)
                out = into;
            for (int arg = 0; arg < step->nargs; arg++) {
                args[arg] = worker->data[step->args[arg]];
                strides[arg] = worker->strides[step->args[arg]];
            }
            args[step->nargs] = out;
            strides[step->nargs] = out_stride;
            if (step->kind == UFUNC)
                step->loop.function(args, &count, strides, step->loop.data);
            else if (step->kind == CAST)
                step->cast(args[0], out, count);
            else if (step->kind == WHERE)
                select_items(out, args, strides, count, step->itemsize);
            else if (step->kind == LOOK_UP)
                look_up(out, args[0], strides[0], run->bases[schedule->ninputs - 1], count, step);
            else if (in_range(args[0], count, step))
                continue;
            else {
                int expected = RUNNING;
                atomic_compare_exchange_strong(&run->outcome, &expected, OUT_OF_RANGE);
                return NULL;
            }
            note_flags(run, i);
        }
        worker->data[step->out] = out;
        worker->strides[step->out] = out_stride;
    }
    return out;
}

/* Computes the elements from `start` to `end` into an array whose first element is number `first`. Nonzero
 * once the launch has been stopped. */
int fill(Worker *worker, const Walk *walk, char *base, npy_intp first, npy_intp start, npy_intp end)
{
    const Run *run = worker->run;
    for (npy_intp count, index[MAX_DIMS]; start < end; start += count) {
        count = MIN(run->block, end - start);
        if (run->row)
            count = MIN(count, run->row - start % run->row);
        char *at = locate(walk, base, start - first, index);
        int contiguous = index[0] + count <= walk->shape[0] && walk->strides[0] == walk->itemsize;
        char *result = evaluate(worker, start, count, contiguous ? at : NULL);
        if (!result)
            return 1;
        if (!contiguous || result != at)
            transfer(walk, base, start - first, count, result, 1);
    }
    return 0;
}

static int elementwise_task(void *context, int number, ptrdiff_t task)
{
    Run *run = context;
    Worker worker;
    worker_start(&worker, run, number);
    return fill(&worker, &run->output, run->out, 0, task * run->task, MIN(run->size, (task + 1) * run->task));
}

void run_elementwise(Run *run)
{
    Job job = {elementwise_task, poll_signals, run, CEIL_DIV(run->size, run->task)};
    pool_run(&job, run->threads);
}
