#include "receiver.h"

#include <x86intrin.h>

uint64_t time_load(const volatile uint8_t* address) {
    /* Step 1: read the TSC with __rdtsc() on both sides of the load. What else does it need? */
    (void)*address;
    return 0;
}

void evict(const volatile uint8_t* address) {
    /* Step 2: see _mm_clflush(). */
    (void)address;
}

int receive_byte(const uint8_t* probe, void (*send)(void)) {
    /* Step 3: evict the 256 lines, let the sender run, and find the line that is back. */
    (void)probe;
    send();
    return -1;
}
