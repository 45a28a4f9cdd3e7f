#include "channel.h"

#include <stddef.h>
#include <stdio.h>
#include <x86intrin.h>

static uint64_t threshold;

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

void collect_votes(const uint8_t* probe, unsigned votes[256]) {
    for (unsigned value = 0; value < 256; ++value)
        votes[value] += time_load(line_for(probe, value)) < threshold;
}

static uint64_t quickest_load(const uint8_t* probe, bool flushed) {
    uint64_t quickest = UINT64_MAX;
    for (unsigned n = 0; n < 16; ++n) {
        if (flushed) flush_line(probe);
        const uint64_t time = time_load(probe);
        if (time < quickest) quickest = time;
    }
    return quickest;
}

static bool carries(const uint8_t* probe, unsigned sent) {
    unsigned votes[256] = {0};
    flush_probe(probe);
    (void)*line_for(probe, sent);
    collect_votes(probe, votes);
    for (unsigned value = 0; value < 256; ++value)
        if (votes[value] != (value == sent)) return false;
    return true;
}

bool channel_self_test(const uint8_t* probe) {
    enum { SENT = 8, NEEDED = 7 }; /* a timer interrupt may spoil one */
    map_probe(probe);
    const uint64_t miss = quickest_load(probe, true);
    const uint64_t hit = quickest_load(probe, false);
    threshold = (hit + 2 * miss) / 3;

    unsigned carried = 0;
    for (unsigned n = 0; n < SENT; ++n) carried += carries(probe, n * 255 / (SENT - 1));
    printf("channel: %s (a hit takes %lu ticks, a miss %lu; %u of %d values carried)\n",
           carried >= NEEDED ? "ok" : "broken", hit, miss, carried, SENT);
    return carried >= NEEDED;
}
