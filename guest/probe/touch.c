#include "touch.h"

#include <string.h>
#include <x86intrin.h>

#include "probe.h"
#include "ring.h"

void evict(const void* line) {
    _mm_clflush(line);
    _mm_mfence();
    _mm_lfence();
}

uint64_t ticks_to_load(const void* line) {
    _mm_mfence();
    _mm_lfence();
    const uint64_t start = __rdtsc();
    _mm_lfence();
    (void)*(const volatile uint8_t*)line;
    _mm_lfence();
    return __rdtsc() - start;
}

static void* lone_line(size_t index) {
    uint8_t* const page = allocate((size_t)3 * PAGE) + PAGE;
    return (uint8_t*)memset(page, 0, PAGE) + (5 + 11 * index) * LINE;
}

struct lines make_lines(void) {
    struct lines lines = {lone_line(0), lone_line(1), lone_line(2), lone_line(3), lone_line(4), 0};
    *lines.slower = lines.slow;
    uint64_t least[] = {UINT64_MAX, UINT64_MAX}; /* of a miss and of a hit */
    for (int n = 0; n < 100; ++n) {
        if (n % 2 == 0) evict(lines.watched);
        const uint64_t ticks = ticks_to_load(lines.watched);
        if (ticks < least[n % 2]) least[n % 2] = ticks;
    }
    lines.threshold = (least[0] + least[1]) / 2;
    return lines;
}

/* Long enough for a line that is on its way from DRAM to arrive. */
KERNEL(await_fills, "lfence", "imul %rax, %rax; imul %rax, %rax; imul %rax, %rax; imul %rax, %rax");

double percent_touched(const struct lines* lines, experiment* round, int rounds) {
    int touched = 0;
    for (int n = 0; n < rounds; ++n) {
        evict(lines->watched);
        evict(lines->decoy);
        evict(lines->slow);
        evict(lines->slower);
        round(lines);
        await_fills(100, NULL);
        touched += ticks_to_load(lines->watched) < lines->threshold;
    }
    return 100.0 * touched / rounds;
}
