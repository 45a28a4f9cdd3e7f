/* The direction predictor: repeating patterns, loop exits and biased branches. */
#include "predictors.h"

void fill_at_random(uint8_t* bytes, size_t count, unsigned limit) {
    static uint64_t state = 1;
    for (size_t n = 0; n < count; ++n) {
        state = state * 6364136223846793005U + 1;
        bytes[n] = (uint8_t)((state >> 40) % limit);
    }
}

double cycles_once_learnt(kernel* run, uint64_t count, void* data) {
    enum { LESSONS = 6 };
    for (int n = 0; n < LESSONS; ++n) run(count, data);
    return cycles(run, count, data);
}

/* Each takes the next byte of `data` as its outcome. */
SNIPPET(lone_branch, "inc %rsi; cmpb $0, -1(%rsi); jne 1f; nop; 1: {disp8} nopw 0(%rax, %rax)");
SNIPPET(spaced_branch, "inc %rsi; cmpb $0, -1(%rsi); jne 1f; nop; 1:" TIMES(
                           4, "cmp %eax, %eax; je 1f; .skip 12, 0xcc; 1:"));

/* The cycles for each of `sites` branches, which repeat `period` random outcomes each. */
static double pattern(const struct snippet* site, size_t sites, size_t period) {
    uint8_t* outcomes = allocate(sites * period);
    fill_at_random(outcomes, sites * period, 2);
    struct loop loop = open_loop(sites * site->size);
    extend(&loop, site, sites);
    const double round = cycles_once_learnt(close_loop(&loop), period, outcomes);
    release_loop(&loop);
    release(outcomes, sites * period);
    return round / (double)sites;
}

KERNEL(one_branch, "", "inc %rsi; cmpb $0, -1(%rsi); jne 1f; nop; 1:");

static void show_new_pattern_once(uint64_t period, void* outcomes) {
    fill_at_random(outcomes, period, 2);
    one_branch(period, outcomes);
}

static void probe_patterns(void) {
    static uint8_t outcomes[4096];
    report("pattern_second_pass",
           cycles_after(show_new_pattern_once, one_branch, sizeof outcomes, outcomes));

    /* A name gives the number of branches, and then the period. */
    report("pattern_1_by_4096", pattern(&lone_branch, 1, 4096));
    report("pattern_1_by_49152", pattern(&lone_branch, 1, 49152));
    report("pattern_64_by_128", pattern(&lone_branch, 64, 128));
    report("pattern_64_by_512", pattern(&lone_branch, 64, 512));
    report("pattern_64_by_1280", pattern(&lone_branch, 64, 1280));
    report("pattern_512_by_32", pattern(&lone_branch, 512, 32));
    report("pattern_2048_by_8", pattern(&lone_branch, 2048, 8));
    /* Four branches that tell nothing follow each outcome, so this needs a longer history. */
    report("spaced_pattern_1024", pattern(&spaced_branch, 1, 1024));
}

/* The inner loop has twelve operations, and as many trips as `data` says. */
KERNEL(nested_loop, "",
       "mov (%rsi), %rcx; .balign 32; 1:" TIMES(11, "xchg %ax, %ax") "; dec %ecx; jnz 1b");

static double whole_loop(uint64_t trips) {
    return cycles_once_learnt(nested_loop, 4000 / trips, &trips);
}

/* The branch is taken when a random number, made a round ahead, is below the limit in `data`. */
KERNEL(biased_branch, "mov (%rsi), %r8; mov 8(%rsi), %rax; mov $6364136223846793005, %rcx",
       "mov %rax, %rdx; imul %rcx, %rax; inc %rax; mov %rax, 8(%rsi);"
       "cmp %r8, %rdx; jb 1f; nop; 1:");

static double taken_in_16(uint64_t times) {
    uint64_t data[] = {times << 60, 1};
    return cycles(biased_branch, 16000, data);
}

void probe_predictors(const struct expected* cpu) {
    (void)cpu;
    probe_patterns();
    report("loop_of_8_trips", whole_loop(8));
    report("loop_of_40_trips", whole_loop(40));
    report("loop_of_90_trips", whole_loop(90));
    report("loop_of_160_trips", whole_loop(160));
    report("taken_1_in_16", taken_in_16(1));
    report("taken_4_in_16", taken_in_16(4));
    report("taken_8_in_16", taken_in_16(8));
    probe_history();
    probe_indirect_patterns();
}
