#include "measure.h"

/* With this many calls, one delay of the timer adds less to each than a misprediction does. */
enum { CALLS = 50, TRIES = 5 };

/* Noise only ever adds time, and the first try trains the predictors. */
static double ticks_for_a_call(int calls) {
    uint64_t best = UINT64_MAX;
    for (int n = 0; n < TRIES; ++n) {
        const uint64_t time = time_calls(code, calls);
        if (time < best) best = time;
    }
    return (double)best / calls;
}

/* Each function calls the next, so that no conditional branch is involved. */
static double time_depth(size_t depth) {
    for (size_t n = 1; n < depth; ++n) emit_return(emit_call(code + 16 * (n - 1), code + 16 * n));
    emit_return(code + 16 * (depth - 1));
    return ticks_for_a_call(CALLS);
}

/* A level that the RSB holds costs a few cycles. One that it does not costs a misprediction. */
int rsb_entries(void) {
    double before = time_depth(4);
    for (int depth = 5; depth <= 48; ++depth) {
        const double now = time_depth((size_t)depth);
        if (now - before > 10) return depth - 1;
        before = now;
    }
    return -1;
}

static double time_jump_among(size_t jumps) {
    for (size_t n = 0; n < jumps; ++n) emit_jump(code + 8 * n, code + 8 * (n + 1));
    emit_return(code + 8 * jumps);
    return ticks_for_a_call(3) / (double)jumps;
}

/* The sizes lie between the candidates, so that the loop's own branches do not tip the balance. */
int btb_entries(void) {
    for (int entries = 256; entries <= 2048; entries *= 2)
        if (time_jump_among((size_t)entries * 3 / 2) > 4) return entries;
    return -1;
}
