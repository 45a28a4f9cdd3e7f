/* Where instructions come from: the op cache, the decoders, the outer caches and the ITLB. */
#include "fetch.h"

#define NOP2 "xchg %ax, %ax"
#define NOP4 "{disp8} nopl 0(%rax)"
#define NOP8 "{disp32} nopl 0(%rax, %rax)"

SNIPPET(line_of_short_nops, TIMES(16, NOP4));
SNIPPET(nop_of_8, NOP8);
SNIPPET(nop_of_10, "{disp32} cs nopw 0(%rax, %rax)");
SNIPPET(line_of_nops, TIMES(8, NOP8));
SNIPPET(move_of_3, "mov %rcx, %rax");
SNIPPET(wide_constants, TIMES(6, "movabs $0x123456789abcdef, %rax"));
SNIPPET(block_of_6, TIMES(5, NOP2) "; jmp 1f" PADDED_TO(16));
SNIPPET(block_of_9, TIMES(8, NOP2) "; jmp 1f" PADDED_TO(32));
SNIPPET(block_of_14, TIMES(13, NOP2) "; jmp 1f" PADDED_TO(32));
/* Two blocks, of which the second runs from one line into the next. */
SNIPPET(blocks_across_lines, "jmp 1f" PADDED_TO(60) TIMES(4, NOP2) "; jmp 1f" PADDED_TO(128));

/* A name counts the operations in a round, with the fused decrement and branch as one. */
KERNEL(loop_of_4, "", TIMES(3, NOP2));
KERNEL(loop_of_8, "", TIMES(7, NOP2));
KERNEL(loop_of_9, "", TIMES(8, NOP2));
KERNEL(loop_of_13, "", TIMES(12, NOP2));
KERNEL(loop_of_17, "", TIMES(16, NOP2));
KERNEL(loop_of_40, "", TIMES(39, NOP2));

/* Long instructions, because the decoders are slowest on those. */
static double cycles_per_line(size_t lines) { return cycles_each(&line_of_nops, lines); }

static void probe_op_cache(void) {
    report("op_cache_nop", cycles_each(&line_of_short_nops, 64) / 16);
    report("op_cache_wide_constant", cycles_each(&wide_constants, 32) / 6);
    report("op_cache_block_of_6", cycles_each(&block_of_6, 64));
    report("op_cache_block_of_9", cycles_each(&block_of_9, 64));
    report("op_cache_block_of_14", cycles_each(&block_of_14, 64));
    report("op_cache_split_block", cycles_each(&blocks_across_lines, 32));
    report("op_cache_entries", 8 * capacity(cycles_per_line, 64, 2048));
}

/* Each loop has more operations than an op cache holds, and fits in the L2. */
static void probe_decoders(void) {
    report("decode_3_bytes", cycles_each(&move_of_3, 32768));
    report("decode_8_bytes", cycles_each(&nop_of_8, 16384));
    report("decode_10_bytes", cycles_each(&nop_of_10, 12288));
    report("decode_block_of_14", cycles_each(&block_of_14, 1536));
}

static void probe_short_loops(void) {
    report("loop_of_4", cycles_in_bursts(loop_of_4, 1));
    report("loop_of_8", cycles_in_bursts(loop_of_8, 1));
    report("loop_of_9", cycles_in_bursts(loop_of_9, 1));
    report("loop_of_13", cycles_in_bursts(loop_of_13, 1));
    report("loop_of_17", cycles_in_bursts(loop_of_17, 1));
    report("loop_of_40", cycles_in_bursts(loop_of_40, 1));
}

static void probe_misses(const struct expected* cpu) {
    report("l2_code_line", cycles_each(&line_of_nops, cpu->l2_bytes / 2 / LINE));
    report("l1i_miss_jump", jump_chain(3 * cpu->l1i_bytes / LINE, LINE));
    report("itlb_miss_jump", jump_chain(2 * cpu->itlb_entries, PAGE + LINE));
    if (cpu->l3_bytes == 0) return;
    report("l3_code_line", cycles_each(&line_of_nops, bytes_in_l3(cpu) / LINE));
    report("l3_code_jump", jump_chain(bytes_in_l3(cpu) / LINE, LINE));
}

void probe_fetch(const struct expected* cpu) {
    probe_short_loops();
    probe_op_cache();
    probe_decoders();
    probe_misses(cpu);
}
