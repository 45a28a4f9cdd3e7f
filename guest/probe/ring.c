#include "ring.h"

#include <stdlib.h>
#include <x86intrin.h>

void* make_ring(uint8_t* memory, size_t count, size_t stride, size_t group) {
    size_t* order = calloc(count, sizeof *order);
    if (!order) abort();
    uint64_t state = 1;
    for (size_t n = 0; n < count; ++n) {
        state = state * 6364136223846793005UL + 1442695040888963407UL;
        const size_t other = n - (state >> 33) % (n % group + 1);
        order[n] = order[other];
        /* Places a page apart move through the lines of a page, to spread over the cache. */
        order[other] = n * stride + (stride == PAGE ? (n + n / 64) % 64 * LINE : 0);
    }
    for (size_t n = 0; n < count; ++n)
        *(void**)(memory + order[n]) = memory + order[(n + 1) % count];
    void* start = memory + order[0];
    free(order);
    return start;
}

void flush_ring(void* start, size_t places) {
    void** at = start;
    for (size_t n = 0; n < places; ++n) {
        void** next = *at;
        _mm_clflush(at);
        at = next;
    }
    _mm_mfence();
}
