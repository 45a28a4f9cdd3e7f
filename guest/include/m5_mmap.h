/*
 * The memory-mapped form of the m5ops, with gem5's names. Call map_m5_mem() first, and then an m5op
 * with `_addr` after its name.
 */
#pragma once

#include <err.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "m5ops.h"

#define M5OP_ADDR 0xffff0000UL
#define M5_WINDOW_BYTES 0x10000UL

/* Weak, so that all files of a program share them. */
__attribute__((weak)) uint64_t m5op_addr = M5OP_ADDR;
__attribute__((weak)) void* m5_mem;

static inline void map_m5_mem(void) {
    const int file = open("/dev/mem", O_RDWR | O_SYNC);
    if (file < 0) err(1, "/dev/mem");
    m5_mem = mmap(0, M5_WINDOW_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, (off_t)m5op_addr);
    if (m5_mem == MAP_FAILED) err(1, "/dev/mem");
    close(file);
}

static inline void unmap_m5_mem(void) {
    munmap(m5_mem, M5_WINDOW_BYTES);
    m5_mem = 0;
}

/* A load from the window calls the function, with the arguments that are in the registers. */
static inline uint64_t m5_load(unsigned function, uint64_t a, uint64_t b, uint64_t c, uint64_t d,
                               uint64_t e, uint64_t f) {
    uint64_t result = (uint64_t)m5_mem + (function << 8);
    register uint64_t r8 __asm__("r8") = e;
    register uint64_t r9 __asm__("r9") = f;
    __asm__ volatile("mov (%0), %0"
                     : "+a"(result)
                     : "D"(a), "S"(b), "d"(c), "c"(d), "r"(r8), "r"(r9)
                     : "memory");
    return result;
}

static inline uint64_t m5_load2(unsigned function, uint64_t a, uint64_t b) {
    return m5_load(function, a, b, 0, 0, 0, 0);
}

static inline void m5_exit_addr(uint64_t delay) { m5_load2(0x21, delay, 0); }
static inline void m5_fail_addr(uint64_t delay, uint64_t code) { m5_load2(0x22, delay, code); }
static inline void m5_reset_stats_addr(uint64_t delay, uint64_t period) {
    m5_load2(0x40, delay, period);
}
static inline void m5_dump_stats_addr(uint64_t delay, uint64_t period) {
    m5_load2(0x41, delay, period);
}
static inline void m5_dump_reset_stats_addr(uint64_t delay, uint64_t period) {
    m5_load2(0x42, delay, period);
}
static inline void m5_checkpoint_addr(uint64_t delay, uint64_t period) {
    m5_load2(0x43, delay, period);
}
static inline void m5_switch_cpu_addr(void) { m5_load2(0x52, 0, 0); }
static inline uint64_t m5_rpns_addr(void) { return m5_load2(0x07, 0, 0); }
static inline void m5_quiesce_addr(void) { m5_load2(0x01, 0, 0); }
static inline void m5_quiesce_ns_addr(uint64_t ns) { m5_load2(0x02, ns, 0); }
static inline void m5_quiesce_cycle_addr(uint64_t cycles) { m5_load2(0x03, cycles, 0); }
static inline uint64_t m5_quiesce_time_addr(void) { return m5_load2(0x04, 0, 0); }
static inline void m5_wake_cpu_addr(uint64_t cpu) { m5_load2(0x09, cpu, 0); }
static inline uint64_t m5_init_param_addr(uint64_t key1, uint64_t key2) {
    return m5_load2(0x30, key1, key2);
}
static inline void m5_panic_addr(void) { m5_load2(0x54, 0, 0); }
static inline void m5_work_begin_addr(uint64_t work, uint64_t thread) {
    m5_load2(0x5a, work, thread);
}
static inline void m5_work_end_addr(uint64_t work, uint64_t thread) {
    m5_load2(0x5b, work, thread);
}
static inline uint64_t m5_sum_addr(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
                                   uint64_t f) {
    return m5_load(0x23, a, b, c, d, e, f);
}
static inline uint64_t m5_write_file_addr(const void* buffer, uint64_t length, uint64_t offset,
                                          const char* name) {
    return m5_load(0x4f, (uint64_t)buffer, length, offset, (uint64_t)name, 0, 0);
}
static inline uint64_t m5_read_file_addr(void* buffer, uint64_t length, uint64_t offset) {
    return m5_load(0x50, (uint64_t)buffer, length, offset, 0, 0, 0);
}
