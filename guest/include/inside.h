/*
 * Moves a static program with one thread into a virtual machine of its own. It has no kernel there:
 * each system call exits to a monitor, which is the same process and makes the call for it. Its
 * memory keeps its addresses. So any C can be a guest, and none has to boot.
 *
 * A manifest needs only `kvm = true`. By hand, add -D_GNU_SOURCE and guest/virtual/{inside,kvm}.c.
 */
#pragma once

#include <stdint.h>

enum privilege { AS_KERNEL = 0, AS_USER = 3 };

/* The machine gets the gigabytes around all that is mapped now. Returns its descriptor. */
int create_machine(void);
/* Makes `address` in the machine stand for `own`, and so for the rest of their gigabytes. */
void alias_in_machine(uint64_t address, const void* own);
/* Has the monitor call `device` for each write to a port that is no system call. */
void attach_device(void (*device)(uint32_t value));
/* Returns inside the machine, which it creates if need be. There, a program cannot fork or take a
 * signal. */
void enter_machine(enum privilege privilege);

static inline void write_port(uint16_t port, uint32_t value) {
    __asm__ volatile("outl %0, %1" ::"a"(value), "d"(port) : "memory");
}

/* A page gets into the nested tables at its first use. Until then, CLFLUSH and m5ops miss it. */
static inline void map_in_machine(const volatile void* address) {
    (void)*(const volatile char*)address;
}
