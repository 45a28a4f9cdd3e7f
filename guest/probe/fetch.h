/* What the probes of the front end share: loops that are built as they run, and a search. */
#pragma once

#include "probe.h"
#include "snippet.h"

enum { LINE = 64, PAGE = 4096 };

/* A kernel under construction. One round is whatever is appended at `end`. */
struct loop {
    uint8_t* start;
    uint8_t* end;
    size_t bytes;
};

/* `bytes` must be enough for one round. */
struct loop open_loop(size_t bytes);
void extend(struct loop* loop, const struct snippet* snippet, size_t copies);
kernel* close_loop(struct loop* loop);
void release_loop(const struct loop* loop);

/* The cycles of one round of a short loop, that has `steps` steps and needs no data. */
double cycles_in_bursts(kernel* run, size_t steps);

/* The cycles for each of `copies` copies of a snippet, one after another in a loop. */
double cycles_each(const struct snippet* snippet, size_t copies);

/* The cycles for each of `count` jumps in a ring, `stride` bytes apart. */
double jump_chain(size_t count, size_t stride);

/* To within 2%, the largest size whose cost is nearer to that of `fits` than of `too_many`. */
double capacity(double (*cost)(size_t size), size_t fits, size_t too_many);

void probe_fetch(const struct expected* cpu);

/* Fills a snippet up to `bytes` with traps, and puts the label 1 after them. */
#define PADDED_TO(bytes) "; .org 8b + " #bytes ", 0xcc; 1:"
