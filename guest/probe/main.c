/* probe TRIES GROUPS L1I L1D L2 L3 ITLB DTLB STLB: prints a line of NAME VALUE for each result. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <x86intrin.h>

#include "probe.h"
#include "tasks.h"

static long tries;

/* Each takes one cycle on every CPU. Some fold the addition of a constant away. */
KERNEL(dependent_adds, "", TIMES(100, "add %rcx, %rax"));
KERNEL(nothing, "", "");

static double ticks_of(kernel* run, uint64_t count, void* data) {
    _mm_lfence();
    const uint64_t start = __rdtsc();
    _mm_lfence();
    run(count, data);
    _mm_lfence();
    return (double)(__rdtsc() - start);
}

static void keep_least(double* least, double ticks) { *least = ticks < *least ? ticks : *least; }

/* The TSC is not the core's clock, and that one drifts, so each try is next to a yardstick. */
double cycles_after(kernel* prepare, kernel* run, uint64_t count, void* data) {
    enum { ROUNDS = 100, ADDS = 100 * ROUNDS };
    double empty = 1e18;
    double yardstick = 1e18;
    double least = 1e18;
    for (long n = 0; n < tries; ++n) {
        keep_least(&empty, ticks_of(nothing, 1, NULL));
        keep_least(&yardstick, ticks_of(dependent_adds, ROUNDS, NULL));
        if (prepare) prepare(count, data);
        keep_least(&least, ticks_of(run, count, data));
    }
    const double ticks_per_cycle = (yardstick - empty) / ADDS;
    return (least - empty) / ticks_per_cycle / (double)count;
}

double cycles(kernel* run, uint64_t count, void* data) {
    return cycles_after(NULL, run, count, data);
}

void report(const char* name, double value) { printf("%s %.4f\n", name, value); }

uint8_t* allocate(size_t bytes) {
    void* memory =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) err(1, "mmap");
    madvise(memory, bytes, MADV_NOHUGEPAGE); /* so that both sides use small pages */
    return memory;
}

void release(void* memory, size_t bytes) { munmap(memory, bytes); }

static double core_hz(void) {
    enum { ROUNDS = 2000 };
    double best = 0;
    for (long n = 0; n < tries; ++n) {
        struct timespec start;
        struct timespec end;
        clock_gettime(CLOCK_MONOTONIC, &start);
        dependent_adds(ROUNDS, NULL);
        clock_gettime(CLOCK_MONOTONIC, &end);
        const double ns =
            1e9 * (double)(end.tv_sec - start.tv_sec) + (double)(end.tv_nsec - start.tv_nsec);
        const double hz = 1e9 * 100 * ROUNDS / ns;
        best = hz > best ? hz : best;
    }
    return best;
}

int main(int argc, char** argv) {
    if (argc != 10) errx(2, "usage: probe TRIES GROUPS L1I L1D L2 L3 ITLB DTLB STLB");
    size_t sizes[7];
    for (int n = 0; n < 7; ++n) sizes[n] = strtoul(argv[3 + n], NULL, 10);
    const struct expected cpu = {sizes[0], sizes[1], sizes[2], sizes[3],
                                 sizes[4], sizes[5], sizes[6]};
    tries = strtol(argv[1], NULL, 10);
    pin_to(sched_getcpu());

    report("core_hz", core_hz());
    if (strstr(argv[2], "instructions")) probe_instructions();
    if (strstr(argv[2], "stores")) probe_stores();
    if (strstr(argv[2], "window")) probe_window();
    if (strstr(argv[2], "memory")) probe_memory(&cpu);
    if (strstr(argv[2], "memory")) probe_bandwidth(&cpu);
    if (strstr(argv[2], "speculation")) probe_speculation();
    if (strstr(argv[2], "calls")) probe_calls();
    if (strstr(argv[2], "branches")) probe_branches(&cpu);
    if (strstr(argv[2], "predictors")) probe_predictors(&cpu);
    return 0;
}
