#include "inside.h"

#include <cpuid.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <ucontext.h>

#include "kvm.h"

#define GIGABYTE (1UL << 30)

/* The program's own image lies in the first window, and the devices' addresses below that. */
enum { FIRST_WINDOW = 4, MOST_WINDOWS = 32, MOST_TABLES = 8, ENTRIES = 512 };
enum { OPEN_TO_ALL = 0x27, LARGE_AND_DIRTY = 0xc0 };

static int machine;
static struct virtual_cpu cpu;
static void (*attached)(uint32_t value);
static uint64_t tables[1 + MOST_TABLES][ENTRIES] __attribute__((aligned(4096)));
static ucontext_t guest, monitor;
static enum privilege ring;

/* A write of one byte is a system call. */
extern const char call_as_user[], call_as_kernel[];
__asm__(".pushsection .text\n"
        "call_as_user: outb %al, $0xf0; sysretq\n"
        "call_as_kernel: outb %al, $0xf0; jmp *%rcx\n"
        ".popsection");

static uint64_t physical_of_static(const void* variable) {
    return FIRST_WINDOW * GIGABYTE + (uintptr_t)variable;
}

/* Of the entry that maps this gigabyte. */
static uint64_t* place_of(uint64_t address) {
    static uint64_t* below_root[ENTRIES];
    static unsigned used;
    const unsigned top = address >> 39 & (ENTRIES - 1);
    if (!below_root[top]) {
        if (used == MOST_TABLES) errx(1, "the program's memory is too scattered");
        below_root[top] = tables[++used];
        tables[0][top] = physical_of_static(below_root[top]) | OPEN_TO_ALL;
    }
    return &below_root[top][address / GIGABYTE % ENTRIES];
}

static void add_window(uint64_t start) {
    static uint64_t windows;
    uint64_t* const entry = place_of(start);
    if (*entry) return;
    if (windows == MOST_WINDOWS) errx(1, "the program's memory is too large");
    const uint64_t physical = (FIRST_WINDOW + windows++) * GIGABYTE;
    /* The last page below the kernel's half can never be mapped. */
    const uint64_t bytes = start + GIGABYTE == 1UL << 47 ? GIGABYTE - 4096 : GIGABYTE;
    add_memory(machine, physical, (void*)start, bytes); /* NOLINT(performance-no-int-to-ptr) */
    *entry = physical | OPEN_TO_ALL | LARGE_AND_DIRTY;
}

int create_machine(void) {
    machine = new_machine();
    cpu = new_cpu(machine, 0);
    add_window(0);
    FILE* const maps = fopen("/proc/self/maps", "r");
    if (!maps) err(1, "/proc/self/maps");
    /* With room for the heap, the mappings and the stack to grow. */
    for (char line[512]; fgets(line, sizeof line, maps);) {
        char* rest = NULL;
        const uint64_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, NULL, 16);
        const uint64_t first = start < GIGABYTE ? 0 : (start / GIGABYTE - 1) * GIGABYTE;
        for (uint64_t at = first; at < end + GIGABYTE && at < 1UL << 47; at += GIGABYTE)
            add_window(at);
    }
    fclose(maps);
    return machine;
}

void alias_in_machine(uint64_t address, const void* own) {
    add_window((uintptr_t)own / GIGABYTE * GIGABYTE);
    *place_of(address) = *place_of((uintptr_t)own);
}

void attach_device(void (*device)(uint32_t value)) { attached = device; }

static void set_system_state(void) {
    enum { SSE = 0x600, XSAVE = 1 << 18, SYSCALL = 1 };
    unsigned features = 0, unused = 0;
    __cpuid(1, unused, unused, features, unused);
    struct kvm_sregs system = long_mode(&cpu, physical_of_static(tables), ring);
    system.cr4 |= SSE | (features & bit_OSXSAVE ? XSAVE : 0);
    system.efer |= SYSCALL;
    system.fs.base = (uintptr_t)__builtin_thread_pointer();
    CONTROL(cpu.file, KVM_SET_SREGS, &system);
    if (features & bit_OSXSAVE) {
        const struct kvm_xcrs parts = {.nr_xcrs = 1,
                                       .xcrs = {{.value = features & bit_AVX ? 7 : 3}}};
        CONTROL(cpu.file, KVM_SET_XCRS, &parts);
    }

    const struct {
        uint64_t count;
        struct kvm_msr_entry entries[2];
    } msrs = {2,
              {{0xc0000081, 0, 0x0023001000000000},
               {0xc0000082, 0, (uintptr_t)(ring == AS_USER ? call_as_user : call_as_kernel)}}};
    CONTROL(cpu.file, KVM_SET_MSRS, &msrs);
    /* The C library tells the time from the host's TSC. */
    const uint64_t no_offset = 0;
    const struct kvm_device_attr offset = {0, KVM_VCPU_TSC_CTRL, KVM_VCPU_TSC_OFFSET,
                                           (uintptr_t)&no_offset};
    CONTROL(cpu.file, KVM_SET_DEVICE_ATTR, &offset);
}

static uint64_t system_call(const struct kvm_regs* asked) {
    uint64_t result = asked->rax;
    register uint64_t r10 __asm__("r10") = asked->r10;
    register uint64_t r8 __asm__("r8") = asked->r8;
    register uint64_t r9 __asm__("r9") = asked->r9;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"(asked->rdi), "S"(asked->rsi), "d"(asked->rdx), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return result;
}

static void be_monitor(void) {
    enum { MAY_USE_PORTS = 0x3002 };
    const greg_t* const saved = guest.uc_mcontext.gregs;
    struct kvm_run* const run = cpu.run;
    struct kvm_regs* const registers = &run->s.regs.regs;
    *registers = (struct kvm_regs){.rbx = saved[REG_RBX],
                                   .rsp = saved[REG_RSP],
                                   .rbp = saved[REG_RBP],
                                   .r12 = saved[REG_R12],
                                   .r13 = saved[REG_R13],
                                   .r14 = saved[REG_R14],
                                   .r15 = saved[REG_R15],
                                   .rip = saved[REG_RIP],
                                   .rflags = MAY_USE_PORTS};
    run->kvm_valid_regs = run->kvm_dirty_regs = KVM_SYNC_X86_REGS;
    while (run_cpu(&cpu) == KVM_EXIT_IO) {
        if (run->io.size == 1) {
            registers->rax = system_call(registers);
            run->kvm_dirty_regs = KVM_SYNC_X86_REGS;
        } else if (attached) {
            attached((uint32_t)registers->rax);
        }
    }
    errx(1, "the program crashed in its virtual machine, at %#llx (exit reason %u)", registers->rip,
         run->exit_reason);
}

void enter_machine(enum privilege privilege) {
    static char stack[64 << 10];
    if (monitor.uc_stack.ss_sp) errx(1, "enter_machine() was called inside the machine");
    if (!machine) create_machine();
    ring = privilege;
    set_system_state();
    getcontext(&monitor);
    monitor.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&monitor, be_monitor, 0);
    swapcontext(&guest, &monitor);
}
