/* The cycles for each line of a sweep through memory that lies in one level of the hierarchy. */
#include <x86intrin.h>

#include "probe.h"
#include "ring.h"

/* A round is four lines. One access to each is enough to move it. */
enum { ROUND_BYTES = 4 * LINE, DRAM_BYTES = 256 * 1024 };
#define SWEEP(name, text) KERNEL(name, "", EACH_OF("0, 64, 128, 192", text) "; add $256, %rsi")

SWEEP(read_sweep, "mov \\r(%rsi), %rax");
SWEEP(write_sweep, "mov %rax, \\r(%rsi)");
SWEEP(stream_sweep, "movntps %xmm0, \\r(%rsi); movntps %xmm0, \\r+16(%rsi); movntps %xmm0, "
                    "\\r+32(%rsi); movntps %xmm0, \\r+48(%rsi)");

static void flush_sweep(uint64_t count, void* data) {
    for (size_t at = 0; at < count * ROUND_BYTES; at += LINE) _mm_clflush((uint8_t*)data + at);
    _mm_mfence();
}

static double each_line(kernel* prepare, kernel* sweep, size_t bytes) {
    uint8_t* const memory = allocate(bytes);
    for (size_t at = 0; at < bytes; at += PAGE) memory[at] = 1;
    const double round = cycles_after(prepare, sweep, bytes / ROUND_BYTES, memory);
    release(memory, bytes);
    return round / 4;
}

void probe_bandwidth(const struct expected* cpu) {
    report("l2_read_line", each_line(read_sweep, read_sweep, 4 * cpu->l1d_bytes));
    report("l2_write_line", each_line(write_sweep, write_sweep, 4 * cpu->l1d_bytes));
    if (cpu->l3_bytes) {
        report("l3_read_line", each_line(read_sweep, read_sweep, bytes_in_l3(cpu)));
        report("l3_write_line", each_line(write_sweep, write_sweep, bytes_in_l3(cpu)));
    }
    report("dram_read_line", each_line(flush_sweep, read_sweep, DRAM_BYTES));
    report("dram_write_line", each_line(flush_sweep, write_sweep, DRAM_BYTES));
    report("non_temporal_line", each_line(flush_sweep, stream_sweep, DRAM_BYTES));
}
