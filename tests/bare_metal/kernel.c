#include "kernel.h"

extern const char stubs[];
extern const char check_returned[];

uint64_t scratch_table[512] PAGE_ALIGNED;
uint64_t idt[256][2];
uint64_t (*inspect)(const struct frame* frame);
void (*clean_up)(void);

static uint64_t root[512] PAGE_ALIGNED;
static uint64_t gigabytes[512] PAGE_ALIGNED;
static uint64_t directories[4][512] PAGE_ALIGNED;
static uint64_t stacks[3][512] PAGE_ALIGNED; /* of a check, of ring 0, and of the double fault */
static uint64_t gdt[13];
static uint64_t ldt[1] = {0x0040f30020000fff};
static uint32_t tss[28];
static void* recovery[5];
static struct frame last;
static uint64_t last_rax;

static void print(const char* text) {
    for (; *text; ++text) ASM("out %0, %1" ::"a"(*text), "d"((uint16_t)0x3f8));
}

static void print_number(const char* label, uint64_t value) {
    char digits[17] = {0};
    char* first = digits + 16;
    do *--first = "0123456789abcdef"[value & 15];
    while (value >>= 4);
    print(label);
    print(first);
}

static void load_table_registers(void) {
    const struct __attribute__((packed)) {
        uint16_t limit;
        void* base;
    } global = {sizeof gdt - 1, gdt}, interrupts = {sizeof idt - 1, idt};
    ASM("lgdt %0; lidt %1; ltr %w2" ::"m"(global), "m"(interrupts), "r"(TSS) : "memory");
}

/* Every check starts from the same system state. */
static void reset_system(void) {
    const uint64_t segments[] = {0,
                                 0,
                                 0x00af9b000000ffff,
                                 0x00cf93000000ffff,
                                 0,
                                 0x00cff3000000ffff,
                                 0x00affb000000ffff,
                                 0x00cf73000000ffff};
    for (int n = 0; n < 8; ++n) gdt[n] = segments[n];
    gdt[TSS / 8] = 0x89UL << 40 | (uint64_t)tss << 16 | (sizeof tss - 1);
    gdt[LDT / 8] = 0x82UL << 40 | (uint64_t)ldt << 16 | (sizeof ldt - 1);
    gdt[SHORT_DS / 8] = 0x0040f30010001234;
    tss[1] = (uint32_t)(uint64_t)stacks[2];
    tss[9] = (uint32_t)(uint64_t)(stacks + 3);
    tss[25] = 104U << 16; /* the I/O bitmap: ports 0 to 31 open, the rest closed */
    tss[27] = ~0U;
    for (uint64_t vector = 0; vector < 256; ++vector) {
        const uint64_t stub = (uint64_t)stubs + 16 * vector;
        const uint64_t type = vector == 3 || vector == 0x80 ? 0xee : 0x8e;
        idt[vector][0] = (stub & 0xffff) | KERNEL_CS << 16 | (uint64_t)(vector == 8) << 32 |
                         type << 40 | stub >> 16 << 48;
    }
    load_table_registers();

    root[0] = (uint64_t)gigabytes | 7;
    for (int n = 0; n < 4; ++n) gigabytes[n] = (uint64_t)directories[n] | 7;
    directories[0][0] = 0x83;
    directories[1][0] = 0x87;
    directories[2][0] = (uint64_t)scratch_table | 7;
    directories[3][0x1f7] = 0xfee00083; /* the local APIC */
    scratch_table[0] = scratch_table[1] = 0;
    write_msr(0xc0000080, 0xd01);
    WRITE(cr4, 0x10620); /* PAE, SSE and FSGSBASE */
    WRITE(cr3, root);
    WRITE(cr0, 0x80010033);
    WRITE(dr6, 0xffff0ff0);
    for (int n = 0; n < 4096; ++n) {
        *at(FRAME_11 + (uint64_t)n) = 0x11;
        *at(FRAME_22 + (uint64_t)n) = 0x22;
    }
    inspect = 0;
}

__attribute__((noinline)) void trapped(const struct frame* frame, uint64_t rax) {
    WRITE(dr7, 0);
    last = *frame;
    last_rax = frame->vector != 0x80 && inspect ? inspect(frame) : rax;
    __builtin_longjmp(recovery, 1);
}

__attribute__((noinline)) static void enter(uint64_t (*body)(void), int ring) {
    const uint64_t alias = ring == 3 ? USER_ALIAS : 0;
    stacks[0][511] = (uint64_t)check_returned + alias;
    ASM("push %0; push %1; push $2; push %2; push %3; iretq" ::"r"(
            (uint64_t)(ring == 3 ? USER_DS : KERNEL_DS)),
        "r"((uint64_t)&stacks[0][511] + alias), "r"((uint64_t)(ring == 3 ? USER_CS : KERNEL_CS)),
        "r"((uint64_t)body + alias)
        : "memory");
}

void check(const char* name, uint64_t (*body)(void), int ring) {
    print(name);
    if (!__builtin_setjmp(recovery)) enter(body, ring);
    if (last.vector == 0x80) {
        print_number(": ", last_rax);
    } else {
        print_number(": vector ", last.vector);
        print_number(" error ", last.error);
        if (last.vector == 14) print_number(" at ", READ(cr2));
        if (inspect) print_number(" saw ", last_rax);
    }
    print("\n");
    if (clean_up) clean_up();
    reset_system();
}

void kernel_main(void) {
    /* QEMU's firmware leaves a timer running on the PIC. */
    ASM("out %0, $0x21" ::"a"((uint8_t)0xff));
    reset_system();
    run_checks();
    print("done\n");
    for (;;) ASM("out %0, $0x64" ::"a"((uint8_t)0xfe));
}
