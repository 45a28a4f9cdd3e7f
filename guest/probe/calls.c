/* Calls of each kind, a loop for each, and the return stack. */
#include "probe.h"

__asm__(".pushsection .text\n"
        ".balign 64; leaf: ret\n"
        ".balign 64; thunk: call 2f; 1: pause; lfence; jmp 1b; 2: mov %rax, (%rsp); ret\n"
        /* Each level calls the next, to the depth in ECX, and returns RDX bytes beyond its call. */
        ".balign 64; descend: .rept 128; dec %ecx; jz 1f; call 2f; nop; 1: add %rdx, (%rsp); ret\n"
        ".balign 32; 2:\n.endr\n"
        ".popsection");

KERNEL(direct_call, "", "call leaf");
KERNEL(indirect_call, "lea leaf(%rip), %rax", "call *%rax");
KERNEL(retpoline_call, "lea leaf(%rip), %rax", "call thunk");
KERNEL(rsb_fill, "", TIMES(32, "call 1f; int3; 1:") "; add $256, %rsp; lfence");
KERNEL(recursion, "mov 8(%rsi), %rdx", "mov (%rsi), %rcx; call descend; nop");

/* What it costs to return to other addresses than the calls pushed. */
static double cost_of_skewed_returns(uint64_t depth) {
    uint64_t straight[] = {depth, 0};
    uint64_t skewed[] = {depth, 1};
    return cycles(recursion, 50, skewed) - cycles(recursion, 50, straight);
}

void probe_calls(void) {
    const double indirect = cycles(indirect_call, 1000, NULL);
    report("direct_call", cycles(direct_call, 1000, NULL));
    report("indirect_call", indirect);
    report("retpoline_extra", cycles(retpoline_call, 1000, NULL) - indirect);
    report("rsb_fill", cycles(rsb_fill, 100, NULL));

    /* Only returns that the RSB predicts mind the skew, whatever the CPU does about the rest. */
    const double each = (cost_of_skewed_returns(12) - cost_of_skewed_returns(4)) / 8;
    report("rsb_entries", 12 + (cost_of_skewed_returns(120) - cost_of_skewed_returns(12)) / each);
}
