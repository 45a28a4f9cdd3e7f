#include "host.h"

enum { EFER = 0xd01, SVME = 0x1000, SAVED = 0x400 };
enum { INTERCEPTS = 0, ASID = 0x58, INTERRUPT_CONTROL = 0x60, INJECTION = 0xa8, ROOT = 0xb0 };
enum {
    CS = 0x410,
    FS = 0x440,
    IDTR = 0x480,
    GUEST_EFER = 0x4d0,
    CR4 = 0x548,
    CR0 = 0x558,
    RFLAGS = 0x570,
    RIP = 0x578,
    RSP = 0x5d8,
    GUEST_LSTAR = 0x608
};

const uint64_t readable = PRESENT | USER, writable = WRITABLE, executable = 0;
const uint64_t malformed = PRESENT | USER | 1UL << 51;

static uint64_t block[512] PAGE_ALIGNED;
static uint64_t host_area[512] PAGE_ALIGNED;
static uint8_t ports[3 * 4096] PAGE_ALIGNED;
static uint8_t msrs[2 * 4096] PAGE_ALIGNED;
const void* const control_block = block;

#define FIELD(offset) (((volatile uint64_t*)block)[(offset) / 8])

static void intercept(unsigned code) { FIELD(INTERCEPTS + code / 64 * 8) |= 1UL << code % 64; }

static void set_segment(unsigned offset, uint64_t selector, uint64_t attributes, uint64_t limit,
                        uint64_t base) {
    FIELD(offset) = selector | attributes << 16 | limit << 32;
    FIELD(offset + 8) = base;
}

void prepare(const void* code, uint64_t nested_root) {
    struct __attribute__((packed)) {
        uint16_t limit;
        uint64_t base;
    } gdt;
    ASM("sgdt %0" : "=m"(gdt));
    write_msr(0xc0000080, EFER | SVME);
    write_msr(0xc0010117, (uint64_t)host_area);
    for (unsigned n = 0; n < 512; ++n) FIELD(8 * n) = 0;
    intercept(0x72); /* CPUID */
    intercept(0x7f); /* shutdown */
    intercept(0x80); /* VMRUN */
    FIELD(0x40) = (uint64_t)ports;
    FIELD(0x48) = (uint64_t)msrs;
    FIELD(ASID) = 1 | 1UL << 32; /* with a flush */
    FIELD(INTERRUPT_CONTROL) = 1 << 24;
    FIELD(0x90) = 1;
    FIELD(ROOT) = nested_root;
    for (unsigned n = 0; n < 4; ++n) set_segment(SAVED + 16 * n, KERNEL_DS, 0xc93, ~0U, 0);
    set_segment(CS, KERNEL_CS, 0xa9b, ~0U, 0);
    set_segment(0x460, 0, 0, gdt.limit, gdt.base);
    set_segment(IDTR, 0, 0, sizeof idt - 1, (uint64_t)idt);
    FIELD(GUEST_EFER) = EFER | SVME;
    FIELD(CR4) = READ(cr4);
    FIELD(0x550) = READ(cr3);
    FIELD(CR0) = READ(cr0);
    FIELD(0x560) = 0x400;
    FIELD(0x568) = 0xffff0ff0;
    FIELD(RFLAGS) = 2;
    FIELD(RIP) = (uint64_t)code;
    FIELD(RSP) = (uint64_t)guest_stack + 2048;
    FIELD(0x668) = 0x0007040600070406;
}

void ask_for(enum wish wish) {
    static const uint8_t codes[] = {0x7b, 0x7c, 0x4e, 0x43, 0x13, 0x6e, 0x78, 0x64, 0x80};
    intercept(codes[wish]);
    ports[0x80 / 8] = 1;
    msrs[0x800 + 0x82 / 4] = 2 << 0x82 % 4 * 2;
    if (wish == INTERRUPT_WINDOW) FIELD(INTERRUPT_CONTROL) |= 1 << 8 | 1 << 20;
    if (wish == TSC_OFFSET) FIELD(0x50) = 0x42UL << 56;
}

void inject(uint32_t event, uint32_t error_code) {
    FIELD(INJECTION) = event | (uint64_t)error_code << 32;
}

void start_in_real_mode(uint16_t segment, uint64_t vectors) {
    for (unsigned n = 0; n < 4; ++n)
        set_segment(SAVED + 16 * n, segment, n == 1 ? 0x9b : 0x93, 0xffff, 16UL * segment);
    set_segment(IDTR, 0, 0, 1023, vectors);
    FIELD(GUEST_EFER) = SVME;
    FIELD(CR0) = 0x10;
    FIELD(RSP) = 0x800;
}

uint64_t enter(void) {
    ASM("clgi; vmrun; stgi" : "=b"(guest_rbx) : "a"(block) : "rcx", "rdx", "rsi", "memory");
    return FIELD(0x70) & 0xffff;
}

uint64_t exit_detail(void) { return FIELD(0x78); }
uint64_t exit_physical_address(void) { return FIELD(0x80); }
uint64_t exit_length(void) { return FIELD(0xc8) - FIELD(RIP); }
uint64_t interrupted_event(void) { return FIELD(0x88); }
uint64_t guest_rip(void) { return FIELD(RIP); }
void set_guest_rip(uint64_t rip) { FIELD(RIP) = rip; }
void finish(void) {}

/* Whether the handler ran, and then the request and the guest's priority. */
static uint64_t virtual_interrupt(uint64_t priority) {
    set_handler(0x40, GUEST("mov $1, %%ebx"));
    start(GUEST("xor %%ebx, %%ebx; sti; nop"));
    FIELD(INTERRUPT_CONTROL) |= 3 | 1 << 8 | priority << 16 | 0x40UL << 32;
    enter();
    return guest_rbx << 12 | (FIELD(INTERRUPT_CONTROL) & 0x1ff);
}

/* clang-format off */
#define CHECKS(X) \
    X(needs_enabling, ASM("stgi")) \
    X(vmmcall_needs_a_host, start(0); ASM("vmmcall")) \
    X(vmmcall_exits, start(GUEST("vmmcall")), intercept(0x81), value = enter()) \
    X(guests_vmrun_exits, start(GUEST("xor %%eax, %%eax; vmrun")), value = enter()) \
    X(block_must_be_aligned, start(0); ASM("vmrun" :: "a"(block + 1))) \
    X(asid_zero, start(GUEST("")), FIELD(ASID) = 0, value = enter()) \
    X(vmrun_must_be_intercepted, start(GUEST("")), FIELD(16) = 0, value = enter()) \
    X(guest_must_have_svme, start(GUEST("")), FIELD(GUEST_EFER) = EFER, value = enter()) \
    X(reserved_cr4, start(GUEST("")), FIELD(CR4) |= 1UL << 40, value = enter()) \
    X(long_mode_needs_pae, start(GUEST("")), FIELD(CR4) = 0, value = enter()) \
    X(nmi_is_no_exception, start(GUEST("")), inject(0x80000302, 0), value = enter()) \
    X(selective_cr0, start(GUEST("clts; mov %%cr0, %%rax; xor $8, %%al; mov %%rax, %%cr0; mov $1, %%ebx; btc $16, %%eax; mov %%rax, %%cr0")), intercept(0x65), value = enter() << 8 | guest_rbx) \
    X(table_read_exits, start(GUEST("sidt (%%rsp)")), intercept(0x66), value = enter()) \
    X(pushf_exits, start(GUEST("pushf")), intercept(0x70), value = enter()) \
    X(pause_exits, start(GUEST("pause")), intercept(0x77), value = enter()) \
    X(urgent_virtual_interrupt, value = virtual_interrupt(4)) \
    X(virtual_interrupt_waits, value = virtual_interrupt(3)) \
    X(cr8_is_virtual, start(GUEST("mov $3, %%eax; mov %%rax, %%cr8; mov %%cr8, %%rbx")), enter(), value = guest_rbx << 8 | READ(cr8) << 4 | (FIELD(INTERRUPT_CONTROL) & 15)) \
    X(without_nesting, start(GUEST("mov $0x80000000, %%eax; movzbl (%%rax), %%ebx")), FIELD(0x90) = FIELD(ROOT) = 0, enter(), value = guest_rbx) \
    X(extras_are_saved_and_loaded, start(0), write_msr(0xc0000082, 0x1234); ASM("vmsave" :: "a"(block) : "memory"); value = FIELD(GUEST_LSTAR) << 16, FIELD(FS + 8) = 0x5678; ASM("vmload; invlpga" :: "a"(block), "c"(1) : "memory"); value |= read_msr(0xc0000100)) \
    X(block_outside_ram, start(0); ASM("clgi; vmrun; stgi" :: "a"(0xf00000000) : "memory"); value = 1)
/* clang-format on */

CHECKS(DEFINE)

void run_own_checks(void) { CHECKS(RUN) }
