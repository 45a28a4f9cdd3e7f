/* Latency and throughput of single instructions, and the cost of a system call. */
#include "probe.h"

#define ONES "mov $1, %eax; cvtsi2sd %eax, %xmm0; movaps %xmm0, %xmm1"
#define EIGHT "rax, rcx, rdx, r8, r9, r10, r11, rsi"
#define SIX "rax, rdx, r8, r9, r10, r11"
/* The last round empties the x87 stack. */
#define X87(text) text "; cmp $1, %rdi; jne 1f; fstp %st; fstp %st; 1:"
#define STRING(bytes, text)                                                                        \
    "mov %rdi, %r8; mov %rsi, %r9; lea 6144(%rsi), %rdi; mov $" #bytes ", %ecx; " text             \
    "; mov %r8, %rdi; mov %r9, %rsi"
#define TWELVE "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13"

KERNEL(multiply_latency, "", TIMES(24, "imul %rcx, %rax"));
KERNEL(shift_latency, "", TIMES(24, "rol $3, %rax"));
KERNEL(popcnt_latency, "", TIMES(24, "popcnt %rax, %rax"));
KERNEL(divide_latency, "mov $1000, %eax; mov $1, %ecx", TIMES(24, "xor %edx, %edx; div %ecx"));
KERNEL(float_multiply_latency, ONES, TIMES(24, "mulsd %xmm1, %xmm0"));
KERNEL(float_divide_latency, ONES, TIMES(24, "divsd %xmm1, %xmm0"));
KERNEL(vector_add_latency, "", TIMES(24, "paddd %xmm1, %xmm0"));
KERNEL(forwarding_latency, "", TIMES(8, "mov %rax, (%rsi); mov (%rsi), %rax; not %rax"));
KERNEL(atomic_latency, "", TIMES(24, "lock add %eax, (%rsi)"));
KERNEL(lfence_latency, "", TIMES(24, "lfence"));

KERNEL(nop_throughput, "", TIMES(240, "nopl (%rax)"));
KERNEL(add_throughput, "", TIMES(30, EACH_OF(EIGHT, "add %rdi, %\\r")));
KERNEL(multiply_throughput, "", TIMES(30, EACH_OF(EIGHT, "imul $3, %rdi, %\\r")));
KERNEL(float_multiply_throughput, ONES "; " EACH_OF(TWELVE, "movaps %xmm1, %xmm\\r"),
       TIMES(20, EACH_OF(TWELVE, "mulsd %xmm1, %xmm\\r")));
KERNEL(load_throughput, "", TIMES(60, EACH_OF("0, 8, 16, 24", "mov \\r(%rsi), %rax")));
KERNEL(store_throughput, "", TIMES(60, EACH_OF("0, 8, 16, 24", "mov %rax, \\r(%rsi)")));

KERNEL(bsf_latency, "", TIMES(24, "or $1, %rax; bsf %rax, %rax"));
KERNEL(bsr_throughput, "", TIMES(12, "bsr %rsi, %rax; bsr %rsi, %rcx"));
KERNEL(crc32_latency, "", TIMES(24, "crc32 %rcx, %rax"));
KERNEL(pdep_latency, "mov $0xff, %ecx", TIMES(24, "pdep %rcx, %rax, %rax"));
KERNEL(shift_cl_latency, "mov $3, %ecx", TIMES(24, "shl %cl, %rax"));
KERNEL(shift_cl_throughput, "mov $3, %ecx", TIMES(40, EACH_OF(SIX, "shl %cl, %\\r")));
KERNEL(cmov_latency, "", TIMES(24, "cmp %rcx, %rax; cmovb %rdx, %rax"));
KERNEL(cmov_throughput, "", TIMES(40, EACH_OF(SIX, "cmovb %rcx, %\\r")));
KERNEL(setcc_latency, "", TIMES(24, "cmp %cl, %al; setb %al"));
KERNEL(adc_latency, "", TIMES(12, "adc %rcx, %rax; adc %rcx, %rdx"));
KERNEL(complex_lea_latency, "", TIMES(24, "lea 8(%rax,%rcx,4), %rax"));
KERNEL(multiply_high_latency, "", TIMES(24, "mul %rcx; mov %rdx, %rax"));
KERNEL(divide64_small_latency, "mov $100, %eax; mov $1, %ecx",
       TIMES(24, "xor %edx, %edx; div %rcx"));
KERNEL(divide64_full_latency, "mov $-1, %rax; mov $1, %ecx", TIMES(24, "xor %edx, %edx; div %rcx"));
KERNEL(vector_crossing_latency, "", TIMES(24, "movq %rax, %xmm0; movq %xmm0, %rax"));
KERNEL(conversion_latency, ONES, TIMES(24, "cvtsi2sd %rax, %xmm0; cvttsd2si %xmm0, %rax"));
KERNEL(x87_add_latency, "fld1; fld1", X87(TIMES(24, "fadd %st(1), %st")));
KERNEL(x87_multiply_latency, "fld1; fld1", X87(TIMES(24, "fmul %st(1), %st")));

/* What the renamer does without an execution unit. */
KERNEL(move_latency, "", TIMES(24, "mov %rax, %rcx; not %rcx; mov %rcx, %rax; not %rax"));
KERNEL(zero_idiom_throughput, "", TIMES(240, "xor %eax, %eax"));
KERNEL(fused_branch_throughput, "",
       TIMES(24, "cmp %rsi, %rdi; je 1f; 1: mov %rsi, %rax; mov %rsi, %rcx; mov %rsi, %rdx; mov "
                 "%rsi, %r8; mov %rsi, %r9"));

KERNEL(load_op_throughput, "",
       TIMES(80, "add (%rsi), %rax; add 8(%rsi), %rcx; add 16(%rsi), %rdx"));
KERNEL(read_modify_write_throughput, "",
       TIMES(2, EACH_OF("0, 64, 128, 192, 256, 320, 384, 448", "add %rdi, \\r(%rsi)")));
KERNEL(push_pop_throughput, "",
       TIMES(4, EACH_OF(SIX, "push %\\r") "; " EACH_OF("r11, r10, r9, r8, rdx, rax", "pop %\\r")));

KERNEL(pushf_popf_latency, "", TIMES(24, "pushf; popf"));
KERNEL(rdtsc_latency, "", TIMES(4, "rdtsc"));
KERNEL(rdtscp_latency, "", TIMES(4, "rdtscp"));
KERNEL(mfence_latency, "", TIMES(4, "mfence"));

KERNEL(short_rep_movsb, "", STRING(32, "rep movsb"));
KERNEL(long_rep_movsb, "", STRING(4096, "rep movsb"));
KERNEL(short_rep_stosb, "", STRING(32, "rep stosb"));
KERNEL(long_rep_stosb, "", STRING(4096, "rep stosb"));

KERNEL(system_call, "", "mov $110, %eax; syscall"); /* getppid */

void probe_instructions(void) {
    static uint64_t memory[2048] __attribute__((aligned(4096)));
#define MEASURE(name, each_round) report(#name, cycles(name, 200, memory) / (each_round))
    MEASURE(multiply_latency, 24);
    MEASURE(shift_latency, 24);
    MEASURE(popcnt_latency, 24);
    MEASURE(divide_latency, 24);
    MEASURE(float_multiply_latency, 24);
    MEASURE(float_divide_latency, 24);
    MEASURE(vector_add_latency, 24);
    MEASURE(forwarding_latency, 8);
    MEASURE(atomic_latency, 24);
    MEASURE(lfence_latency, 24);
    MEASURE(nop_throughput, 240);
    MEASURE(add_throughput, 240);
    MEASURE(multiply_throughput, 240);
    MEASURE(float_multiply_throughput, 240);
    MEASURE(load_throughput, 240);
    MEASURE(store_throughput, 240);
    MEASURE(bsf_latency, 24);
    MEASURE(bsr_throughput, 24);
    MEASURE(crc32_latency, 24);
    MEASURE(pdep_latency, 24);
    MEASURE(shift_cl_latency, 24);
    MEASURE(shift_cl_throughput, 240);
    MEASURE(cmov_latency, 24);
    MEASURE(cmov_throughput, 240);
    MEASURE(setcc_latency, 24);
    MEASURE(adc_latency, 24);
    MEASURE(complex_lea_latency, 24);
    MEASURE(multiply_high_latency, 24);
    MEASURE(divide64_small_latency, 24);
    MEASURE(divide64_full_latency, 24);
    MEASURE(vector_crossing_latency, 24);
    MEASURE(conversion_latency, 24);
    MEASURE(x87_add_latency, 24);
    MEASURE(x87_multiply_latency, 24);
    MEASURE(move_latency, 48);
    MEASURE(zero_idiom_throughput, 240);
    MEASURE(fused_branch_throughput, 24);
    MEASURE(load_op_throughput, 240);
    MEASURE(read_modify_write_throughput, 16);
    MEASURE(push_pop_throughput, 24);
    MEASURE(pushf_popf_latency, 24);
    MEASURE(rdtsc_latency, 4);
    MEASURE(rdtscp_latency, 4);
    MEASURE(mfence_latency, 4);
    MEASURE(short_rep_movsb, 1);
    MEASURE(long_rep_movsb, 1);
    MEASURE(short_rep_stosb, 1);
    MEASURE(long_rep_stosb, 1);
    MEASURE(system_call, 1);
    probe_chains();
}
