#include "channel.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <x86intrin.h>

static uint64_t threshold;
unsigned last_latencies[256];

static const volatile uint8_t* line_for(const uint8_t* probe, unsigned value) {
    return probe + (size_t)value * PROBE_STRIDE;
}

static uint64_t time_load(const volatile uint8_t* address) {
    _mm_lfence();
    const uint64_t start = __rdtsc();
    _mm_lfence();
    (void)*address;
    _mm_lfence();
    return __rdtsc() - start;
}

void flush_line(const volatile void* address) {
    _mm_clflush((const void*)address);
    _mm_mfence();
}

void flush_probe(const uint8_t* probe) {
    for (unsigned value = 0; value < 256; ++value) _mm_clflush((const void*)line_for(probe, value));
    _mm_mfence();
}

void map_probe(const uint8_t* probe) {
    for (unsigned value = 0; value < 256; ++value) (void)*line_for(probe, value);
}

/* Visits all 256 values and never repeats a stride, which AMD's prefetcher follows across pages. */
static unsigned next_in_scan(unsigned value) { return (5 * value + 1) % 256; }

void collect_votes(const uint8_t* probe, unsigned votes[256]) {
    for (unsigned n = 0, value = 0; n < 256; ++n, value = next_in_scan(value)) {
        last_latencies[value] = (unsigned)time_load(line_for(probe, value));
        votes[value] += last_latencies[value] < threshold;
    }
}

bool is_cached(const volatile uint8_t* line) { return time_load(line) < threshold; }

unsigned hit_threshold(void) { return (unsigned)threshold; }

int most_voted(const unsigned votes[256]) {
    int best = -1;
    unsigned most = 0;
    for (int value = 0; value < 256; ++value) {
        if (votes[value] < most) continue;
        best = votes[value] > most ? value : -1;
        most = votes[value];
    }
    return best;
}

static int ascending(const void* one, const void* other) {
    return (*(const uint64_t*)one > *(const uint64_t*)other) -
           (*(const uint64_t*)one < *(const uint64_t*)other);
}

static uint64_t median_load(const uint8_t* probe, bool flushed) {
    enum { LOADS = 15 };
    uint64_t times[LOADS];
    for (unsigned n = 0; n < LOADS; ++n) {
        if (flushed) flush_line(probe);
        times[n] = time_load(probe);
    }
    qsort(times, LOADS, sizeof *times, ascending);
    return times[LOADS / 2];
}

static bool carries(const uint8_t* probe, unsigned sent) {
    unsigned votes[256] = {0};
    for (unsigned trial = 0; trial < TRIALS; ++trial) {
        flush_probe(probe);
        (void)*line_for(probe, sent);
        collect_votes(probe, votes);
    }
    return most_voted(votes) == (int)sent;
}

bool channel_self_test(const uint8_t* probe) {
    enum { SENT = 8, NEEDED = 7 }; /* noise may spoil one */
    map_probe(probe);
    const uint64_t miss = median_load(probe, true);
    const uint64_t hit = median_load(probe, false);
    threshold = (hit + 2 * miss) / 3;

    unsigned carried = 0;
    for (unsigned n = 0; n < SENT; ++n) carried += carries(probe, n * 255 / (SENT - 1));
    printf("channel: %s (a hit takes %lu ticks, a miss %lu; %u of %d values carried)\n",
           carried >= NEEDED ? "ok" : "broken", hit, miss, carried, SENT);
    return carried >= NEEDED;
}
