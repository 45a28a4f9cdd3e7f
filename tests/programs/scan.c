/*
 * Flush and reload with no wrong path in it. It times every line before it looks at any time, and
 * prints the hit's. Given an argument, it also prints how many times are at most 20 ticks.
 */
#include <stdint.h>
#include <stdio.h>
#include <x86intrin.h>

enum { LINES = 32, STRIDE = 4160, SENT = 21 };

static volatile uint8_t lines[LINES * STRIDE];
static volatile uint64_t took[LINES];

int main(int argc, char** argv) {
    (void)argv;
    for (size_t n = 0; n < LINES; ++n) lines[n * STRIDE] = 1;
    for (size_t n = 0; n < LINES; ++n) _mm_clflush((const void*)&lines[n * STRIDE]);
    _mm_mfence();
    (void)lines[(size_t)SENT * STRIDE];
    for (size_t n = 0; n < LINES; ++n) {
        unsigned cpu = 0;
        const uint64_t start = __rdtscp(&cpu);
        (void)lines[n * STRIDE];
        took[n] = __rdtscp(&cpu) - start;
    }
    int hits = 0;
    for (size_t n = 0; argc > 1 && n < LINES; ++n) hits += took[n] <= 20;
    printf("%lu %d\n", took[SENT], hits);
}
