/* Real libraries at fixed work, cut into slices that are timed alike on a real CPU and in the
 * guest. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/*
 * `prepare`, if there is one, runs once, and what it allocates lasts. `run` does the same work at
 * each turn, without a system call, and what it allocates is dropped afterwards.
 */
struct program {
    const char* name;
    void (*prepare)(void);
    void (*run)(void);
};

#define PROGRAM(name, prepare, run)                                                                \
    static const struct program program_##name                                                     \
        __attribute__((used, section("programs"), aligned(8))) = {#name, prepare, run}

/*
 * To be called after about 50 µs of work, and when the work is done. The result goes into the
 * program's checksum while the clock is stopped.
 */
void end_slice(const void* result, size_t bytes);

/* Ends the process with a message unless a library's call has succeeded. */
void require(int succeeded, const char* call);

/* heap.c: what has been allocated so far is to last; what has been allocated since is dropped. */
void keep_heap(void);
void reset_heap(void);
/* Where the next new block will be. */
const char* heap_top(void);

/* inputs.c: the same numbers and words in every run. */
void seed_random(uint64_t seed);
uint32_t random_below(uint32_t limit);
const char* random_word(void);
/* Lines of prose and of a server's log. A NUL follows them. */
char* make_text(size_t bytes);

struct buffer {
    char* data;
    size_t size, capacity;
};

struct buffer new_buffer(size_t capacity);
void append(struct buffer* to, const char* format, ...) __attribute__((format(printf, 2, 3)));

static inline size_t smaller(size_t a, size_t b) { return a < b ? a : b; }
