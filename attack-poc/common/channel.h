/* The cache channel: flush a probe array, let the victim touch one line, time each line. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A page and a line apart, so that lines share neither a prefetch stream nor a cache set. */
enum { PROBE_STRIDE = 4096 + 64, PROBE_BYTES = 256 * PROBE_STRIDE };

/* Several trials vote on a value, so that an interrupt or noise in one cannot decide it. */
enum { TRIALS = 6 };

void flush_line(const volatile void* address);
void flush_probe(const uint8_t* probe);
/* Wrong paths take no page faults, so whoever reads the probe there must first do this. */
void map_probe(const uint8_t* probe);

/* Finds the time that tells hits from misses, then sends known values. Prints the result. */
bool channel_self_test(const uint8_t* probe);
/* Adds a vote for each line that is cached. */
void collect_votes(const uint8_t* probe, unsigned votes[256]);
/* What that last measured, in ticks of the TSC. */
extern unsigned last_latencies[256];
/* The value with the most votes, or -1 if no value has more than every other. */
int most_voted(const unsigned votes[256]);

/* These need the self-test to have run. */
bool is_cached(const volatile uint8_t* line);
unsigned hit_threshold(void);
