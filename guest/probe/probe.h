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

/* A working set that overflows the L2, and leaves most of the L3 to others. */
static inline size_t bytes_in_l3(const struct expected* cpu) {
    const size_t most = cpu->l3_bytes / 2;
    return 4 * cpu->l2_bytes < most ? 4 * cpu->l2_bytes : most;
}

/* The cycles of one round, in the quickest of several tries. `prepare` runs untimed before each. */
double cycles_after(kernel* prepare, kernel* run, uint64_t count, void* data);
double cycles(kernel* run, uint64_t count, void* data);
void report(const char* name, double value);

/* Fresh pages that can be read, written and executed. */
uint8_t* allocate(size_t bytes);
void release(void* memory, size_t bytes);

void probe_instructions(void);
void probe_chains(void);
void probe_stores(void);
void probe_window(void);
void probe_speculation(void);
void probe_bandwidth(const struct expected* cpu);
void probe_memory(const struct expected* cpu);
void probe_calls(void);
void probe_branches(const struct expected* cpu);
void probe_predictors(const struct expected* cpu);

/*
 * Defines a kernel from the text of one round. RDI counts, RSI is `data`, and the other registers
 * that a call may clobber are free.
 */
#define KERNEL(name, before, round)                                                                \
    kernel name;                                                                                   \
    __asm__(".pushsection .text; .balign 64; .type " #name ", @function; " #name ": " before       \
            "; .balign 64; 0: " round "; dec %rdi; jnz 0b; ret; .popsection")
#define TIMES(count, text) ".rept " #count "; " text "; .endr"
#define EACH_OF(values, text) ".irp r, " values "; " text "; .endr"
