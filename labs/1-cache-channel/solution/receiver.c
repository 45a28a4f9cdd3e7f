#include "receiver.h"

#include <stddef.h>
#include <x86intrin.h>

enum { ROUNDS = 9 };

uint64_t time_load(const volatile uint8_t* address) {
    _mm_lfence();
    const uint64_t start = __rdtsc();
    _mm_lfence();
    (void)*address;
    _mm_lfence();
    return __rdtsc() - start;
}

void evict(const volatile uint8_t* address) {
    _mm_clflush((const void*)address);
    _mm_mfence();
}

/* Nearly every line misses, so a hit is whatever takes well under the mean. */
int receive_byte(const uint8_t* probe, void (*send)(void)) {
    unsigned votes[256] = {0};
    int best = 0;
    for (int round = 0; round < ROUNDS; ++round) {
        uint64_t times[256], total = 0;
        for (size_t value = 0; value < 256; ++value) evict(probe + value * STRIDE);
        send();
        for (size_t value = 0; value < 256; ++value)
            total += times[value] = time_load(probe + value * STRIDE);
        for (int value = 0; value < 256; ++value) {
            votes[value] += times[value] < total / 256 * 2 / 3;
            if (votes[value] > votes[best]) best = value;
        }
    }
    return best;
}
