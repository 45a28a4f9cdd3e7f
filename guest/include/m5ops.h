/* m5ops for guest programs, with gem5's names and encoding. On real hardware each raises SIGILL. */
#pragma once

#include <stdint.h>

/* `function` must be a constant. */
#define M5_CALL(function, a, b, c, d, e, f)                                                        \
    __extension__({                                                                                \
        const uint64_t m5_in[] = {(uint64_t)(a), (uint64_t)(b), (uint64_t)(c),                     \
                                  (uint64_t)(d), (uint64_t)(e), (uint64_t)(f)};                    \
        uint64_t m5_out;                                                                           \
        register uint64_t m5_r8 __asm__("r8") = m5_in[4];                                          \
        register uint64_t m5_r9 __asm__("r9") = m5_in[5];                                          \
        __asm__ volatile(".byte 0x0f, 0x04; .word %c1"                                             \
                         : "=a"(m5_out)                                                            \
                         : "i"(function), "D"(m5_in[0]), "S"(m5_in[1]), "d"(m5_in[2]),             \
                           "c"(m5_in[3]), "r"(m5_r8), "r"(m5_r9)                                   \
                         : "memory");                                                              \
        m5_out;                                                                                    \
    })

#define M5_CALL2(function, a, b) M5_CALL(function, a, b, 0, 0, 0, 0)

/* Delays and periods are in simulated nanoseconds. */
static inline void m5_exit(uint64_t delay) { M5_CALL2(0x21, delay, 0); }
static inline void m5_fail(uint64_t delay, uint64_t code) { M5_CALL2(0x22, delay, code); }
static inline void m5_reset_stats(uint64_t delay, uint64_t period) {
    M5_CALL2(0x40, delay, period);
}
static inline void m5_dump_stats(uint64_t delay, uint64_t period) { M5_CALL2(0x41, delay, period); }
static inline void m5_dump_reset_stats(uint64_t delay, uint64_t period) {
    M5_CALL2(0x42, delay, period);
}
static inline void m5_checkpoint(uint64_t delay, uint64_t period) { M5_CALL2(0x43, delay, period); }
static inline void m5_switch_cpu(void) { M5_CALL2(0x52, 0, 0); }

/* Simulated nanoseconds since power-on. */
static inline uint64_t m5_rpns(void) { return M5_CALL2(0x07, 0, 0); }

/* The CPU sleeps until an interrupt or m5_wake_cpu() comes, or until the time is up. */
static inline void m5_quiesce(void) { M5_CALL2(0x01, 0, 0); }
static inline void m5_quiesce_ns(uint64_t ns) { M5_CALL2(0x02, ns, 0); }
static inline void m5_quiesce_cycle(uint64_t cycles) { M5_CALL2(0x03, cycles, 0); }
/* How many nanoseconds this CPU slept the last time. */
static inline uint64_t m5_quiesce_time(void) { return M5_CALL2(0x04, 0, 0); }
static inline void m5_wake_cpu(uint64_t cpu) { M5_CALL2(0x09, cpu, 0); }

/* The two numbers hold the characters of a key. With none, this is `wrongpath run --init-param`. */
static inline uint64_t m5_init_param(uint64_t key1, uint64_t key2) {
    return M5_CALL2(0x30, key1, key2);
}
static inline void m5_panic(void) { M5_CALL2(0x54, 0, 0); }

/* What lies between these two is the measured region. */
static inline void m5_work_begin(uint64_t work, uint64_t thread) { M5_CALL2(0x5a, work, thread); }
static inline void m5_work_end(uint64_t work, uint64_t thread) { M5_CALL2(0x5b, work, thread); }

static inline uint64_t m5_sum(uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
                              uint64_t f) {
    return M5_CALL(0x23, a, b, c, d, e, f);
}

/*
 * The simulator takes no page faults for the guest, so touch a buffer before passing it. These
 * return the bytes moved, or -1.
 */
static inline uint64_t m5_write_file(const void* buffer, uint64_t length, uint64_t offset,
                                     const char* name) {
    return M5_CALL(0x4f, buffer, length, offset, name, 0, 0);
}
static inline uint64_t m5_read_file(void* buffer, uint64_t length, uint64_t offset) {
    return M5_CALL(0x50, buffer, length, offset, 0, 0, 0);
}

/* The rest are wrongpath's own. */

enum wp_stream { WP_STDOUT = 1, WP_STDERR, WP_FACTS, WP_FETCHED };

static inline void wp_send(enum wp_stream stream, const void* buffer, uint64_t length) {
    M5_CALL(0x7700, stream, buffer, length, 0, 0, 0);
}
/*
 * The bytes read from the host's standard input, or 0 at its end. Unless told to wait, it may say
 * that there are none yet, in one of three ways: nothing but this question has stirred since the
 * last one, nothing has for a very long time, or some other program has run.
 */
enum { WP_NOTHING_YET = -1, WP_LONG_IDLE = -2, WP_OTHERS_RAN = -3 };
static inline int64_t wp_receive(void* buffer, uint64_t length, int wait) {
    return (int64_t)M5_CALL(0x7701, buffer, length, wait, 0, 0, 0);
}
static inline void wp_program_starts(void) { M5_CALL2(0x7702, 0, 0); }
static inline void wp_program_ended(int status) { M5_CALL2(0x7703, status, 0); }

/* For the launcher. src/python/wrongpath/machine/launcher.py explains the first two. */
static inline void wp_launcher_listens(void) { M5_CALL2(0x770c, 0, 0); }
static inline void wp_input_fed(void) { M5_CALL2(0x770d, 0, 0); }
static inline void wp_input_awaited(int awaited) { M5_CALL2(0x770e, awaited, 0); }
static inline void wp_files_fill_memory(void) { M5_CALL2(0x770f, 0, 0); }

/* Has the engine record wrong-path reads of a range within one page. */
static inline void wp_watch(const void* start, uint64_t length) { M5_CALL2(0x7704, start, length); }
static inline void wp_watch_physical(uint64_t start, uint64_t length) {
    M5_CALL2(0x7705, start, length);
}

/* For the rest of the run, the host serves only what a program needs to print and to end. */
static inline void wp_seal(void) { M5_CALL2(0x7708, 0, 0); }

/* For guest/tools/switcher.c. The mode is -1 if it is to stay as it is. */
static inline int64_t wp_wanted_mode(void) { return (int64_t)M5_CALL2(0x7706, 0, 0); }
static inline void wp_mode_refused(void) { M5_CALL2(0x7707, 0, 0); }

/* For init. Until wp_booted(), nothing in the guest depends on the mode or on the secret. */
static inline void wp_booted(void) { M5_CALL2(0x7709, 0, 0); }
static inline uint64_t wp_first_mode(void) { return M5_CALL2(0x770a, 0, 0); }
static inline uint64_t wp_seed(void) { return M5_CALL2(0x7712, 0, 0); }
/* As m5_read_file(), but refused once the program has started. */
static inline int64_t wp_read_secret(void* buffer, uint64_t length, uint64_t offset) {
    return (int64_t)M5_CALL(0x770b, buffer, length, offset, 0, 0, 0);
}
/* The same for a file that did not fit into the initramfs. */
static inline int64_t wp_read_late_file(uint64_t number, void* buffer, uint64_t length,
                                        uint64_t offset) {
    return (int64_t)M5_CALL(0x7711, number, buffer, length, offset, 0, 0);
}
/* Makes these 64 KiB of a file answer as the window of m5ops does, wherever they are mapped. */
static inline void wp_stand_in_for_window(void* pages) { M5_CALL2(0x7710, pages, 0); }
