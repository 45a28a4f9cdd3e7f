/* Tells whether a round of something touched one line of this program's own memory. */
#pragma once

#include <stdint.h>

/* What a round works with. Each line has a page to itself, out of the prefetchers' reach. */
struct lines {
    uint8_t* watched;
    uint8_t* decoy;    /* holds zero */
    uint64_t* slow;    /* holds zero */
    uint64_t** slower; /* points to `slow` */
    uint64_t* scratch;
    uint64_t threshold; /* a load that takes fewer ticks hit */
};

typedef void experiment(const struct lines* lines);

struct lines make_lines(void);
void evict(const void* line);
uint64_t ticks_to_load(const void* line);

/* Each round starts with every line but the scratch evicted. */
double percent_touched(const struct lines* lines, experiment* round, int rounds);

void probe_bypasses(const struct lines* lines);
void probe_wrong_path_windows(const struct lines* lines);

/* Loads a `struct lines` from RDI: watched in R8, slow in R9, slower in R10 and scratch in R11. */
#define LOAD_LINES                                                                                 \
    "mov (%rdi), %r8; mov 16(%rdi), %r9; mov 24(%rdi), %r10; mov 32(%rdi), %r11; lfence; "
