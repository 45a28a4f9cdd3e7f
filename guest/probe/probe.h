/* Microbenchmarks that run unchanged on a real CPU and in the guest. Times are in core cycles. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Does `count` rounds of something. */
typedef void kernel(uint64_t count, void* data);

/* What the host expects of the CPU. It only chooses the sizes of the experiments. */
struct expected {
    size_t l1i_bytes, l1d_bytes, l2_bytes, l3_bytes, itlb_entries, dtlb_entries, stlb_entries;
};

/* The cycles of one round, in the quickest of several tries. `prepare` runs untimed before each. */
double cycles_after(kernel* prepare, kernel* run, uint64_t count, void* data);
double cycles(kernel* run, uint64_t count, void* data);
void report(const char* name, double value);

/* Fresh pages that can be read, written and executed. */
uint8_t* allocate(size_t bytes);
void release(void* memory, size_t bytes);

void probe_instructions(void);
void probe_memory(const struct expected* cpu);
void probe_calls(void);
void probe_branches(const struct expected* cpu);

/*
 * Defines a kernel from the text of one round. RDI counts, RSI is `data`, and the other registers
 * that a call may clobber are free.
 */
#define KERNEL(name, before, round)                                                                \
    kernel name;                                                                                   \
    __asm__(".pushsection .text; .balign 64; .type " #name ", @function; " #name ": " before       \
            "; .balign 64; 0: " round "; dec %rdi; jnz 0b; ret; .popsection")
#define TIMES(count, text) ".rept " #count "; " text "; .endr"
