/* For workloads that repeat one step. */
#pragma once

#include <err.h>
#include <stdlib.h>

#include "m5ops.h"

/* A workload's first argument is the number of iterations. */
static inline long iterations_from(int argc, char** argv) {
    const long iterations = argc > 1 ? strtol(argv[1], NULL, 10) : 0;
    if (iterations <= 0) errx(2, "usage: %s ITERATIONS", argv[0]);
    return iterations;
}

/* Warms caches and predictors, then measures. */
static inline void measure(long iterations, void (*step)(void)) {
    enum { WARM_UP = 200 };
    for (long n = 0; n < WARM_UP; ++n) step();
    m5_work_begin(0, 0);
    for (long n = 0; n < iterations; ++n) step();
    m5_work_end(0, 0);
}
