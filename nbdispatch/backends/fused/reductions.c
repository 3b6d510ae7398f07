/* Reductions. Every addition happens in NumPy's order, however the work is shared out. */
#include "engine.h"

static void reduce_into(const Run *run, char *total, char *items, npy_intp count)
{
    char *args[] = {total, items, total};
    npy_intp strides[] = {0, run->output.itemsize, 0};
    run->schedule->reduction.loop.function(args, &count, strides, run->schedule->reduction.loop.data);
}

/* Which of 0.0 and -0.0 wins a min or a max depends on the order of comparisons. */
static int zero_is_in_doubt(const char *total, const char *items, npy_intp count, int itemsize)
{
#define ANY_NEGATIVE_ZERO(T) \
    { \
        if (*(const T *)total == 0) \
            for (npy_intp i = 0; i < count; i++) \
                if (((const T *)items)[i] == 0 && signbit(((const T *)items)[i])) \
                    return 1; \
        return 0; \
    }
    if (itemsize == sizeof(float))
        ANY_NEGATIVE_ZERO(float)
    ANY_NEGATIVE_ZERO(double)
}

static void reduce_items(Run *run, char *total, const Item *start, char *items, npy_intp count)
{
    const Schedule *schedule = run->schedule;
    int itemsize = run->output.itemsize, expected = RUNNING;
    memcpy(total, schedule->reduction.has_identity ? start->bytes : items, itemsize);
    reduce_into(run, total, items, count);
    if (schedule->reduction.watch_zeros && zero_is_in_doubt(total, items, count, itemsize))
        atomic_compare_exchange_strong(&run->outcome, &expected, SIGNED_ZEROS);
}

static npy_intp first_half(const ReductionSchedule *reduction, npy_intp count)
{
    return count / 2 - count / 2 % reduction->half_multiple;
}

/* Splits as NumPy's pairwise sum does, until a part fits a block and its own loop can go on. */
static int reduce_halves(Worker *worker, char *total, npy_intp start, npy_intp count)
{
    Run *run = worker->run;
    const Schedule *schedule = run->schedule;
    if (count <= run->block) {
        char *items = evaluate(worker, start, count, NULL);
        if (!items)
            return 1;
        reduce_items(run, total, &schedule->reduction.neutral, items, count);
    }
    else {
        Item second;
        npy_intp half = first_half(&schedule->reduction, count);
        if (reduce_halves(worker, total, start, half) ||
            reduce_halves(worker, second.bytes, start + half, count - half))
            return 1;
        reduce_into(run, total, second.bytes, 1);
    }
    note_flags(run, schedule->nsteps);
    return 0;
}

/* One piece of one long row: a chunk, or a branch of the tree of halves. */
static int piece_task(void *context, int number, ptrdiff_t task)
{
    Run *run = context;
    const ReductionSchedule *reduction = &run->schedule->reduction;
    npy_intp piece = task % run->pieces, start = 0, count = run->length;
    if (reduction->chunk) {
        start = piece * reduction->chunk;
        count = MIN(reduction->chunk, count - start);
    }
    else
        for (npy_intp bit = run->pieces / 2; bit; bit /= 2) {
            npy_intp half = first_half(reduction, count);
            start += piece & bit ? half : 0;
            count = piece & bit ? count - half : half;
        }
    Worker worker;
    worker_start(&worker, run, number);
    char *total = run->partials + task * sizeof(Item);
    return reduce_halves(&worker, total, task / run->pieces * run->length + start, count);
}

static void join_pieces(Run *run)
{
    const Schedule *schedule = run->schedule;
    const ReductionSchedule *reduction = &schedule->reduction;
    for (npy_intp row = 0; row < run->outer; row++) {
        Item *pieces = (Item *)run->partials + row * run->pieces;
        char *total = run->out + row * run->output.itemsize;
        if (!reduction->chunk)
            for (npy_intp width = 1; width < run->pieces; width *= 2)
                for (npy_intp i = 0; i < run->pieces; i += 2 * width)
                    reduce_into(run, pieces[i].bytes, pieces[i + width].bytes, 1);
        reduce_items(run, total, &reduction->identity, pieces[0].bytes, 1);
        for (npy_intp i = 1; reduction->chunk && i < run->pieces; i++)
            reduce_into(run, total, pieces[i].bytes, 1);
    }
    note_flags(run, schedule->nsteps);
}

static npy_intp rows_per_task(const Run *run)
{
    return CEIL_DIV(run->task, run->length);
}

/* NumPy's pairwise sum of a short row, without a call per row. `reductions.py` has checked that it still is.
 */
#define SHORT_SUM 128
#define DEFINE_ROW_SUMS(name, T) \
    VECTORISED static void name(char *out, const char *data, npy_intp rows, npy_intp length) \
    { \
        const T *items = (const T *)data; \
        for (npy_intp row = 0; row < rows; row++, items += length) { \
            T total = -0.0, lanes[8]; \
            npy_intp i = 0; \
            if (length >= 8) { \
                memcpy(lanes, items, sizeof lanes); \
                for (i = 8; i + 8 <= length; i += 8) \
                    for (int lane = 0; lane < 8; lane++) \
                        lanes[lane] += items[i + lane]; \
                total = ((lanes[0] + lanes[1]) + (lanes[2] + lanes[3])) + \
                        ((lanes[4] + lanes[5]) + (lanes[6] + lanes[7])); \
            } \
            for (; i < length; i++) \
                total += items[i]; \
            ((T *)out)[row] = total + (T)0; \
        } \
    }
DEFINE_ROW_SUMS(float_row_sums, float)
DEFINE_ROW_SUMS(double_row_sums, double)

/* Several rows, each of which fits a block. */
static int short_rows_task(void *context, int number, ptrdiff_t task)
{
    Run *run = context;
    const Schedule *schedule = run->schedule;
    const ReductionSchedule *reduction = &schedule->reduction;
    int itemsize = run->output.itemsize;
    npy_intp end = MIN(run->outer, (task + 1) * rows_per_task(run));
    Worker worker;
    worker_start(&worker, run, number);
    for (npy_intp row = task * rows_per_task(run); row < end;) {
        npy_intp rows = MIN(run->block / run->length, end - row);
        if (run->row)
            rows = MIN(rows, CEIL_DIV(run->row - row * run->length % run->row, run->length));
        char *items = evaluate(&worker, row * run->length, rows * run->length, NULL);
        if (!items)
            return 1;
        char *out = run->out + row * itemsize;
        if (reduction->sums_floats && run->length <= SHORT_SUM)
            (itemsize == sizeof(float) ? float_row_sums : double_row_sums)(out, items, rows, run->length);
        else
            for (npy_intp i = 0; i < rows; i++)
                reduce_items(run, out + i * itemsize, &reduction->identity,
                             items + i * run->length * itemsize, run->length);
        row += rows;
        note_flags(run, schedule->nsteps);
    }
    return 0;
}

#define DEFINE_COLUMN_SUMS(name, T) \
    VECTORISED static void name(char *out, const char *data, npy_intp rows, npy_intp width) \
    { \
        T *restrict totals = (T *)out; \
        const T *restrict items = (const T *)data; \
        if (width < 8) /* then each total stays in a register */ \
            for (npy_intp i = 0; i < width; i++) \
                for (npy_intp row = 0; row < rows; row++) \
                    totals[i] += items[row * width + i]; \
        else \
            for (npy_intp row = 0; row < rows; row++) \
                for (npy_intp i = 0; i < width; i++) \
                    totals[i] += items[row * width + i]; \
    }
DEFINE_COLUMN_SUMS(float_column_sums, float)
DEFINE_COLUMN_SUMS(double_column_sums, double)

/* A band of columns, to which NumPy adds one row after another. */
static int columns_task(void *context, int number, ptrdiff_t task)
{
    Run *run = context;
    const Schedule *schedule = run->schedule;
    const ReductionSchedule *reduction = &schedule->reduction;
    npy_intp itemsize = run->output.itemsize, strides[] = {itemsize, itemsize, itemsize};
    npy_intp bands = CEIL_DIV(run->inner, run->pieces), sheet = task / bands,
             column = task % bands * run->pieces;
    npy_intp width = MIN(run->pieces, run->inner - column), at_once = bands == 1 ? run->block / width : 1;
    Worker worker;
    worker_start(&worker, run, number);
    char *totals = worker.spare; /* in the result, neighbouring bands would share a cache line */
    for (npy_intp i = 0; reduction->has_identity && i < width; i++)
        memcpy(totals + i * itemsize, reduction->identity.bytes, itemsize);
    for (npy_intp row = 0; row < run->length;) {
        npy_intp rows = MIN(at_once, run->length - row);
        npy_intp start = (sheet * run->length + row) * run->inner + column;
        char *items = evaluate(&worker, start, rows * width, NULL);
        if (!items)
            return 1;
        if (reduction->sums_floats)
            (itemsize == sizeof(float) ? float_column_sums : double_column_sums)(totals, items, rows, width);
        else
            for (npy_intp i = 0; i < rows; i++, items += width * itemsize) {
                char *args[] = {totals, items, totals};
                if (row + i == 0 && !reduction->has_identity)
                    memcpy(totals, items, width * itemsize);
                else
                    reduction->loop.function(args, &width, strides, reduction->loop.data);
            }
        row += rows;
        note_flags(run, schedule->nsteps);
    }
    memcpy(run->out + (sheet * run->inner + column) * itemsize, totals, width * itemsize);
    return 0;
}

void run_reduction(Run *run)
{
    const ReductionSchedule *reduction = &run->schedule->reduction;
    Job job = {NULL, poll_signals, run, 0};
    if (run->inner > 1) {
        npy_intp share = CEIL_DIV(run->inner, CEIL_DIV(run->threads, run->outer));
        npy_intp narrowest =
            run->schedule->seconds < costs.HEAVY_SECONDS ? costs.NARROWEST_LIGHT_BAND : costs.NARROWEST_BAND;
        share = CEIL_DIV(share, CEIL_DIV(share, run->block));
        run->pieces = MIN(run->inner, MIN(run->block, ROUND_UP(MAX(share, narrowest), 16)));
        job.task = columns_task;
        job.tasks = run->outer * CEIL_DIV(run->inner, run->pieces);
    }
    else if (run->length <= run->block) {
        job.task = short_rows_task;
        job.tasks = CEIL_DIV(run->outer, rows_per_task(run));
    }
    else {
        run->pieces = reduction->chunk ? CEIL_DIV(run->length, reduction->chunk) : 1;
        while (!reduction->chunk && run->length / run->pieces > run->task)
            run->pieces *= 2;
        job.task = piece_task;
        job.tasks = run->outer * run->pieces;
        if (!(run->partials = malloc(job.tasks * sizeof(Item)))) {
            run->outcome = NO_MEMORY;
            return;
        }
    }
    pool_run(&job, run->threads);
    if (job.task == piece_task) {
        Worker worker;
        worker_start(&worker, run, 0);
        if (run->outcome == RUNNING)
            join_pieces(run);
        free(run->partials);
    }
}
