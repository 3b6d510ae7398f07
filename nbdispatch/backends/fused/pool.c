/* A pool of threads that share out numbered tasks. Nothing here touches Python. */
#include "engine.h"

#define PAUSES 16
#define WAITING_MILLISECONDS 20

enum { OPENED, LEFT };

/* Each worker starts on a share of its own, which keeps its pages and cache lines from one
 * kernel to the next, and then takes what is left of the others' shares. */
typedef struct {
    _Alignas(64) atomic_ptrdiff_t next;
    ptrdiff_t end;
} Share;

static struct {
    Monitor monitor;
    atomic_flag busy;
    atomic_uint generation;
    atomic_int open_to; /* workers below this number may join */
    atomic_int inside, sleepers;
    atomic_int has_room; /* a CPU for each thread */
    int started, must_place;
    const Job *job;
    int threads;
    Share shares[MAX_THREADS];
} pool;

int pool_cpus(void)
{
    return MIN(count_cpus(), MAX_THREADS);
}

/* One pause of a spin that began at `since`. False once it is time to sleep instead. */
static int keep_spinning(double since)
{
    if (!pool.has_room) /* but a thread that yields to one of BLAS's waits milliseconds for its next turn */
        yield_cpu();
    for (int i = 0; i < PAUSES; i++)
        pause_cpu();
    return now() - since < costs.SPIN_SECONDS;
}

static void take_tasks(int worker)
{
    const Job *job = pool.job;
    for (int turn = 0; turn < pool.threads; turn++) {
        Share *share = &pool.shares[(worker + turn) % pool.threads];
        ptrdiff_t index;
        while ((index = atomic_fetch_add(&share->next, 1)) < share->end)
            if (job->task(job->context, worker, index))
                return;
    }
}

static void work(int worker)
{
    for (int joined = 1;;) {
        unsigned seen = pool.generation;
        pool.inside++;
        if ((joined = worker < pool.open_to))
            take_tasks(worker);
        if (--pool.inside == 0) {
            enter_monitor(&pool.monitor);
            wake_all(&pool.monitor, LEFT);
            leave_monitor(&pool.monitor);
        }
        /* Having come too late is no reason to sleep; being left out by the thread setting is. */
        double since = now();
        while ((joined || pool.open_to == 0) && pool.generation == seen && keep_spinning(since)) {
        }
        enter_monitor(&pool.monitor);
        pool.sleepers++;
        while (pool.generation == seen)
            wait_in_monitor(&pool.monitor, OPENED, 0);
        pool.sleepers--;
        leave_monitor(&pool.monitor);
    }
}

/* Only the forking thread lives on in a child. */
static void forget_workers(void)
{
    reset_monitor(&pool.monitor);
    pool.started = 0;
    pool.open_to = 0;
    pool.inside = 0;
    pool.sleepers = 0;
    atomic_flag_clear(&pool.busy);
}

__attribute__((constructor)) static void set_up(void)
{
    forget_workers();
    after_fork(forget_workers);
}

static void start_workers(int count)
{
    while (pool.started < count && start_worker(work, pool.started + 1))
        pool.started++;
    pool.must_place = 1;
}

static void wait_for_workers(const Job *job)
{
    double since = now();
    while (pool.inside && keep_spinning(since)) {
    }
    if (pool.inside) { /* a worker may be waiting for a CPU, and the caller's is about to be free */
        pool.has_room = place_workers(pool.started, 1, pool.must_place);
        pool.must_place = 1;
    }
    while (pool.inside) {
        enter_monitor(&pool.monitor);
        if (pool.inside)
            wait_in_monitor(&pool.monitor, LEFT, WAITING_MILLISECONDS);
        leave_monitor(&pool.monitor);
        if (job->waiting)
            job->waiting(job->context);
    }
}

/* Returns when every task has ended. A pool that is busy leaves all tasks to the caller. */
void pool_run(const Job *job, int threads)
{
    if (threads > job->tasks)
        threads = (int)job->tasks;
    if (threads <= 1 || atomic_flag_test_and_set(&pool.busy)) {
        for (ptrdiff_t index = 0; index < job->tasks; index++)
            if (job->task(job->context, 0, index))
                break;
        return;
    }
    if (pool.started < threads - 1)
        start_workers(threads - 1);
    if (pool.sleepers || pool.must_place)
        pool.has_room = place_workers(pool.started, 0, pool.must_place);
    pool.must_place = 0;
    pool.job = job;
    pool.threads = threads;
    for (int i = 0; i < threads; i++) {
        pool.shares[i].next = job->tasks * i / threads;
        pool.shares[i].end = job->tasks * (i + 1) / threads;
    }
    pool.open_to = threads;
    pool.generation++;
    if (pool.sleepers) {
        enter_monitor(&pool.monitor);
        wake_all(&pool.monitor, OPENED);
        leave_monitor(&pool.monitor);
    }
    take_tasks(0);
    pool.open_to = 0;
    wait_for_workers(job);
    atomic_flag_clear(&pool.busy);
}
