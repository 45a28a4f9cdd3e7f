/* Latency and throughput of single instructions, and the cost of a system call. */
#include "probe.h"

#define ONES "mov $1, %eax; cvtsi2sd %eax, %xmm0; movaps %xmm0, %xmm1"
#define EACH_OF(registers, text) ".irp r, " registers "; " text "; .endr"
#define EIGHT "rax, rcx, rdx, r8, r9, r10, r11, rsi"
#define TWELVE "2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13"

KERNEL(multiply_latency, "", TIMES(24, "imul %rcx, %rax"));
KERNEL(shift_latency, "", TIMES(24, "rol $3, %rax"));
KERNEL(popcnt_latency, "", TIMES(24, "popcnt %rax, %rax"));
KERNEL(divide_latency, "mov $1000, %eax; mov $1, %ecx", TIMES(24, "xor %edx, %edx; div %ecx"));
KERNEL(float_multiply_latency, ONES, TIMES(24, "mulsd %xmm1, %xmm0"));
KERNEL(float_divide_latency, ONES, TIMES(24, "divsd %xmm1, %xmm0"));
KERNEL(vector_add_latency, "", TIMES(24, "paddd %xmm1, %xmm0"));
KERNEL(forwarding_latency, "", TIMES(24, "mov %rax, (%rsi); mov (%rsi), %rax; not %rax"));
KERNEL(atomic_latency, "", TIMES(24, "lock add %eax, (%rsi)"));
KERNEL(lfence_latency, "", TIMES(24, "lfence"));

KERNEL(nop_throughput, "", TIMES(240, "nopl (%rax)"));
KERNEL(add_throughput, "", TIMES(30, EACH_OF(EIGHT, "add %rdi, %\\r")));
KERNEL(multiply_throughput, "", TIMES(30, EACH_OF(EIGHT, "imul $3, %rdi, %\\r")));
KERNEL(float_multiply_throughput, ONES "; " EACH_OF(TWELVE, "movaps %xmm1, %xmm\\r"),
       TIMES(20, EACH_OF(TWELVE, "mulsd %xmm1, %xmm\\r")));
KERNEL(load_throughput, "", TIMES(60, EACH_OF("0, 8, 16, 24", "mov \\r(%rsi), %rax")));
KERNEL(store_throughput, "", TIMES(60, EACH_OF("0, 8, 16, 24", "mov %rax, \\r(%rsi)")));

KERNEL(system_call, "", "mov $110, %eax; syscall"); /* getppid */

void probe_instructions(void) {
    static uint64_t line[8] __attribute__((aligned(64)));
#define MEASURE(name, each_round) report(#name, cycles(name, 100, line) / (each_round))
    MEASURE(multiply_latency, 24);
    MEASURE(shift_latency, 24);
    MEASURE(popcnt_latency, 24);
    MEASURE(divide_latency, 24);
    MEASURE(float_multiply_latency, 24);
    MEASURE(float_divide_latency, 24);
    MEASURE(vector_add_latency, 24);
    MEASURE(forwarding_latency, 24);
    MEASURE(atomic_latency, 24);
    MEASURE(lfence_latency, 24);
    MEASURE(nop_throughput, 240);
    MEASURE(add_throughput, 240);
    MEASURE(multiply_throughput, 240);
    MEASURE(float_multiply_throughput, 240);
    MEASURE(load_throughput, 240);
    MEASURE(store_throughput, 240);
    MEASURE(system_call, 1);
}
