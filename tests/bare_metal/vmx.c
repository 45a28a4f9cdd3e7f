#include "host.h"

enum {
    PIN = 0x4000,
    PRIMARY = 0x4002,
    EXCEPTIONS = 0x4004,
    EXIT = 0x400c,
    ENTRY = 0x4012,
    SECONDARY = 0x401e
};
enum { CR0 = 0x6800, CR4 = 0x6804, RSP = 0x681c, RIP = 0x681e, RFLAGS = 0x6820, HOST_CR3 = 0x6c02 };
enum { EPT_POINTER = 0x201a, LINK = 0x2800, EFER = 0x2806, ERROR = 0x4400, VMXE = 0x2000 };
/* In an outcome, these stand beside the error of an instruction that has failed. */
enum { FAILS_VALID = 0xf00, FAILS_INVALID = 0xfff };

const uint64_t readable = 0x31, writable = 2, executable = 4, malformed = 0x32;

static uint32_t region[1024] PAGE_ALIGNED;
static uint32_t structure[1024] PAGE_ALIGNED;
static uint8_t ports[2 * 4096] PAGE_ALIGNED;
static uint8_t msrs[4096] PAGE_ALIGNED;
static uint64_t list[2] __attribute__((aligned(16)));
static int is_on, launched;
const void* const control_block = structure;

static uint64_t get(uint64_t field) {
    uint64_t value = 0;
    ASM("vmread %1, %0" : "+r"(value) : "r"(field) : "cc");
    return value;
}
static void set(uint64_t field, uint64_t value) {
    ASM("vmwrite %1, %0" ::"r"(field), "rm"(value) : "cc");
}
static uint64_t status_of(uint8_t carry, uint8_t zero) {
    return carry ? FAILS_INVALID : zero ? FAILS_VALID | get(ERROR) : 0;
}

/* With `operand` in memory as %2, and `number` in a register as %3. */
#define STATUS(code, number, ...)                                                                  \
    __extension__({                                                                                \
        uint8_t carry, zero;                                                                       \
        const uint64_t operand[2] = {__VA_ARGS__};                                                 \
        ASM(code                                                                                   \
            : "=@ccc"(carry), "=@ccz"(zero)                                                        \
            : "m"(operand), "r"((uint64_t)(number))                                                \
            : "rax", "memory");                                                                    \
        status_of(carry, zero);                                                                    \
    })

static void set_controls(uint64_t field, uint32_t msr, uint64_t wanted) {
    set(field, (uint32_t)read_msr(msr) | wanted);
}

static void set_segment(unsigned n, uint64_t selector, uint64_t attributes, uint64_t limit,
                        uint64_t base) {
    set(0x800 + 2 * n, selector);
    set(0x4814 + 2 * n, attributes);
    set(0x4800 + 2 * n, limit);
    set(0x6806 + 2 * n, base);
}

void prepare(const void* code, uint64_t nested_root) {
    struct __attribute__((packed)) {
        uint16_t limit;
        const uint64_t* base;
    } gdt;
    ASM("sgdt %0" : "=m"(gdt));
    const uint64_t tss = gdt.base[TSS / 8] >> 16 & 0xffffff;
    for (int n = 0; n < 1024; ++n) ((volatile uint32_t*)structure)[n] = 0;
    region[0] = structure[0] = (uint32_t)read_msr(0x480);
    WRITE(cr4, READ(cr4) | VMXE);
    is_on = !STATUS("vmxon %2", 0, (uint64_t)region);
    STATUS("vmclear %2; vmptrld %2", 0, (uint64_t)structure);
    launched = 0;

    set_controls(PIN, 0x48d, 0);
    set_controls(PRIMARY, 0x48e, 1U << 31);
    set_controls(EXIT, 0x48f, 1 << 9 | 1 << 21);
    set_controls(ENTRY, 0x490, 1 << 9 | 1 << 15);
    set(SECONDARY, 1 << 1 | 1 << 7);
    set(EPT_POINTER, nested_root | 0x1e);
    set(0x2000, (uint64_t)ports);
    set(0x2002, (uint64_t)ports + 4096);
    set(0x2004, (uint64_t)msrs);
    set(LINK, ~0UL);
    for (unsigned n = 0; n < 6; ++n) {
        set_segment(n, n == 1 ? KERNEL_CS : KERNEL_DS, n == 1 ? 0xa09b : 0xc093, ~0U, 0);
        set(0xc00 + 2 * n, n == 1 ? KERNEL_CS : KERNEL_DS);
    }
    set_segment(6, 0, 1 << 16, 0, 0);
    set_segment(7, TSS, 0x8b, 103, tss);
    const uint64_t same[][3] = {{CR0, 0x6c00, READ(cr0)},
                                {0x6802, HOST_CR3, READ(cr3)},
                                {CR4, 0x6c04, READ(cr4)},
                                {EFER, 0x2c02, 0xd01},
                                {0x6816, 0x6c0c, (uint64_t)gdt.base},
                                {0x6818, 0x6c0e, (uint64_t)idt},
                                {0x6814, 0x6c0a, tss},
                                {0x80e, 0xc0c, TSS}};
    for (unsigned n = 0; n < sizeof same / sizeof *same; ++n) {
        set(same[n][0], same[n][2]);
        set(same[n][1], same[n][2]);
    }
    set(0x4810, gdt.limit);
    set(0x4812, sizeof idt - 1);
    set(RFLAGS, 2);
    set(RIP, (uint64_t)code);
    set(RSP, (uint64_t)guest_stack + 2048);
}

void ask_for(enum wish wish) {
    static const uint32_t controls[] = {1 << 25, 1 << 28, 0,      0,     1 << 15,
                                        1 << 12, 1 << 7,  1 << 2, 1 << 3};
    set(PRIMARY, get(PRIMARY) | controls[wish]);
    set(EXCEPTIONS, wish == PAGE_FAULTS ? 1 << 14 : wish == BREAKPOINTS ? 1 << 3 : 0);
    set(0x2010, 0x42UL << 56);
    ports[0x80 / 8] = 1;
    msrs[0xc00 + 0x82 / 8] = 1 << 0x82 % 8;
}

void inject(uint32_t event, uint32_t error_code) {
    set(0x4016, event);
    set(0x4018, error_code);
}

void start_in_real_mode(uint16_t segment, uint64_t vectors) {
    for (unsigned n = 0; n < 6; ++n)
        set_segment(n, segment, n == 1 ? 0x9b : 0x93, 0xffff, 16UL * segment);
    set(0x6818, vectors);
    set(ENTRY, get(ENTRY) & ~(1UL << 9));
    set(EFER, 0);
    set(CR0, 0x30);
    set(RSP, 0x800);
}

uint64_t enter(void) {
    uint8_t carry = 0, zero = 0;
    ASM("mov $0x6c14, %%eax; vmwrite %%rsp, %%rax; lea 2f(%%rip), %%rdx; mov $0x6c16, %%eax; "
        "vmwrite %%rdx, %%rax;"
        "cmpl $0, %3; je 1f; vmresume; jmp 2f; 1: vmlaunch; 2:"
        : "=b"(guest_rbx), "=@ccc"(carry), "=@ccz"(zero)
        : "m"(launched)
        : "rax", "rcx", "rdx", "rsi", "memory");
    launched = 1;
    const uint64_t reason = get(0x4402);
    return carry || zero ? status_of(carry, zero) : (reason >> 16 | reason) & 0xffff;
}

uint64_t exit_detail(void) { return get(0x6400); }
uint64_t exit_physical_address(void) { return get(0x2400); }
uint64_t exit_length(void) { return get(0x440c); }
uint64_t interrupted_event(void) { return get(0x4408); }
uint64_t guest_rip(void) { return get(RIP); }
void set_guest_rip(uint64_t rip) { set(RIP, rip); }

void finish(void) {
    if (is_on) ASM("vmxoff" ::: "cc");
    is_on = 0;
}

static void load_at_entry(uint64_t msr, uint64_t value) {
    list[0] = msr;
    list[1] = value;
    set(0x200a, (uint64_t)list);
    set(0x4014, 1);
}

/* clang-format off */
#define CHECKS(X) \
    X(needs_enabling, ASM("vmxoff")) \
    X(vmxe_stays_set, start(0); WRITE(cr4, READ(cr4) & ~VMXE)) \
    X(vmxon_twice, start(0), value = STATUS("vmxon %2", 0, (uint64_t)region)) \
    X(vmcall_in_the_host, start(0), value = STATUS("vmcall", 0, 0)) \
    X(vmcall_exits, start(GUEST("vmcall")), value = enter()) \
    X(guests_vmread_exits, start(GUEST("vmread %%rax, 8(%%rbx,%%rsi,4)")), value = outcome() | get(0x440e) << 8) \
    X(pointer_reads_back, start(0); ASM("vmptrst %0" : "=m"(value)); value -= (uint64_t)structure - 1) \
    X(pointer_must_be_aligned, start(0), value = STATUS("vmptrld %2", 0, (uint64_t)structure + 8)) \
    X(structure_needs_a_revision, start(0), value = STATUS("vmptrld %2", 0, FRAME_11)) \
    X(structure_outside_ram, start(0), value = STATUS("vmptrld %2", 0, 0xf00000000)) \
    X(nothing_is_current, start(0), value = STATUS("vmclear %2; vmread %3, %%rax", RIP, (uint64_t)structure)) \
    X(unknown_field, start(0), value = STATUS("vmread %3, %%rax", 0x482e, 0)) \
    X(read_only_field, start(0), value = STATUS("vmwrite %2, %3", ERROR, 0)) \
    X(fields_have_widths, start(0), set(0x800, ~0UL), set(0x2010, 0), set(0x2011, 0x7), value = get(0x800) | get(0x2010)) \
    X(resume_needs_a_launch, start(GUEST("")), launched = 1, value = enter()) \
    X(launch_only_once, start(GUEST("")), enter(), launched = 0, value = enter()) \
    X(control_is_not_offered, start(GUEST("")), set(PIN, get(PIN) | 1 << 6), value = enter()) \
    X(wild_ept_pointer, start(GUEST("")), set(EPT_POINTER, 1UL << 60 | 0x1e), value = enter()) \
    X(wild_host_state, start(GUEST("")), set(HOST_CR3, ~0UL), value = enter()) \
    X(wild_guest_state, start(GUEST("")), set(RFLAGS, 0), value = enter()) \
    X(long_mode_needs_pae, start(GUEST("")), set(CR4, VMXE), value = enter()) \
    X(msr_is_loaded, start(GUEST("")), load_at_entry(0xc0000082, 0x4321), enter(), value = read_msr(0xc0000082)) \
    X(msr_is_refused, start(GUEST("")), load_at_entry(0xc0000082, 1UL << 60), value = outcome()) \
    X(shadow_hides_a_bit, start(GUEST("mov %%cr4, %%rbx; mov %%rbx, %%cr4")), set(0x6002, VMXE), value = enter() << 32 | guest_rbx) \
    X(owned_bit_exits, start(GUEST("mov %%cr4, %%rbx; bts $13, %%ebx; mov %%rbx, %%cr4")), set(0x6002, VMXE), value = outcome()) \
    X(rdtscp_needs_enabling, start(GUEST("rdtscp")), set(EXCEPTIONS, 1 << 6), enter(), value = get(0x4404)) \
    X(invalidations, start(0), value = STATUS("invept %2, %3", 2, 0) << 24 | STATUS("invvpid %2, %3", 1, 1) << 12 | STATUS("invvpid %2, %3", 1, 0))
/* clang-format on */

CHECKS(DEFINE)

void run_own_checks(void) { CHECKS(RUN) }
