/*
 * What the classroom demonstrations share. They are deliberately naive, as course material is: the
 * threshold is fixed, nothing is calibrated, and the predictors are left to do as they please.
 *
 * Each takes the number of bytes to read from a string of its own, and the rounds to spend on each.
 * It prints a line for each byte: the value seen most often, and in how many rounds that was seen.
 */
#pragma once

#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <x86intrin.h>

#include "m5ops.h"

#ifndef STRIDE
#define STRIDE 4096
#endif
#ifdef FENCED
#define BARRIER() _mm_lfence()
#else
#define BARRIER()
#endif
#define APART __attribute__((noipa))

/* Training uses only values below FIRST_LETTER, and those are not counted. */
enum { THRESHOLD = 80, VALUES = 256, FIRST_LETTER = 32 };

static char planted[] = "Kq7 wrong turn";
static uint8_t probe[VALUES * STRIDE] __attribute__((aligned(4096)));
static int votes[VALUES];
uint8_t sink = 1;

static void refuse(int signal_number) {
    static const char message[] = "This demonstration runs only inside the wrongpath simulator.\n";
    (void)signal_number;
    _exit(write(STDERR_FILENO, message, sizeof message - 1) < 0 ? 1 : 2);
}

static void require_simulator(void) {
    signal(SIGILL, refuse);
    if (m5_sum(1, 2, 3, 4, 5, 6) != 21) refuse(0);
    signal(SIGILL, SIG_DFL);
}

static inline void flush_probe(void) {
    for (int value = 0; value < VALUES; ++value) _mm_clflush(&probe[value * STRIDE]);
}

/* Gives flushes time to finish. */
static inline void dawdle(void) {
    for (volatile int step = 0; step < 100; step = step + 1) continue;
}

/* Votes for each cached line. A step of 1 goes in order, and a large odd one mixes the lines. */
static inline void scan(int step) {
    unsigned cpu;
    for (int n = 0; n < VALUES; ++n) {
        const int value = n * step % VALUES;
        volatile uint8_t* line = &probe[value * STRIDE];
        uint64_t start = __rdtscp(&cpu);
        cpu = *line;
        uint64_t took = __rdtscp(&cpu) - start;
        if (took <= THRESHOLD) ++votes[value];
    }
}

static int demonstrate(int argc, char** argv, void (*round)(size_t offset)) {
    require_simulator();
    const size_t bytes = argc == 3 ? strtoul(argv[1], NULL, 10) : 0;
    if (bytes == 0 || bytes >= sizeof planted) {
        fprintf(stderr, "usage: %s BYTES ROUNDS\n", argv[0]);
        return 2;
    }
    memset(probe, 1, sizeof probe);
    for (size_t offset = 0; offset < bytes; ++offset) {
        memset(votes, 0, sizeof votes);
        for (int left = atoi(argv[2]); left > 0; --left) round(offset);
        int best = FIRST_LETTER;
        for (int value = best; value < VALUES; ++value)
            if (votes[value] > votes[best]) best = value;
        printf("%c %d\n", votes[best] ? best : '?', votes[best]);
    }
    return 0;
}
