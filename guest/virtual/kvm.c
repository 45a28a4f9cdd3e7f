#include "kvm.h"

#include <cpuid.h>
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "tasks.h"

enum { MOST_LEAVES = 200, MOST_SUBLEAVES = 5 };

static int kvm;

int control(int file, unsigned long request, uintptr_t argument, const char* name) {
    const int result = ioctl(file, request, argument);
    if (result < 0) err(1, "%s", name);
    return result;
}

int new_machine(void) {
    kvm = open("/dev/kvm", O_RDWR | O_CLOEXEC);
    if (kvm < 0) err(WP_EXIT_UNSUPPORTED, "/dev/kvm needs --kvm, or kvm = true in the manifest");
    return CONTROL(kvm, KVM_CREATE_VM, 0);
}

void add_memory(int machine, uint64_t physical, const void* own, uint64_t bytes) {
    static uint32_t slots;
    const struct kvm_userspace_memory_region region = {slots++, 0, physical, bytes, (uintptr_t)own};
    CONTROL(machine, KVM_SET_USER_MEMORY_REGION, &region);
}

static struct kvm_cpuid_entry2 leaf_for_guest(uint32_t leaf, uint32_t subleaf) {
    const uint32_t vmx = 1U << 5, hypervisor = 1U << 31, svm = 1U << 2, counters = 1U << 23;
    struct kvm_cpuid_entry2 entry = {.function = leaf, .index = subleaf};
    if (leaf == 0xa || leaf == 0x8000000a) return entry;
    __cpuid_count(leaf, subleaf, entry.eax, entry.ebx, entry.ecx, entry.edx);
    if (leaf == 1) entry.ecx = (entry.ecx & ~vmx) | hypervisor;
    if (leaf == 0x80000001) entry.ecx &= ~(svm | counters);
    return entry;
}

static void add_leaves(struct kvm_cpuid2* table, uint32_t first) {
    const uint32_t last = __get_cpuid_max(first, NULL);
    for (uint32_t leaf = first; leaf <= last; ++leaf) {
        const int divided =
            leaf == 4 || leaf == 7 || leaf == 0xb || leaf == 0xd || leaf == 0x8000001d;
        for (uint32_t n = 0; n < (divided ? MOST_SUBLEAVES : 1) && table->nent < MOST_LEAVES; ++n) {
            table->entries[table->nent] = leaf_for_guest(leaf, n);
            table->entries[table->nent++].flags = divided ? KVM_CPUID_FLAG_SIGNIFCANT_INDEX : 0;
        }
    }
}

struct virtual_cpu new_cpu(int machine, unsigned number) {
    struct virtual_cpu cpu = {CONTROL(machine, KVM_CREATE_VCPU, number), NULL};
    const size_t bytes = (size_t)CONTROL(kvm, KVM_GET_VCPU_MMAP_SIZE, 0);
    cpu.run = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, cpu.file, 0);
    struct kvm_cpuid2* table = calloc(1, sizeof *table + MOST_LEAVES * sizeof *table->entries);
    if (cpu.run == MAP_FAILED || !table) err(1, "a virtual CPU");
    add_leaves(table, 0);
    add_leaves(table, 0x80000000);
    CONTROL(cpu.file, KVM_SET_CPUID2, table);
    free(table);
    return cpu;
}

struct kvm_sregs long_mode(const struct virtual_cpu* cpu, uint64_t page_tables, uint8_t ring) {
    struct kvm_sregs system;
    CONTROL(cpu->file, KVM_GET_SREGS, &system);
    const struct kvm_segment flat = {.limit = ~0U, .present = 1, .dpl = ring, .s = 1, .g = 1};
    system.cs = system.ss = flat;
    system.cs.selector = ring ? 0x33 : 0x10;
    system.cs.type = 11;
    system.cs.l = 1;
    system.ss.selector = ring ? 0x2b : 0x18;
    system.ss.type = 3;
    system.ss.db = 1;
    system.ds = system.es = system.ss;
    system.cr0 = 0x80000033; /* paging, protection and the floating-point unit */
    system.cr3 = page_tables;
    system.cr4 = 0x20;   /* PAE */
    system.efer = 0x500; /* long mode */
    return system;
}

uint32_t run_cpu(const struct virtual_cpu* cpu) {
    while (ioctl(cpu->file, KVM_RUN, 0) != 0) {
        if (errno == EFAULT) return KVM_EXIT_EXCEPTION; /* it has used memory that is not there */
        if (errno != EINTR && errno != EAGAIN) err(1, "KVM_RUN");
    }
    return cpu->run->exit_reason;
}
