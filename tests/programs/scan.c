/*
 * Flush and reload with no wrong path in it. It times every line before it looks at any time, and
 * prints those of two hits. The later one has left the L2 by then. Given a threshold, it also
 * prints how many times are within that.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

enum { LINES = 256, STRIDE = 4096, EARLY = 2, LATE = 250 };

static volatile uint8_t lines[LINES * STRIDE];
static volatile uint64_t took[LINES];

int main(int argc, char** argv) {
    const uint64_t threshold = argc > 1 ? strtoul(argv[1], NULL, 10) : 0;
    for (size_t n = 0; n < LINES; ++n) lines[n * STRIDE] = 1;
    for (size_t n = 0; n < LINES; ++n) _mm_clflush((const void*)&lines[n * STRIDE]);
    _mm_mfence();
    (void)lines[(size_t)EARLY * STRIDE];
    (void)lines[(size_t)LATE * STRIDE];
    for (size_t n = 0; n < LINES; ++n) {
        unsigned cpu = 0;
        const uint64_t start = __rdtscp(&cpu);
        (void)lines[n * STRIDE];
        took[n] = __rdtscp(&cpu) - start;
    }
    int hits = 0;
    for (size_t n = 0; threshold && n < LINES; ++n) hits += took[n] <= threshold;
    printf("%lu %lu %d\n", took[EARLY], took[LATE], hits);
}
