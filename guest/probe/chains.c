/* Chains of dependent instructions side by side, which show how well ports are chosen. */
#include "probe.h"
#include "snippet.h"

enum { STEPS = 10, BLOCKS = 10, MOST_CHAINS = 4, CODE_BYTES = 4096 };

SNIPPET(first_chain, "add %rsi, %rax");
SNIPPET(second_chain, "add %rsi, %rcx");
SNIPPET(third_chain, "add %rsi, %rdx");
SNIPPET(fourth_chain, "add %rsi, %r8");
SNIPPET(next_round, "dec %rdi; {disp32} jnz .");
SNIPPET(leave_chains, "ret");

KERNEL(interleaved_chains, "", TIMES(60, EACH_OF("rax, rcx, rdx, r8", "add %rsi, %\\r")));
KERNEL(multiply_beside_chains, "",
       TIMES(24, "imul %rax, %rax; " TIMES(3, EACH_OF("rcx, rdx, r8", "add %rsi, %\\r"))));

/* The cycles for a step of every chain, when their additions come in no regular order. */
static double shuffled(size_t chains) {
    const struct snippet* const steps[] = {&first_chain, &second_chain, &third_chain,
                                           &fourth_chain};
    uint8_t* const code = allocate(CODE_BYTES);
    uint8_t* end = code;
    uint64_t state = 1;
    for (int block = 0; block < BLOCKS; ++block) {
        size_t order[MOST_CHAINS * STEPS] = {0};
        for (size_t n = 0; n < chains * STEPS; ++n) {
            state = state * 6364136223846793005UL + 1442695040888963407UL;
            const size_t other = (state >> 33) % (n + 1);
            order[n] = order[other];
            order[other] = n % chains;
        }
        for (size_t n = 0; n < chains * STEPS; ++n) end = append(end, steps[order[n]], 1);
    }
    end = append(end, &next_round, 1);
    aim(end, code);
    append(end, &leave_chains, 1);
    const double round = cycles((kernel*)code, 100, NULL);
    release(code, CODE_BYTES);
    return round / (STEPS * BLOCKS);
}

void probe_chains(void) {
    report("four_interleaved_chains", cycles(interleaved_chains, 200, NULL) / 60);
    report("two_shuffled_chains", shuffled(2));
    report("three_shuffled_chains", shuffled(3));
    report("four_shuffled_chains", shuffled(4));
    report("multiply_beside_chains", cycles(multiply_beside_chains, 200, NULL) / 24);
}
