/* Just enough of a kernel to run one check at a time, and to print how it ended. */
#pragma once

#include <stdint.h>

enum {
    KERNEL_CS = 0x10,
    KERNEL_DS = 0x18,
    USER_DS = 0x2b,
    USER_CS = 0x33,
    TSS = 0x40,
    LDT = 0x50,
    SHORT_DS = 0x63, /* with base 0x1000 and limit 0x1234 */
};
enum { PRESENT = 1, WRITABLE = 2, USER = 4, ACCESSED = 0x20 };
#define PAGE_ALIGNED __attribute__((aligned(4096)))
#define NO_EXECUTE (1UL << 63)
/* The image is mapped again here, for user mode. */
#define USER_ALIAS 0x40000000UL
/* Two pages that checks map as they like. Two frames hold the bytes 0x11 and 0x22 throughout. */
#define SCRATCH 0x80000000UL
enum { FRAME_11 = 0x180000, FRAME_22 = 0x181000 };

struct frame {
    uint64_t vector, error, rip, cs, rflags, rsp, ss;
};

extern uint64_t scratch_table[512];
extern uint64_t idt[256][2];
/* Called for a trap before it is reported. What it returns is printed too. */
extern uint64_t (*inspect)(const struct frame* frame);
/* Called after a check, before the system is reset. */
extern void (*clean_up)(void);

/* Prints "NAME: VALUE" if `body` returns, or "NAME: vector V error E [at CR2] [saw X]". */
void check(const char* name, uint64_t (*body)(void), int ring);
void run_checks(void);

#define ASM(...) __asm__ volatile(__VA_ARGS__)
#define READ(name)                                                                                 \
    __extension__({                                                                                \
        uint64_t read_value;                                                                       \
        ASM("mov %%" #name ", %0" : "=r"(read_value));                                             \
        read_value;                                                                                \
    })
#define WRITE(name, value) ASM("mov %0, %%" #name ::"r"((uint64_t)(value)) : "memory")

static inline uint64_t read_msr(uint32_t number) {
    uint64_t low = 0;
    uint64_t high = 0;
    ASM("rdmsr" : "=a"(low), "=d"(high) : "c"(number));
    return high << 32 | low;
}

static inline void write_msr(uint32_t number, uint64_t value) {
    ASM("wrmsr" ::"c"(number), "a"((uint32_t)value), "d"(value >> 32) : "memory");
}

static inline volatile uint8_t* at(uint64_t address) {
    return (volatile uint8_t*)address; /* NOLINT(performance-no-int-to-ptr) */
}
