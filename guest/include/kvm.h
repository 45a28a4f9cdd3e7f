/* What both of our monitors do with /dev/kvm. Every failure ends the program. */
#pragma once

#include <linux/kvm.h>
#include <stdint.h>

struct virtual_cpu {
    int file;
    struct kvm_run* run;
};

/* An ioctl. */
#define CONTROL(file, request, argument) control(file, request, (uintptr_t)(argument), #request)
int control(int file, unsigned long request, uintptr_t argument, const char* name);

int new_machine(void);
void add_memory(int machine, uint64_t physical, const void* own, uint64_t bytes);
/* It gets the CPUID of the CPU that calls this, without virtualisation or performance counters. */
struct virtual_cpu new_cpu(int machine, unsigned number);
/* With flat segments at that privilege. The caller may add to it, and then sets it. */
struct kvm_sregs long_mode(const struct virtual_cpu* cpu, uint64_t page_tables, uint8_t ring);
/* Until it needs the monitor. Returns the reason. */
uint32_t run_cpu(const struct virtual_cpu* cpu);
