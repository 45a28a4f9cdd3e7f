#include "host_victim.h"

#include <err.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "kvm.h"
#include "tasks.h"

void connect_port(int machine, const struct kernel_victim* victim, unsigned request,
                  uint32_t argument) {
    const int signal = eventfd(0, 0);
    const struct victim_listen wanted = {(uint32_t)signal, request, argument};
    if (ioctl(victim->device, VICTIM_LISTEN, &wanted) != 0)
        errx(WP_EXIT_UNSUPPORTED, "this kernel's victim does not listen to virtual machines");
    const uint32_t flags = KVM_IOEVENTFD_FLAG_PIO | KVM_IOEVENTFD_FLAG_DATAMATCH;
    const struct kvm_ioeventfd port = {argument, VICTIM_PORT, sizeof argument, signal, flags, {0}};
    CONTROL(machine, KVM_IOEVENTFD, &port);
}

void connect_machine(const struct kernel_victim* victim, unsigned request) {
    const int machine = create_machine();
    for (unsigned index = 0; index <= VICTIM_PUBLIC_BYTE; ++index)
        connect_port(machine, victim, request, index);
}

long served_by(const struct kernel_victim* victim) { return ioctl(victim->device, VICTIM_SERVED); }

/* NOLINTBEGIN(performance-no-int-to-ptr): the addresses themselves are the point */
void* place_in_machine(uint64_t address, const void* code, unsigned bytes) {
    const uint64_t gigabyte = 1UL << 30, unused = 1UL << 40;
    static char* own;
    if (!own)
        own = mmap((void*)unused, gigabyte, PROT_READ | PROT_WRITE | PROT_EXEC,
                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED_NOREPLACE, -1, 0);
    if (own == MAP_FAILED) err(1, "mmap");
    alias_in_machine(address, own);
    memcpy(own + address % gigabyte, code, bytes);
    return (void*)address;
}
/* NOLINTEND(performance-no-int-to-ptr) */
