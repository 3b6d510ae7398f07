/* A pool of threads that share out numbered tasks. Nothing here touches Python. */
#ifndef NBDISPATCH_POOL_H
#define NBDISPATCH_POOL_H

#include <stddef.h>

#define MAX_THREADS 256

typedef struct {
    /* Worker 0 is the calling thread. Returns nonzero to leave the remaining tasks undone. */
    int (*task)(void *context, int worker, ptrdiff_t index);
    /* Called now and then on the calling thread, while it waits for the others. */
    void (*waiting)(void *context);
    void *context;
    ptrdiff_t tasks;
} Job;

/* How many CPUs the calling thread may be placed on, whatever its quota. */
int pool_cpus(void);

/* Returns when every task has ended. A pool that is busy leaves all tasks to the caller. */
void pool_run(const Job *job, int threads);

/* Monotonic seconds. */
double pool_clock(void);

#endif
