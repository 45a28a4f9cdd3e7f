/*
 * The first and only process of a host. It runs one virtual machine, with a virtual CPU pinned to
 * each real one. KVM provides the interrupt controllers.
 *
 * MACHINE holds `layout`, and in `memory` a file for each piece of RAM, named after its address.
 */
#include <dirent.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/io.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kvm.h"
#include "serial.h"
#include "tasks.h"

#define MACHINE "/machine"

enum {
    TIMER_COUNT = 0x42,
    KEYBOARD_COMMAND = 0x64,
    CLOCK_INDEX = 0x70,
    CLOCK_DATA = 0x71,
    RESET = 0xfe
};
enum { HUGE_PAGE = 2 << 20, MOST_BACKED_AT_ONCE = 1 << 30 };

/* src/python/wrongpath/machine/nesting.py writes this. */
static struct {
    uint64_t cpus, low_bytes, high_start, high_bytes;
    uint64_t entry, page_tables, gdt, gdt_limit, rsi;
} layout;
static int machine;
static pthread_barrier_t all_exist;

/* A machine that has run for a while has its memory already, so no program waits for it. */
static char* new_ram(uint64_t physical, uint64_t bytes) {
    const int unreserved = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    char* ram = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, unreserved, -1, 0);
    if (ram == MAP_FAILED) err(1, "the virtual machine's memory");
    ram += -(uintptr_t)ram % HUGE_PAGE;
    madvise(ram, bytes, MADV_HUGEPAGE);
    if (layout.low_bytes <= MOST_BACKED_AT_ONCE) madvise(ram, bytes, MADV_POPULATE_WRITE);
    add_memory(machine, physical, ram, bytes);
    return ram;
}

static void take_file(int folder, const char* name, void* to) {
    struct stat info;
    const int file = openat(folder, name, O_RDONLY);
    if (file < 0 || fstat(file, &info) != 0 || read(file, to, (size_t)info.st_size) != info.st_size)
        err(1, "%s", name);
    close(file);
    unlinkat(folder, name, 0);
}

static void load_memory(void) {
    char* const ram = new_ram(0, layout.low_bytes);
    if (layout.high_bytes) new_ram(layout.high_start, layout.high_bytes);
    DIR* const folder = opendir(MACHINE "/memory");
    if (!folder) err(1, MACHINE "/memory");
    for (const struct dirent* piece = NULL; (piece = readdir(folder));)
        if (piece->d_type == DT_REG)
            take_file(dirfd(folder), piece->d_name, ram + strtoul(piece->d_name, NULL, 16));
    closedir(folder);
}

static void point_at_kernel(const struct virtual_cpu* cpu) {
    struct kvm_sregs system = long_mode(cpu, layout.page_tables, 0);
    system.gdt = (struct kvm_dtable){.base = layout.gdt, .limit = (uint16_t)layout.gdt_limit};
    const struct kvm_regs registers = {.rip = layout.entry, .rsi = layout.rsi, .rflags = 2};
    CONTROL(cpu->file, KVM_SET_SREGS, &system);
    CONTROL(cpu->file, KVM_SET_REGS, &registers);
}

/* The clock and the reset are the real machine's. */
static void serve_port(struct kvm_run* run) {
    const uint16_t port = run->io.port;
    const unsigned serial = (unsigned)port - SERIAL_PORT;
    uint8_t* data = (uint8_t*)run + run->io.data_offset;
    for (uint32_t n = 0; n < run->io.count; ++n, data += run->io.size) {
        if (run->io.direction == KVM_EXIT_IO_IN) {
            /* There is no PIT. Linux would read all ones 100,000 times to be sure of that. */
            memset(data, port == TIMER_COUNT ? 0 : 0xff, run->io.size);
            if (serial < SERIAL_REGISTERS) *data = read_serial(serial);
            if (port == CLOCK_DATA) *data = inb(port);
        } else if (serial < SERIAL_REGISTERS) {
            write_serial(serial, *data);
        } else if (port == CLOCK_INDEX || port == KEYBOARD_COMMAND) {
            outb(*data, port);
        }
    }
}

static void* be_cpu(void* number) {
    pin_to((int)(uintptr_t)number);
    const struct virtual_cpu cpu = new_cpu(machine, (unsigned)(uintptr_t)number);
    if (!number) point_at_kernel(&cpu);
    pthread_barrier_wait(&all_exist);
    for (;;) {
        const uint32_t reason = run_cpu(&cpu);
        if (reason == KVM_EXIT_IO)
            serve_port(cpu.run);
        else if (reason == KVM_EXIT_MMIO)
            memset(cpu.run->mmio.data, 0xff, sizeof cpu.run->mmio.data);
        else if (reason == KVM_EXIT_SHUTDOWN)
            outb(RESET, KEYBOARD_COMMAND);
        else
            errx(1, "KVM gave up on the virtual machine, with exit reason %u", reason);
    }
}

int main(void) {
    if (mount("devtmpfs", "/dev", "devtmpfs", 0, NULL) != 0) err(1, "/dev");
    if (iopl(3) != 0) err(1, "iopl");
    take_file(AT_FDCWD, MACHINE "/layout", &layout);
    machine = new_machine();
    CONTROL(machine, KVM_CREATE_IRQCHIP, 0);
    load_memory();
    start_serial(machine);
    pthread_barrier_init(&all_exist, NULL, (unsigned)layout.cpus);
    for (uintptr_t number = 1; number < layout.cpus; ++number) {
        pthread_t thread;
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): it is only ever a number */
        if (pthread_create(&thread, NULL, be_cpu, (void*)number) != 0)
            errx(1, "no thread could start");
    }
    be_cpu(NULL);
}
