#include "host.h"

enum { TABLE = 0x7 };

uint64_t nested_leaves[512] PAGE_ALIGNED;
uint64_t guest_rbx;
uint8_t guest_stack[4096] PAGE_ALIGNED;
uint64_t nested_tables[3][512] PAGE_ALIGNED;

void start(const void* code) {
    nested_tables[0][0] = (uint64_t)nested_tables[1] | TABLE;
    nested_tables[1][0] = (uint64_t)nested_tables[2] | TABLE;
    nested_tables[2][0] = (uint64_t)nested_leaves | TABLE;
    for (uint64_t n = 0; n < 512; ++n)
        nested_leaves[n] = n << 12 | readable | writable | executable;
    scratch_table[0] = FRAME_11 | PRESENT | WRITABLE;
    prepare(code, (uint64_t)nested_tables);
}

void set_handler(int vector, const void* code) {
    const uint64_t handler = (uint64_t)code;
    idt[vector][0] = (handler & 0xffff) | KERNEL_CS << 16 | 0x8eUL << 40 | handler >> 16 << 48;
}

uint64_t outcome(void) {
    const uint64_t code = enter();
    return code << 48 | (exit_detail() & 0xffffffffffff);
}
