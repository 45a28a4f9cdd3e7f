/* The indirect predictor, on small interpreters that repeat a random program. */
#include "predictors.h"

/* RDX is the first of 32 handlers, 64 bytes apart, and RSI the next byte of the program. */
#define DISPATCH "movzbl (%rsi), %eax; inc %rsi; shl $6, %eax; add %rdx, %rax; jmp *%rax;"
#define FIND_HANDLERS "lea 2f(%rip), %rdx"
/* The handlers differ in length, so that their branches differ in their low address bits. */
#define HANDLERS(text)                                                                             \
    ".balign 64; 2: .irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,"  \
    "26,27,28,29,30,31; .nops 1 + \\n * 5 % 16, 8;" text "; .balign 64, 0xcc; .endr; 3:"

/* One indirect jump, whose handlers only jump back. */
KERNEL(switched, FIND_HANDLERS, DISPATCH HANDLERS("jmp 3f"));
/* An indirect jump in each handler. */
KERNEL(threaded, FIND_HANDLERS, DISPATCH HANDLERS("dec %rdi; jz 4f;" DISPATCH) "4: inc %edi");
/* A conditional branch on each byte's low bit, which gives every step a history of its own. */
KERNEL(branching, FIND_HANDLERS, "testb $1, (%rsi); jz 1f; nop; 1:" DISPATCH HANDLERS("jmp 3f"));

/* The cycles for each step of a program of `period` steps, that uses `targets` handlers. */
static double interpret(kernel* interpreter, unsigned targets, size_t period) {
    static uint8_t program[4096];
    fill_at_random(program, period, targets);
    for (size_t n = period; n < sizeof program; ++n) program[n] = program[n - period];
    return cycles_once_learnt(interpreter, sizeof program, program);
}

/* Uses the handlers in turn. */
static double rotate(unsigned targets) {
    static uint8_t program[2048];
    for (size_t n = 0; n < sizeof program; ++n) program[n] = (uint8_t)(n % targets);
    return cycles_once_learnt(switched, sizeof program, program);
}

void probe_indirect_patterns(void) {
    report("switch_2_targets", rotate(2));
    report("switch_16_targets", rotate(16));
    report("switch_of_4096_steps", interpret(switched, 32, 4096));
    report("threaded_of_4096_steps", interpret(threaded, 32, 4096));
    report("branching_of_128_steps", interpret(branching, 32, 128));
    report("branching_of_4096_steps", interpret(branching, 32, 4096));
}
