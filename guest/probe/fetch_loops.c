/* Builds and times the loops that probe the front end. */
#include <unistd.h>

#include "fetch.h"

SNIPPET(loop_back, "dec %rdi; {disp32} jnz 8b");
SNIPPET(loop_return, "ret");
SNIPPET(near_jump, "{disp32} jmp 8b");

struct loop open_loop(size_t bytes) {
    uint8_t* code = allocate(bytes + PAGE);
    return (struct loop){code, code, bytes + PAGE};
}

void extend(struct loop* loop, const struct snippet* snippet, size_t copies) {
    loop->end = append(loop->end, snippet, copies);
}

kernel* close_loop(struct loop* loop) {
    extend(loop, &loop_back, 1);
    aim(loop->end, loop->start);
    extend(loop, &loop_return, 1);
    return (kernel*)loop->start;
}

void release_loop(const struct loop* loop) { release(loop->start, loop->bytes); }

/* The steps in one try. */
enum { BURST = 2048 };

/* Zen 3 slows down for milliseconds after it has taken a branch in every cycle, so this rests. */
double cycles_in_bursts(kernel* run, size_t steps) {
    enum { BURSTS = 4, REST_MICROSECONDS = 10000 };
    double least = 1e18;
    for (int n = 0; n < BURSTS; ++n) {
        usleep(REST_MICROSECONDS);
        const double round = cycles(run, BURST / steps, NULL);
        least = round < least ? round : least;
    }
    return least;
}

static void one_round(uint64_t count, void* run) {
    (void)count;
    ((kernel*)run)(1, NULL);
}

/* Closes, times and releases a loop of `steps` steps, and returns the cycles for each. */
static double cycles_per_step(struct loop* loop, size_t steps) {
    kernel* run = close_loop(loop);
    const double round = steps <= BURST / 32
                             ? cycles_in_bursts(run, steps)
                             : cycles_after(one_round, run, 1 + BURST / steps, loop->start);
    release_loop(loop);
    return round / (double)steps;
}

double cycles_each(const struct snippet* snippet, size_t copies) {
    struct loop loop = open_loop(copies * snippet->size);
    extend(&loop, snippet, copies);
    return cycles_per_step(&loop, copies);
}

/* The branch that closes the loop is the last of the jumps. */
double jump_chain(size_t count, size_t stride) {
    struct loop loop = open_loop(count * stride);
    for (size_t n = 1; n < count; ++n) {
        extend(&loop, &near_jump, 1);
        aim(loop.end, loop.start + n * stride);
        loop.end = loop.start + n * stride;
    }
    return cycles_per_step(&loop, count);
}

static double better_of_two(double (*cost)(size_t size), size_t size) {
    const double first = cost(size);
    const double second = cost(size);
    return first < second ? first : second;
}

double capacity(double (*cost)(size_t size), size_t fits, size_t too_many) {
    const double threshold = (better_of_two(cost, fits) + better_of_two(cost, too_many)) / 2;
    while (too_many - fits > 1 + fits / 50) {
        const size_t size = too_many > 4 * fits ? 2 * fits : (fits + too_many) / 2;
        double found = cost(size);
        if (found >= threshold) found = cost(size); /* it may have been noise */
        *(found < threshold ? &fits : &too_many) = size;
    }
    return (double)fits;
}
