/* The front end: mispredictions, taken branches, the BTB, the L1I and the ITLB. */
#include <string.h>

#include "probe.h"

enum { LINE = 64, PAGE = 4096 };

/*
 * Branches on each of the top 32 bits of a random number, under the mask in `data`. The number is
 * made a round ahead, so that no branch waits for it, and the sequence goes on between tries.
 */
KERNEL(coin_tosses, "mov 8(%rsi), %rax; mov $6364136223846793005, %rcx",
       "mov (%rsi), %rdx; and %rax, %rdx; imul %rcx, %rax; inc %rax; mov %rax, 8(%rsi);" TIMES(
           32, "add %rdx, %rdx; jc 1f; nop; 1:"));

static double misprediction_penalty(void) {
    uint64_t never[] = {0, 1};
    uint64_t half_the_time[] = {UINT64_MAX, 1};
    return (cycles(coin_tosses, 1000, half_the_time) - cycles(coin_tosses, 1000, never)) / 16;
}

static void emit_jump(uint8_t* from, const uint8_t* to) {
    const int32_t distance = (int32_t)(to - (from + 5));
    from[0] = 0xe9;
    memcpy(from + 1, &distance, sizeof distance);
}

/* The cycles for each of `count` jumps, `stride` bytes apart. */
static double jump_chain(size_t count, size_t stride) {
    static const uint8_t leave_when_done[] = {0x48, 0xff, 0xcf, 0x75, 1, 0xc3}; /* dec; jnz; ret */
    const size_t bytes = count * stride + PAGE;
    uint8_t* code = allocate(bytes);
    for (size_t n = 0; n < count; ++n) emit_jump(code + n * stride, code + (n + 1) * stride);
    emit_jump(mempcpy(code + count * stride, leave_when_done, sizeof leave_when_done), code);
    const double each = cycles((kernel*)code, 1 + 8192 / count, NULL) / (double)(count + 2);
    release(code, bytes);
    return each;
}

/* The longest chain whose jumps cost nearer to a short one's than to an endless one's. */
static size_t btb_entries(void) {
    enum { STRIDE = 8, SHORT = 2048, ENDLESS = 65536 };
    const double threshold = (jump_chain(SHORT, STRIDE) + jump_chain(ENDLESS, STRIDE)) / 2;
    size_t fits = SHORT;
    for (size_t too_many = ENDLESS; too_many - fits > fits / 32;) {
        const size_t count = (fits + too_many) / 2;
        *(jump_chain(count, STRIDE) < threshold ? &fits : &too_many) = count;
    }
    return fits;
}

void probe_branches(const struct expected* cpu) {
    report("mispredict_penalty", misprediction_penalty());
    report("taken_branch", jump_chain(32, 32));
    report("btb_entries", (double)btb_entries());
    report("l1i_miss_jump", jump_chain(3 * cpu->l1i_bytes / LINE, LINE));
    report("itlb_miss_jump", jump_chain(2 * cpu->itlb_entries, PAGE + LINE));
}
