/*
 * How far back the predictors see. One branch tosses a coin, others follow that tell nothing, and
 * a last one repeats the toss. It is predicted only while the first is still in the history.
 */
#include "predictors.h"

struct coin {
    uint64_t state, multiplier;
    uint64_t shift; /* of the toss for the last branch: any but 0 makes it another toss */
};

/* The sign of RAX is the toss. */
SNIPPET(toss, "mov (%rsi), %rax; imul 8(%rsi), %rax; inc %rax; mov %rax, (%rsi)");
/*
 * The last branch waits for one slow chain, and another follows it. They overlap only if it is
 * predicted, so a misprediction stands out from noise. The chain leaves 0 in ECX.
 */
#define SLOW_CHAIN "movq 8(%rsi), %xmm0;" TIMES(16, "sqrtsd %xmm0, %xmm0") "; movmskpd %xmm0, %ecx;"
SNIPPET(recall_toss, SLOW_CHAIN "add 16(%rsi), %ecx; shl %cl, %rax");
SNIPPET(overlapped, SLOW_CHAIN "lfence");

#define JUMP_BY_TOSS                                                                               \
    "lea 2f(%rip), %rcx; lea 3f(%rip), %rdx; test %rax, %rax; cmovs %rdx, %rcx;"                   \
    "jmp *%rcx;"

SNIPPET(conditional_on_toss, "test %rax, %rax; js 1f; nop; 1:");
SNIPPET(indirect_on_toss, JUMP_BY_TOSS "2: nop; 3:");
/* Leaves no conditional branch in the history, only jumps whose addresses differ in many bits. */
SNIPPET(path_on_toss,
        JUMP_BY_TOSS ".org 8b + 32, 0xcc; 2: jmp 1f; .org 8b + 92, 0xcc; 3: jmp 1f" PADDED_TO(128));

/* TEST has cleared the overflow flag. */
SNIPPET(idle_conditional, "jno 1f" PADDED_TO(16));
SNIPPET(idle_jump, "jmp 1f" PADDED_TO(16));

/* The cycles that the last branch loses by having the first one's toss and not another. */
static double cost_of_repeating(const struct snippet* first, const struct snippet* idle,
                                size_t distance, const struct snippet* last) {
    enum { ROUNDS = 64 };
    struct loop loop = open_loop(PAGE + distance * idle->size);
    extend(&loop, first, 1);
    extend(&loop, idle, distance - 1);
    extend(&loop, &recall_toss, 1);
    extend(&loop, last, 1);
    extend(&loop, &overlapped, 1);
    extend(&loop, &toss, 1);
    kernel* run = close_loop(&loop);

    struct coin same = {1, 6364136223846793005U, 0};
    struct coin other = {1, 6364136223846793005U, 7};
    /* Noise must not lower the result, so what is subtracted is measured on both sides. */
    const double before = cycles(run, ROUNDS, &other);
    const double repeated = cycles(run, ROUNDS, &same);
    const double after = cycles(run, ROUNDS, &other);
    release_loop(&loop);
    return repeated - (before < after ? before : after);
}

static double direction_after(size_t conditionals) {
    return cost_of_repeating(&conditional_on_toss, &idle_conditional, conditionals,
                             &conditional_on_toss);
}

static double target_after(size_t conditionals) {
    return cost_of_repeating(&conditional_on_toss, &idle_conditional, conditionals,
                             &indirect_on_toss);
}

static double direction_after_path(size_t jumps) {
    return cost_of_repeating(&path_on_toss, &idle_jump, jumps, &conditional_on_toss);
}

void probe_history(void) {
    report("direction_history_entries", capacity(direction_after, 4, 256));
    report("indirect_history_entries", capacity(target_after, 4, 256));
    report("path_history_entries", capacity(direction_after_path, 3, 256));
}
