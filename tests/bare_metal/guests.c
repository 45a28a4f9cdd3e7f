/* Checks that both vendors share. What each must print is in svm.txt and in vmx.txt. */
#include "host.h"

enum { SHARED_PAGE = 0x8000, EXCEPTION = 0x80000300, WITH_ERROR_CODE = 0x800 };

static uint64_t result(void) {
    enter();
    return guest_rbx;
}

static void map(uint64_t frame, uint64_t entry) { nested_leaves[frame >> 12] = entry; }
static uint64_t frame_of(const void* variable) { return (uint64_t)variable & ~0xfffUL; }

/* The handler leaves in RBX what was pushed last. */
static void handle(int vector) { set_handler(vector, GUEST("mov (%%rsp), %%rbx")); }

#define SEND_NMI "mov $0x80000300, %%eax; movl $0x4400, (%%rax); jmp 2f; 2: jmp 3f; 3: "

/* The handler appends the digit 1 to RBX as it begins and 2 as it ends. Its first run sends one. */
static uint64_t two_nmis(void) {
    enum { NMI = 2 };
    set_handler(NMI, GUEST("shl $4, %%ebx; inc %%ebx; cmp $1, %%ebx; jne 3f; " SEND_NMI
                           "shl $4, %%ebx; add $2, %%ebx; iretq"));
    start(GUEST("xor %%ebx, %%ebx; " SEND_NMI "nop"));
    map(FRAME_11, 0xfee00000 | readable | writable); /* the local APIC */
    return result();
}

/* int $1, then CPUID. The handler puts 0x55 into BX, and returns. */
static uint64_t interrupt_in_real_mode(void) {
    static const uint8_t code[] = {0xcd, 0x01, 0x0f, 0xa2, 0xbb, 0x55, 0x00, 0xcf};
    for (uint64_t n = 0; n < sizeof code; ++n) *at(SHARED_PAGE + n) = code[n];
    *(volatile uint32_t*)at(SHARED_PAGE + 0x104) = SHARED_PAGE / 16 << 16 | 4;
    start(0);
    start_in_real_mode(SHARED_PAGE / 16, SHARED_PAGE + 0x100);
    return (result() & 0xffff) << 8 | guest_rip();
}

#define READ_SCRATCH "mov $0x80000000, %%eax; movzbl (%%rax), %%ebx"
#define WRITE_SCRATCH "mov $0x80000000, %%eax; movb $1, 5(%%rax)"
#define LSTAR "mov $0xc0000082, %%ecx; "

/* clang-format off */
#define CHECKS(X) \
    X(cpuid_exits, start(GUEST("")), value = enter() << 8 | exit_length()) \
    X(guest_runs_and_resumes, start(GUEST("mov $5, %%ebx; cpuid; mov $7, %%ebx")), value = result() << 8, set_guest_rip(guest_rip() + 2), value |= result()) \
    X(halt_exits, start(GUEST("hlt")), ask_for(HLT), value = enter()) \
    X(port_passes, start(GUEST("out %%al, $0x81")), ask_for(PORT_80), value = enter()) \
    X(port_exits, start(GUEST("mov $0x7f, %%edx; in %%dx, %%ax")), ask_for(PORT_80), value = outcome() & ~0x380UL) \
    X(string_port_exits, start(GUEST("mov $0x80, %%edx; mov $3, %%ecx; mov %%rsp, %%rsi; rep outsb")), ask_for(PORT_80), value = outcome() & ~0x1f80UL) \
    X(msr_read_passes, start(GUEST(LSTAR "rdmsr")), ask_for(MSR_LSTAR), value = enter()) \
    X(msr_write_exits, start(GUEST(LSTAR "rdmsr; wrmsr")), ask_for(MSR_LSTAR), value = outcome()) \
    X(unlisted_msr_exits, start(GUEST("mov $0x40000000, %%ecx; rdmsr")), ask_for(MSR_LSTAR), value = outcome()) \
    X(cr3_write_exits, start(GUEST("mov %%cr3, %%rsi; mov %%rsi, %%cr3")), ask_for(CR3_WRITES), value = outcome()) \
    X(rdtsc_exits, start(GUEST("rdtsc")), ask_for(RDTSC), value = enter()) \
    X(tsc_has_its_offset, start(GUEST("rdtsc; shr $24, %%edx; mov %%edx, %%ebx")), ask_for(TSC_OFFSET), value = result()) \
    X(page_fault_goes_to_guest, start(GUEST("mov $0x80001000, %%eax; movb $0, (%%rax)")), handle(14), value = result()) \
    X(page_fault_exits, start(GUEST("mov $0x80001000, %%eax; movb $0, (%%rax)")), ask_for(PAGE_FAULTS), value = outcome()) \
    X(breakpoint_exits, const void* code = GUEST("int3"); start(code), handle(3), ask_for(BREAKPOINTS), value = enter() << 8 | (guest_rip() - (uint64_t)code)) \
    X(triple_fault_exits, start(GUEST("push $0; push $0; lidt (%%rsp); ud2")), value = enter()) \
    X(exception_is_injected, start(GUEST("")), handle(13), inject(EXCEPTION | WITH_ERROR_CODE | 13, 0x1234), value = result()) \
    X(window_opens_after_shadow, const void* code = GUEST("nop; sti; nop; nop"); start(code), ask_for(INTERRUPT_WINDOW), value = enter() << 8 | (guest_rip() - (uint64_t)code)) \
    X(second_stage_moves_a_page, start(GUEST(READ_SCRATCH)), map(FRAME_11, FRAME_22 | readable), value = result()) \
    X(absent_page, start(GUEST(READ_SCRATCH)), map(FRAME_11, 0), value = outcome()) \
    X(absent_page_is_named, start(GUEST(WRITE_SCRATCH)), map(FRAME_11, 0), enter(), value = exit_physical_address()) \
    X(read_only_page, start(GUEST(WRITE_SCRATCH)), map(FRAME_11, FRAME_11 | readable), value = outcome()) \
    X(page_that_cannot_execute, start(GUEST("mov $0x80000000, %%eax; jmp *%%rax")), map(FRAME_11, FRAME_11 | readable | (executable ? 0 : NO_EXECUTE)), value = outcome()) \
    X(malformed_entry, start(GUEST(READ_SCRATCH)), map(FRAME_11, FRAME_11 | malformed), value = outcome()) \
    X(absent_table, start(GUEST(READ_SCRATCH)), map(frame_of(scratch_table), 0), value = outcome()) \
    X(read_only_table, start(GUEST(WRITE_SCRATCH)), scratch_table[0] |= ACCESSED, map(frame_of(scratch_table), frame_of(scratch_table) | readable), value = outcome()) \
    X(both_stages_are_marked, start(GUEST(WRITE_SCRATCH)), enter(), value = (scratch_table[0] & 0x60) << 8 | (nested_leaves[FRAME_11 >> 12] & 0x40)) \
    X(delivery_is_interrupted, start(GUEST("")), handle(13), map(frame_of(guest_stack), 0), inject(EXCEPTION | WITH_ERROR_CODE | 13, 0), enter(), value = interrupted_event()) \
    X(nmi_blocks_the_next, value = two_nmis()) \
    X(real_mode, value = interrupt_in_real_mode())
/* clang-format on */

CHECKS(DEFINE)

void run_checks(void) {
    CHECKS(RUN)
    run_own_checks();
}
