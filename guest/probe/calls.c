/* Calls of each kind, a loop for each, and the return stack. */
#include "fetch.h"

enum { LEVELS = 128, LEVEL_BYTES = 32 };

extern const uint8_t deepest_level[];

__asm__(".pushsection .text\n"
        ".balign 64; leaf: ret\n"
        ".balign 64; thunk: call 2f; 1: pause; lfence; jmp 1b; 2: mov %rax, (%rsp); ret\n"
        /* Calls the level in RAX, and returns RDX bytes beyond its own call. */
        ".balign 64; descend: call *%rax; lfence; add %rdx, (%rsp); ret\n"
        /* Each level calls the next. */
        ".balign 64; .rept 128; call 1f; ret; .balign 32; 1:\n.endr\n"
        "deepest_level: ret\n"
        ".popsection");

KERNEL(direct_call, "", "call leaf");
KERNEL(indirect_call, "lea leaf(%rip), %rax", "call *%rax");
KERNEL(retpoline_call, "lea leaf(%rip), %rax", "call thunk");
KERNEL(rsb_fill, "", TIMES(32, "call 1f; int3; 1:") "; add $256, %rsp; lfence");
KERNEL(recursion, "mov (%rsi), %rax; mov 8(%rsi), %rdx", "call descend; nop");

/* What it costs if the outermost of `depth` returns goes elsewhere than its call pushed. */
static double cost_of_skewed_return(size_t depth) {
    const uintptr_t level = (uintptr_t)deepest_level - (depth - 2) * LEVEL_BYTES;
    uint64_t straight[] = {level, 0};
    uint64_t skewed[] = {level, 1};
    return cycles(recursion, 50, skewed) - cycles(recursion, 50, straight);
}

/* Only a return that the RSB predicts minds the skew, whatever the CPU does about the rest. */
static size_t rsb_entries(void) {
    enum { SHALLOW = 4, BEYOND = 4 };
    const double threshold = cost_of_skewed_return(SHALLOW) / 2;
    size_t fits = SHALLOW;
    for (size_t depth = fits + 1; depth <= fits + BEYOND && depth < LEVELS; ++depth) {
        double cost = cost_of_skewed_return(depth);
        if (cost > threshold) cost = cost_of_skewed_return(depth); /* it may have been noise */
        if (cost > threshold) fits = depth;
    }
    return fits;
}

/* Calls a return of its own, and then jumps over it. */
SNIPPET(call_site, "call 2f; jmp 1f; .org 8b + 16, 0xcc; 2: ret" PADDED_TO(32));

void probe_calls(void) {
    const double indirect = cycles(indirect_call, 1000, NULL);
    report("direct_call", cycles(direct_call, 1000, NULL));
    report("indirect_call", indirect);
    report("retpoline_extra", cycles(retpoline_call, 1000, NULL) - indirect);
    report("rsb_fill", cycles(rsb_fill, 100, NULL));
    report("rsb_entries", (double)rsb_entries());

    /* Each is a call, a return and a jump. */
    report("call_site", cycles_each(&call_site, 16));
    report("slow_btb_call_site", cycles_each(&call_site, 896));
    report("btb_miss_call_site", cycles_each(&call_site, 8192));
}
