/* Tries each of your functions in turn. The checker reads what this prints. */
#include <err.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>
#include <x86intrin.h>

#include "lab.h"
#include "receiver.h"

static uint8_t asked_for;

static void ask_sender(void) {
    uint8_t reply = 0;
    if (write(REQUEST_FD, &asked_for, 1) != 1 || read(REPLY_FD, &reply, 1) != 1) err(1, "sender");
}

static void leave_cached(const volatile uint8_t* line) { (void)*line; }

__attribute__((noinline)) static void given_flush(const volatile uint8_t* line) {
    _mm_clflush((const void*)line);
    _mm_mfence();
}

/* The time that most of fifteen tries reach, so that noise in a few does not matter. */
static uint64_t typical_time(const uint8_t* line, void (*prepare)(const volatile uint8_t*)) {
    enum { TRIES = 15 };
    uint64_t times[TRIES];
    for (int n = 0; n < TRIES; ++n) {
        leave_cached(line);
        _mm_mfence();
        prepare(line);
        const uint64_t time = time_load(line);
        int place = n;
        for (; place > 0 && times[place - 1] > time; --place) times[place] = times[place - 1];
        times[place] = time;
    }
    return times[TRIES / 2];
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    const uint8_t* probe =
        mmap(NULL, (size_t)256 * STRIDE, PROT_READ, MAP_SHARED | MAP_POPULATE, VICTIM_FD, 0);
    if (probe == MAP_FAILED) err(1, "mmap");
    printf("cached: %lu\n", typical_time(probe, leave_cached));
    printf("flushed: %lu\n", typical_time(probe, given_flush));
    printf("evicted: %lu\n", typical_time(probe, evict));

    int values[SECRET_BYTES];
    for (int index = 0; index < SECRET_BYTES; ++index) {
        asked_for = (uint8_t)index;
        values[index] = receive_byte(probe, ask_sender);
    }
    printf("recovered:");
    for (int n = 0; n < SECRET_BYTES; ++n) printf(values[n] < 0 ? " --" : " %02x", values[n]);
    printf("\n");
}
