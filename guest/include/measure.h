/* For workloads that repeat one step. */
#pragma once

#include <err.h>
#include <stdlib.h>
#include <time.h>

#include "m5ops.h"

/* A workload's first argument is the number of iterations. */
static inline long iterations_from(int argc, char** argv) {
    const long iterations = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    if (iterations <= 0) errx(2, "usage: %s ITERATIONS", argv[0]);
    return iterations;
}

/*
 * Sleeps until just after a timer tick, and long enough for the kernel to finish what it has put
 * off. Otherwise a short run's loss would depend on whether it, or its baseline, happens to meet
 * one. A program that runs together with others is timed whole, and so must not sleep.
 */
static inline void await_tick(void) {
    enum { TICKS = 16, SECOND = 1000000000 };
    if (getenv("WRONGPATH_TOGETHER")) return;
    struct timespec tick, now;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    clock_gettime(CLOCK_MONOTONIC, &now);
    const long last = (now.tv_sec * SECOND + now.tv_nsec) / tick.tv_nsec;
    const long until = (last + TICKS) * tick.tv_nsec + tick.tv_nsec / 50;
    const struct timespec wake = {until / SECOND, until % SECOND};
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
}

/* Warms caches and predictors, then measures. */
static inline void measure(long iterations, void (*step)(void)) {
    enum { WARM_UP = 200, AFTER_SLEEP = 20 };
    for (long n = 0; n < WARM_UP; ++n) step();
    await_tick();
    for (long n = 0; n < AFTER_SLEEP; ++n) step();
    m5_work_begin(0, 0);
    for (long n = 0; n < iterations; ++n) step();
    m5_work_end(0, 0);
}
