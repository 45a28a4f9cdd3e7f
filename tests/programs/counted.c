/* Counts its measured region with perf_event_open(), and prints each event's count. */
#include <err.h>
#include <linux/perf_event.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <x86intrin.h>

#include "m5ops.h"

enum { EVENTS = 5 };
static const uint64_t events[EVENTS] = {PERF_COUNT_HW_CPU_CYCLES, PERF_COUNT_HW_INSTRUCTIONS,
                                        PERF_COUNT_HW_BRANCH_INSTRUCTIONS,
                                        PERF_COUNT_HW_BRANCH_MISSES, PERF_COUNT_HW_CACHE_MISSES};
static volatile char memory[1 << 24];

static void work(void) {
    uint64_t bits = 1;
    for (int n = 0; n < 100000; ++n) {
        bits = bits * 6364136223846793005 + 1442695040888963407;
        if (bits >> 63) memory[bits >> 30 & (sizeof memory - 1)] = 1;
    }
}

int main(void) {
    int files[EVENTS];
    const volatile struct perf_event_mmap_page* pages[EVENTS];
    for (int n = 0; n < EVENTS; ++n) {
        struct perf_event_attr wanted = {.size = sizeof wanted, .config = events[n]};
        files[n] = (int)syscall(SYS_perf_event_open, &wanted, 0, -1, -1, 0);
        if (files[n] < 0) err(1, "event %d", n);
        pages[n] = mmap(NULL, 4096, PROT_READ, MAP_SHARED, files[n], 0);
        if (pages[n] == MAP_FAILED || !pages[n]->cap_user_rdpmc) errx(1, "no RDPMC");
    }
    uint64_t by_read[2][EVENTS];
    uint64_t by_rdpmc[2][EVENTS];
    for (int after = 0; after < 2; ++after) {
        for (int n = 0; n < EVENTS; ++n) {
            by_rdpmc[after][n] = __rdpmc((int)pages[n]->index - 1);
            if (read(files[n], &by_read[after][n], 8) != 8) err(1, "read");
        }
        if (after) break;
        m5_work_begin(0, 0);
        work();
        m5_work_end(0, 0);
    }
    for (int n = 0; n < EVENTS; ++n)
        printf("%lu %lu\n", by_read[1][n] - by_read[0][n],
               (by_rdpmc[1][n] - by_rdpmc[0][n]) & ((1UL << 48) - 1));
}
