/* Ways of using the clock, chosen by name. Those that start with "loads" time single loads. */
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <x86intrin.h>

static volatile char pages[256][4096];
static volatile uint64_t times[4096], limit = 2000;

static uint64_t ticks(void) {
    unsigned cpu = 0;
    return __rdtscp(&cpu);
}

static uint64_t nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static uint64_t time_load(uint64_t (*clock)(void), volatile char* at) {
    const uint64_t start = clock();
    (void)*at;
    return clock() - start;
}

static void touch_all(void) {
    for (int n = 0; n < 256; ++n) pages[n][0] = 1;
}

int main(int argc, char** argv) {
    const char* way = argc > 1 ? argv[1] : "";
    uint64_t (*const clock)(void) = argc > 2 ? nanoseconds : ticks;
    touch_all();
    if (strcmp(way, "loads-flushed") == 0) {
        _mm_clflush((const void*)pages[7]);
        times[0] = time_load(clock, pages[7]);
    } else if (strcmp(way, "loads-probed") == 0) {
        for (int n = 0; n < 64; ++n) times[n] = time_load(clock, pages[n]);
    } else if (strcmp(way, "loads-evicted") == 0) {
        for (int n = 0; n < 64; ++n) touch_all(), times[n] = time_load(clock, pages[7]);
    } else if (strcmp(way, "waits") == 0) {
        for (int n = 0; n < 200; ++n, touch_all())
            for (const uint64_t start = clock(); clock() - start < limit;) continue;
    } else if (strcmp(way, "stamps") == 0) {
        for (int n = 1; n < 4096; ++n) times[n] = clock() - times[n - 1];
    } else if (strcmp(way, "pairs") == 0) {
        for (int n = 0; n < 200; ++n, touch_all()) {
            const uint64_t first = clock();
            times[n] = clock() - first;
        }
    } else if (strcmp(way, "laps") == 0) {
        for (int n = 0; n < 200; ++n) touch_all(), printf("%lu\n", clock());
    } else {
        return 2;
    }
    return 0;
}
