/* A pool of threads that share out numbered tasks. Nothing here touches Python. */
#include "engine.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <unistd.h>

#define PAUSES 16
#define WAITING_INTERVAL_NS 20000000

/* Each worker starts on a share of its own, which keeps its pages and cache lines from one
 * kernel to the next, and then takes what is left of the others' shares. */
typedef struct {
    _Alignas(64) atomic_ptrdiff_t next;
    ptrdiff_t end;
} Share;

static struct {
    pthread_mutex_t lock;
    pthread_cond_t opened, left;
    atomic_flag busy;
    atomic_uint generation;
    atomic_int open_to; /* workers below this number may join */
    atomic_int inside, sleepers;
    atomic_int has_room; /* a CPU for each thread */
    int started, must_place;
    const Job *job;
    int threads;
    pthread_t ids[MAX_THREADS];
    Share shares[MAX_THREADS];
#ifdef __linux__
    cpu_set_t affinity;
#endif
} pool = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER, ATOMIC_FLAG_INIT};

/* How many CPUs the calling thread may be placed on, whatever its quota. */
int pool_cpus(void)
{
    long count = 0;
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        count = CPU_COUNT(&allowed);
#endif
    if (count < 1)
        count = sysconf(_SC_NPROCESSORS_ONLN);
    return count < 1 ? 1 : count > MAX_THREADS ? MAX_THREADS : (int)count;
}

/* One pause of a spin that began at `since`. False once it is time to sleep instead. */
static int keep_spinning(double since)
{
    if (!pool.has_room) /* but a thread that yields to one of BLAS's waits milliseconds for its next turn */
        sched_yield();
#ifdef __x86_64__
    for (int i = 0; i < PAUSES; i++) /* which leaves the core to its other hardware thread */
        __builtin_ia32_pause();
#endif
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

static void *work(void *number)
{
    int worker = (int)(intptr_t)number;
    for (int joined = 1;;) {
        unsigned seen = pool.generation;
        pool.inside++;
        if ((joined = worker < pool.open_to))
            take_tasks(worker);
        if (--pool.inside == 0) {
            pthread_mutex_lock(&pool.lock);
            pthread_cond_signal(&pool.left);
            pthread_mutex_unlock(&pool.lock);
        }
        /* Having come too late is no reason to sleep; being left out by the thread setting is. */
        double since = now();
        while ((joined || pool.open_to == 0) && pool.generation == seen && keep_spinning(since)) {
        }
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        while (pool.generation == seen)
            pthread_cond_wait(&pool.opened, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
    }
    return NULL;
}

/* Only the forking thread lives on in a child. */
static void forget_workers(void)
{
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.opened, NULL);
    pthread_cond_init(&pool.left, NULL);
    pool.started = pool.open_to = pool.inside = pool.sleepers = 0;
    atomic_flag_clear(&pool.busy);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_workers);
}

static void start_workers(int count)
{
    sigset_t all, before; /* signals belong to Python's threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    while (pool.started < count &&
           pthread_create(&pool.ids[pool.started], NULL, work, (void *)(intptr_t)(pool.started + 1)) == 0)
        pthread_detach(pool.ids[pool.started++]);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pool.must_place = 1;
}

/* Workers may run wherever the caller may, but for the CPU that it is on. While BLAS's threads spin on the
 * others, the scheduler would wake a worker right there, and the two would take turns. */
static void place_workers(int caller_sleeps)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    if ((pool.has_room = CPU_COUNT(&allowed) > pool.started) && !caller_sleeps)
        CPU_CLR(sched_getcpu(), &allowed);
    if (!pool.must_place && CPU_EQUAL(&allowed, &pool.affinity))
        return;
    pool.affinity = allowed;
    for (int i = 0; i < pool.started; i++)
        pthread_setaffinity_np(pool.ids[i], sizeof allowed, &allowed);
#endif
}

static void wait_for_workers(const Job *job)
{
    double since = now();
    while (pool.inside && keep_spinning(since)) {
    }
    if (pool.inside) { /* a worker may be waiting for a CPU, and the caller's is about to be free */
        place_workers(1);
        pool.must_place = 1;
    }
    while (pool.inside) {
        struct timespec until;
        clock_gettime(CLOCK_REALTIME, &until);
        until.tv_sec += (until.tv_nsec + WAITING_INTERVAL_NS) / 1000000000;
        until.tv_nsec = (until.tv_nsec + WAITING_INTERVAL_NS) % 1000000000;
        pthread_mutex_lock(&pool.lock);
        if (pool.inside)
            pthread_cond_timedwait(&pool.left, &pool.lock, &until);
        pthread_mutex_unlock(&pool.lock);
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
        place_workers(0);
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
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.opened);
        pthread_mutex_unlock(&pool.lock);
    }
    take_tasks(0);
    pool.open_to = 0;
    wait_for_workers(job);
    atomic_flag_clear(&pool.busy);
}
