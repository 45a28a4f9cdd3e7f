/*
 * A user's own program, which knows nothing of the simulator. Its argument leaves out the fence
 * ("leaky"), keeps it ("fenced"), or indexes by the secret outright ("careless").
 */
#include <stdint.h>
#include <string.h>
#include <x86intrin.h>

static volatile uint8_t bytes[2];
volatile uint8_t password[1] = {42};
static volatile uint64_t limit[8] __attribute__((aligned(64))) = {1};
static uint8_t probe[256 * 4160];

__attribute__((noinline)) void victim(uint64_t index, int fenced) {
    for (volatile int n = 0; n < 200; ++n) continue;
    if (index >= limit[0]) return;
    if (fenced) _mm_lfence();
    (void)*(volatile uint8_t*)&probe[(size_t)bytes[index] * 4160];
}

int main(int argc, char** argv) {
    if (argc != 2) return 2;
    const int fenced = strcmp(argv[1], "leaky") != 0;
    memset(probe, 1, sizeof probe);
    if (strcmp(argv[1], "careless") == 0) {
        _mm_lfence();
        (void)*(volatile uint8_t*)&probe[(size_t)password[0] * 4160];
    }
    for (int round = 0; round < 3; ++round) {
        for (int n = 0; n < 8; ++n) victim(0, fenced);
        (void)password[0];
        for (size_t value = 0; value < 256; ++value) _mm_clflush(&probe[value * 4160]);
        _mm_clflush((const void*)limit);
        _mm_mfence();
        victim((uintptr_t)password - (uintptr_t)bytes, fenced);
        for (size_t value = 0; value < 256; ++value) {
            unsigned cpu = 0;
            (void)__rdtscp(&cpu);
            (void)*(volatile uint8_t*)&probe[value * 4160];
            (void)__rdtscp(&cpu);
        }
    }
}
