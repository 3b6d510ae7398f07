/* Both extensions are built with this file. */
#define _GNU_SOURCE
#include "platform.h"

#include <stdint.h>

int has_avx2(void)
{
#ifdef __x86_64__
    return __builtin_cpu_supports("avx2") != 0;
#else
    return 0;
#endif
}

#ifdef __x86_64__
static void set_flags(unsigned kept, unsigned added)
{
    unsigned sse;
    __asm__ volatile("stmxcsr %0" : "=m"(sse) : : "memory");
    sse = (sse & kept) | added;
    __asm__ volatile("ldmxcsr %0" : : "m"(sse) : "memory");
}

void reset_flags(void)
{
    __asm__ volatile("fnclex" : : : "memory");
    set_flags(~(unsigned)FLOAT_ERRORS, 0);
}

void raise_flags(int flags)
{
    set_flags(~0u, (unsigned)flags);
}
#else
void reset_flags(void)
{
    feclearexcept(FLOAT_ERRORS);
}

void raise_flags(int flags)
{
    feraiseexcept(flags);
}
#endif

#define LINKED(name) name,
struct Math libm = {MATH_FUNCTIONS(LINKED)};
static void (*work_of_workers)(int);

#ifdef _WIN32
#include <process.h>
#include <windows.h>

#define STACK_BYTES (8 << 20)

__attribute__((constructor)) static void find_math(void)
{
    HMODULE runtime = GetModuleHandleA("ucrtbase.dll"); /* which Python has loaded */
#define FIND(name) libm.name = (__typeof__(libm.name))(void *)GetProcAddress(runtime, #name);
    MATH_FUNCTIONS(FIND)
}

double now(void)
{
    static LARGE_INTEGER rate;
    LARGE_INTEGER ticks;
    if (!rate.QuadPart)
        QueryPerformanceFrequency(&rate);
    QueryPerformanceCounter(&ticks);
    return (double)ticks.QuadPart / (double)rate.QuadPart;
}

void reset_monitor(Monitor *monitor)
{
    *monitor = (Monitor){0};
}

void enter_monitor(Monitor *monitor)
{
    AcquireSRWLockExclusive((SRWLOCK *)&monitor->lock);
}

void leave_monitor(Monitor *monitor)
{
    ReleaseSRWLockExclusive((SRWLOCK *)&monitor->lock);
}

void wait_in_monitor(Monitor *monitor, int condition, int milliseconds)
{
    SleepConditionVariableSRW((CONDITION_VARIABLE *)&monitor->conditions[condition], (SRWLOCK *)&monitor->lock,
                              milliseconds ? (DWORD)milliseconds : INFINITE, 0);
}

void wake_all(Monitor *monitor, int condition)
{
    WakeAllConditionVariable((CONDITION_VARIABLE *)&monitor->conditions[condition]);
}

static unsigned __stdcall run_worker(void *number)
{
    work_of_workers((int)(intptr_t)number);
    return 0;
}

int start_worker(void (*work)(int), int number)
{
    work_of_workers = work;
    uintptr_t thread = _beginthreadex(NULL, STACK_BYTES, run_worker, (void *)(intptr_t)number,
                                      STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread && CloseHandle((HANDLE)thread);
}

void after_fork(void (*in_child)(void)) {}

int count_cpus(void)
{
    DWORD_PTR allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    return MAX(1, __builtin_popcountll(allowed));
}

void yield_cpu(void)
{
    SwitchToThread();
}

#else
#include <sched.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

#define STACK_BYTES (8 << 20) /* macOS gives a thread only 512 KiB */

static pthread_t workers[MAX_THREADS];

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void reset_monitor(Monitor *monitor)
{
    pthread_mutex_init(&monitor->lock, NULL);
    pthread_cond_init(&monitor->conditions[0], NULL);
    pthread_cond_init(&monitor->conditions[1], NULL);
}

void enter_monitor(Monitor *monitor)
{
    pthread_mutex_lock(&monitor->lock);
}

void leave_monitor(Monitor *monitor)
{
    pthread_mutex_unlock(&monitor->lock);
}

void wait_in_monitor(Monitor *monitor, int condition, int milliseconds)
{
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    int64_t nanoseconds = until.tv_nsec + milliseconds * (int64_t)1000000;
    until = (struct timespec){until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    if (milliseconds)
        pthread_cond_timedwait(&monitor->conditions[condition], &monitor->lock, &until);
    else
        pthread_cond_wait(&monitor->conditions[condition], &monitor->lock);
}

void wake_all(Monitor *monitor, int condition)
{
    pthread_cond_broadcast(&monitor->conditions[condition]);
}

static void *run_worker(void *number)
{
    work_of_workers((int)(intptr_t)number);
    return NULL;
}

int start_worker(void (*work)(int), int number)
{
    sigset_t all, before;
    pthread_attr_t attributes;
    work_of_workers = work;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failed = pthread_create(&workers[number - 1], &attributes, run_worker, (void *)(intptr_t)number);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !failed;
}

void after_fork(void (*in_child)(void))
{
    pthread_atfork(NULL, NULL, in_child);
}

int count_cpus(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
#endif
    return (int)MAX(1, sysconf(_SC_NPROCESSORS_ONLN));
}

void yield_cpu(void)
{
    sched_yield();
}
#endif

/* While BLAS's threads spin on the other CPUs, Linux would wake a worker on the caller's, and the two would
 * take turns. */
int place_workers(int count, int sleeps, int has_changed)
{
#ifdef __linux__
    static cpu_set_t placed;
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return 0;
    int has_room = CPU_COUNT(&allowed) > count;
    if (has_room && !sleeps)
        CPU_CLR(sched_getcpu(), &allowed);
    if (has_changed || !CPU_EQUAL(&allowed, &placed))
        for (int i = 0; i < count; i++)
            pthread_setaffinity_np(workers[i], sizeof allowed, &allowed);
    placed = allowed;
    return has_room;
#else
    return count_cpus() > count;
#endif
}
