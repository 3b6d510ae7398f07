/* All that differs between systems and processors. The C is GNU C11: GCC, MinGW-w64 and Clang compile it. */
#ifndef NBDISPATCH_PLATFORM_H
#define NBDISPATCH_PLATFORM_H

#include <fenv.h>
#include <math.h>
#include <stdatomic.h>

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))

/* Vectors. Where the loader can pick a function for the CPU, our own loops come in two widths. On Windows
 * `setup.py` builds the whole engine twice, and every arm64 has the same vectors. */
#if defined(__x86_64__) && defined(__GLIBC__) && (!defined(__clang__) || __clang_major__ >= 19)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif
#define VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes)))
#define UNALIGNED_VECTOR_OF(type, bytes) type __attribute__((vector_size(bytes), aligned(sizeof(type)), may_alias))
int has_avx2(void);

/* Floating-point flags. On x86 they are the processor's own bits, which some C libraries number otherwise. */
#ifdef __x86_64__
enum { FLAG_INVALID = 1, FLAG_DIVIDE = 4, FLAG_OVERFLOW = 8, FLAG_UNDERFLOW = 16 };
#else
enum {
    FLAG_INVALID = FE_INVALID,
    FLAG_DIVIDE = FE_DIVBYZERO,
    FLAG_OVERFLOW = FE_OVERFLOW,
    FLAG_UNDERFLOW = FE_UNDERFLOW
};
#endif
#define FLOAT_ERRORS (FLAG_DIVIDE | FLAG_OVERFLOW | FLAG_UNDERFLOW | FLAG_INVALID)

/* The library's function costs as much as a short loop. */
static inline int raised_flags(void)
{
#ifdef __x86_64__
    unsigned short x87 = 0;
    unsigned sse;
#ifndef _WIN32 /* where NumPy does not look at the x87's flags, and SciPy leaves some raised */
    __asm__ volatile("fnstsw %0" : "=m"(x87) : : "memory");
#endif
    __asm__ volatile("stmxcsr %0" : "=m"(sse) : : "memory");
    return (x87 | sse) & FLOAT_ERRORS;
#else
    return fetestexcept(FLOAT_ERRORS);
#endif
}
void reset_flags(void);
static inline void clear_flags(void)
{
    if (raised_flags())
        reset_flags();
}
void raise_flags(int flags);

/* The C library's functions as Python and NumPy call them. MinGW would link its own, whose last bits differ. */
#define MATH_FUNCTIONS(X) \
    X(pow) X(powf) X(hypot) X(fmod) X(exp) X(expm1) X(log) X(log2) X(log10) X(log1p) X(sin) X(cos) X(tan) \
    X(asin) X(acos) X(atan) X(atan2) X(sinh) X(cosh) X(tanh) X(asinh) X(acosh) X(atanh) X(erf) X(erfc)
#define DECLARE_MATH(name) __typeof__(name) *name;
extern struct Math {
    MATH_FUNCTIONS(DECLARE_MATH)
} libm;

/* Monotonic seconds. */
double now(void);

/* Threads. Memory that is all zeros becomes a monitor through `reset_monitor`. */
#define MAX_THREADS 256
#ifdef _WIN32
typedef struct {
    void *lock, *conditions[2];
} Monitor;
#else
#include <pthread.h>
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t conditions[2];
} Monitor;
#endif
void reset_monitor(Monitor *monitor);
void enter_monitor(Monitor *monitor);
void leave_monitor(Monitor *monitor);
void wait_in_monitor(Monitor *monitor, int condition, int milliseconds); /* with 0, for ever */
void wake_all(Monitor *monitor, int condition);

/* Worker `number`, from 1, runs `work(number)` for ever and gets no signals. False if it could not start. */
int start_worker(void (*work)(int), int number);
/* Lets the workers run wherever the caller may, but unless it `sleeps`, not on the CPU that it is on. Gives
 * whether each thread has a CPU. */
int place_workers(int count, int sleeps, int has_changed);
void after_fork(void (*in_child)(void));
int count_cpus(void); /* that the calling thread may be placed on, whatever its quota */
void yield_cpu(void);

/* In a spin. It leaves the core to its other hardware thread. */
static inline void pause_cpu(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
