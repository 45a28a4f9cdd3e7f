/* What a branch costs: when it is mispredicted, in each level of the BTB, and beyond them. */
#include "fetch.h"

/*
 * Runs a site for each of the top 32 bits of a random number, under the mask in `data`, and has
 * `groups` copies of all that. A site shifts its bit out of RDX. The number is made a group ahead,
 * so that no branch waits for it, and the sequence goes on between tries.
 */
#define COIN_TOSSES(name, groups, site)                                                            \
    KERNEL(name, "mov 8(%rsi), %rax; mov $6364136223846793005, %rcx",                              \
           TIMES(groups, "mov (%rsi), %rdx; and %rax, %rdx; imul %rcx, %rax; inc %rax;"            \
                         "mov %rax, 8(%rsi);" TIMES(32, site)))

#define CONDITIONAL_SITE "add %rdx, %rdx; jc 1f; nop; 1:"
#define INDIRECT_SITE                                                                              \
    "lea 1f(%rip), %r8; lea 2f(%rip), %r9; add %rdx, %rdx; cmovc %r9, %r8; jmp *%r8; 1: nop; 2:"
#define RETURN_SITE "call 1f; nop; jmp 2f; 1: add %rdx, %rdx; adcq $0, (%rsp); ret; 2:"
/* With this after each, 512 sites overflow an op cache and still fit in a BTB. */
#define FILLER ";" TIMES(24, "nop")

COIN_TOSSES(tossed_conditionals, 1, CONDITIONAL_SITE);
COIN_TOSSES(tossed_indirects, 1, INDIRECT_SITE);
COIN_TOSSES(tossed_returns, 1, RETURN_SITE);
COIN_TOSSES(decoded_conditionals, 16, CONDITIONAL_SITE FILLER);
COIN_TOSSES(decoded_indirects, 16, INDIRECT_SITE FILLER);
COIN_TOSSES(decoded_returns, 16, RETURN_SITE FILLER);

/* The cycles for two tosses. If the mask lets them be random, one of them is mispredicted. */
static double two_tosses(kernel* tosses, uint64_t groups, uint64_t mask) {
    uint64_t data[] = {mask, 1};
    return cycles(tosses, 512 / groups, data) / (16 * (double)groups);
}

static void probe_mispredictions(void) {
    report("mispredict_penalty",
           two_tosses(tossed_conditionals, 1, UINT64_MAX) - two_tosses(tossed_conditionals, 1, 0));
    /* The rest are the whole time from one misprediction to the next. */
    report("mispredict_indirect", two_tosses(tossed_indirects, 1, UINT64_MAX));
    report("mispredict_return", two_tosses(tossed_returns, 1, UINT64_MAX));
    report("mispredict_decoded", two_tosses(decoded_conditionals, 16, UINT64_MAX));
    report("mispredict_indirect_decoded", two_tosses(decoded_indirects, 16, UINT64_MAX));
    report("mispredict_return_decoded", two_tosses(decoded_returns, 16, UINT64_MAX));
}

SNIPPET(taken_conditional, "cmp %eax, %eax; je 1f" PADDED_TO(32));
SNIPPET(untaken_conditional, "cmp %eax, %eax; {disp32} jne 1f; 1:");
SNIPPET(fixed_indirect, "lea 1f(%rip), %rax; jmp *%rax" PADDED_TO(32));

static double cycles_per_close_jump(size_t count) { return jump_chain(count, 8); }
static double cycles_per_spaced_jump(size_t count) { return jump_chain(count, 32); }

static void probe_btb(void) {
    /* Counts of branches: for a BTB's first level, for its last, and too many for either. */
    enum { FEW = 32, MANY = 2048, TOO_MANY = 14336, STRIDE = 32 };
    report("taken_branch", jump_chain(FEW, STRIDE));
    report("taken_conditional", cycles_each(&taken_conditional, FEW));
    report("untaken_conditional", cycles_each(&untaken_conditional, 256));
    report("indirect_jump", cycles_each(&fixed_indirect, FEW));

    report("slow_btb_jump", jump_chain(MANY, STRIDE));
    report("slow_btb_conditional", cycles_each(&taken_conditional, MANY));
    report("slow_btb_indirect", cycles_each(&fixed_indirect, MANY));

    report("btb_miss_jump", jump_chain(TOO_MANY, STRIDE));
    report("btb_miss_conditional", cycles_each(&taken_conditional, TOO_MANY));
    report("btb_miss_untaken", cycles_each(&untaken_conditional, TOO_MANY));
    report("btb_miss_indirect", cycles_each(&fixed_indirect, TOO_MANY));

    report("btb_entries", capacity(cycles_per_close_jump, MANY, 32768));
    report("btb_first_level_entries", capacity(cycles_per_spaced_jump, 8, MANY));
}

void probe_branches(const struct expected* cpu) {
    probe_mispredictions();
    probe_btb();
    probe_fetch(cpu);
}
