/* How a load gets its data from an older store, and what awkward addresses cost. */
#include <string.h>

#include "probe.h"

/* A step ends in a multiplication, so that one whose load costs nothing still has a length. */
#define FORWARD(name, steps, text)                                                                 \
    KERNEL(name, "xor %eax, %eax; xor %ecx, %ecx; mov %rsi, %rdx",                                 \
           TIMES(steps, text "; imul %rax, %rax"))

FORWARD(forward_8_bytes, 8, "mov %rax, (%rsi); mov (%rsi), %rax");
FORWARD(forward_4_bytes, 8, "mov %eax, (%rsi); mov (%rsi), %eax");
FORWARD(forward_2_bytes, 8, "mov %ax, (%rsi); movzwl (%rsi), %eax");
FORWARD(forward_1_byte, 8, "mov %al, (%rsi); movzbl (%rsi), %eax");
FORWARD(forward_low_half, 8, "mov %rax, (%rsi); mov (%rsi), %eax");
FORWARD(forward_high_half, 8, "mov %rax, (%rsi); mov 4(%rsi), %eax");
FORWARD(forward_other_registers, 8, "mov %rax, (%rsi,%rcx,8); mov (%rdx), %rax");
FORWARD(forward_to_load_op, 8, "mov %rax, (%rsi); xor %eax, %eax; add (%rsi), %rax");
FORWARD(forward_many_sites, 64, "mov %rax, (%rsi); mov (%rsi), %rax");
FORWARD(forward_many_stack_sites, 64, "push %rax; pop %rax");
FORWARD(blocked_by_low_half, 8, "mov %eax, (%rsi); mov (%rsi), %rax");
FORWARD(blocked_by_high_half, 8, "mov %eax, 4(%rsi); mov (%rsi), %rax");
FORWARD(blocked_by_both_halves, 8, "mov %eax, (%rsi); mov %eax, 4(%rsi); mov (%rsi), %rax");
KERNEL(forward_vector, "", TIMES(8, "movaps %xmm0, (%rsi); movaps (%rsi), %xmm0"));
KERNEL(blocked_vector, "", TIMES(8, "movq %xmm0, (%rsi); movaps (%rsi), %xmm0"));
KERNEL(forward_from_address, "xor %eax, %eax",
       TIMES(5, "imul %rax, %rax") "; movb $0, (%rsi,%rax); movzbl (%rsi), %eax");
KERNEL(counter_in_memory, "", TIMES(8, "addq $1, (%rsi)"));

/* Memory holds zeros, so each of these loads gives the next its offset. */
#define CHASE(name, text) KERNEL(name, "xor %eax, %eax", TIMES(8, text))
CHASE(indexed_load_latency, "mov (%rsi,%rax,8), %rax");
CHASE(vector_load_latency, "movq (%rsi,%rax), %xmm0; movq %xmm0, %rax");
KERNEL(split_load_latency, "lea 60(%rsi), %rax; mov %rax, (%rax)", TIMES(8, "mov (%rax), %rax"));

KERNEL(split_load_throughput, "", TIMES(64, "mov 60(%rsi), %rax"));
KERNEL(vector_load_throughput, "", TIMES(64, "movaps (%rsi), %xmm0"));
KERNEL(vector_store_throughput, "", TIMES(64, "movaps %xmm0, (%rsi)"));
KERNEL(scattered_store_throughput, "",
       TIMES(16, EACH_OF("0, 64, 128, 192", "mov %rax, \\r(%rsi)")));
KERNEL(split_store_throughput, "", TIMES(8, "mov %rax, 60(%rsi)"));
KERNEL(odd_split_store_throughput, "", TIMES(8, "mov %rax, 61(%rsi)"));
KERNEL(page_split_store_throughput, "", TIMES(8, "mov %rax, 4092(%rsi)"));

/*
 * A store's address comes late, and the load after it has work waiting. Once in 64 rounds the
 * store is RDX bytes from the load, which is seldom enough for the load to be trusted again.
 */
#define LATE_ADDRESS                                                                               \
    "mov $64, %ecx; test $63, %edi; cmovz %rdx, %rcx; " TIMES(8, "imul $1, %rcx, %rcx")
#define WAITING_WORK TIMES(12, "imul %rax, %rax")
KERNEL(late_store, "mov 128(%rsi), %rdx",
       LATE_ADDRESS "; movb $0, (%rsi,%rcx); movzbl (%rsi), %eax; " WAITING_WORK "; lfence");

enum { BYTES = 8192 };

static double late_store_round(uint64_t* memory, uint64_t distance) {
    memory[16] = distance;
    return cycles(late_store, 256, memory);
}

void probe_stores(void) {
    uint64_t* const memory = (uint64_t*)allocate(BYTES);
#define MEASURE(name, each_round)                                                                  \
    report(#name, cycles(name, 400, memset(memory, 0, BYTES)) / (each_round))
    MEASURE(forward_8_bytes, 8);
    MEASURE(forward_4_bytes, 8);
    MEASURE(forward_2_bytes, 8);
    MEASURE(forward_1_byte, 8);
    MEASURE(forward_low_half, 8);
    MEASURE(forward_high_half, 8);
    MEASURE(forward_other_registers, 8);
    MEASURE(forward_to_load_op, 8);
    MEASURE(forward_many_sites, 64);
    MEASURE(forward_many_stack_sites, 64);
    MEASURE(blocked_by_low_half, 8);
    MEASURE(blocked_by_high_half, 8);
    MEASURE(blocked_by_both_halves, 8);
    MEASURE(forward_vector, 8);
    MEASURE(blocked_vector, 8);
    MEASURE(counter_in_memory, 8);
    MEASURE(indexed_load_latency, 8);
    MEASURE(vector_load_latency, 8);
    MEASURE(forward_from_address, 1);
    MEASURE(split_load_latency, 8);
    MEASURE(split_load_throughput, 64);
    MEASURE(vector_load_throughput, 64);
    MEASURE(vector_store_throughput, 64);
    MEASURE(scattered_store_throughput, 64);
    MEASURE(split_store_throughput, 8);
    MEASURE(odd_split_store_throughput, 8);
    MEASURE(page_split_store_throughput, 8);
    report("load_passes_store", late_store_round(memory, 64));
    /* The squash, and the rounds after it in which the load waits. */
    report("wrong_pass_cost", 64 * (late_store_round(memory, 0) - late_store_round(memory, 64)));
    release(memory, BYTES);
}
