/* The constants of `nbdispatch/costs.py` that C reads. They are explained there. */
#ifndef NBDISPATCH_COSTS_H
#define NBDISPATCH_COSTS_H

#define COSTS(X) \
    X(long, LONG_ROW) X(double, GAP_SECONDS_PER_BYTE) X(long, SMALLEST_WITHOUT_GIL) \
    X(double, SECONDS_PER_THREAD) X(double, SPIN_SECONDS) X(double, SECONDS_BETWEEN_CPU_COUNTS) \
    X(long, TASKS_PER_THREAD) X(long, LONGEST_TASK) X(long, GATHER_TASK) \
    X(long, NARROWEST_BAND) X(long, NARROWEST_LIGHT_BAND) X(double, HEAVY_SECONDS) \
    X(long, TIMES_LARGER_TO_COPY) X(long, TIMES_REACH) X(long, SHORTEST_STAGED_TASK) \
    X(long, SMALLEST_KEPT) X(long, MOST_ZEROED)
#define DECLARE_COST(type, name) type name;

extern struct Costs {
    COSTS(DECLARE_COST)
} costs;

#endif
