/* A hypervisor just large enough for guests.c. svm.c and vmx.c each provide one. */
#pragma once

#include "kernel.h"

/* A flat image has no table of global offsets. */
#pragma GCC visibility push(hidden)

enum wish {
    PORT_80,
    MSR_LSTAR,
    PAGE_FAULTS,
    BREAKPOINTS,
    CR3_WRITES,
    RDTSC,
    HLT,
    INTERRUPT_WINDOW,
    TSC_OFFSET
};

/* These map the first 2 MiB to themselves. */
extern uint64_t nested_tables[3][512];
extern uint64_t nested_leaves[512];
extern const uint64_t readable, writable, executable, malformed;
extern const void* const control_block;
extern uint64_t guest_rbx;
extern uint8_t guest_stack[4096];

/* With nested tables, and otherwise in the state of the host. */
void prepare(const void* code, uint64_t nested_root);
void ask_for(enum wish wish);
void inject(uint32_t event, uint32_t error_code);
void start_in_real_mode(uint16_t segment, uint64_t vectors);
/* Returns the exit's code. */
uint64_t enter(void);
uint64_t exit_detail(void);
uint64_t exit_physical_address(void);
uint64_t exit_length(void);
uint64_t interrupted_event(void);
uint64_t guest_rip(void);
void set_guest_rip(uint64_t rip);
void finish(void);
void run_own_checks(void);

/* host.c has these. */
void start(const void* code);
void set_handler(int vector, const void* code);
/* The exit's code above its detail. */
uint64_t outcome(void);

/* Code for a guest, which ends in a CPUID. */
#define GUEST(code)                                                                                \
    __extension__({                                                                                \
        const void* guest_code;                                                                    \
        ASM("lea 8f(%%rip), %0; .pushsection .text.guests, \"ax\"; 8: " code                       \
            "; cpuid; .popsection"                                                                 \
            : "=r"(guest_code));                                                                   \
        guest_code;                                                                                \
    })

/* The body leaves its result in `value`. */
#define DEFINE(name, ...)                                                                          \
    static uint64_t name(void) {                                                                   \
        uint64_t value = 0;                                                                        \
        __VA_ARGS__;                                                                               \
        return value;                                                                              \
    }
#define RUN(name, ...)                                                                             \
    clean_up = finish;                                                                             \
    check(#name, name, 0);
