/*
 * What a wrong path gets through. There is no secret and no victim: each figure is the percentage
 * of rounds in which the program touched a line of its own.
 */
#include <sys/mman.h>
#include <x86intrin.h>

#include "probe.h"
#include "ring.h"
#include "touch.h"

enum { ROUNDS = 100 };

/*
 * Runs `wrong` behind a return that goes elsewhere once `delay` has put zero in RAX. The registers
 * are those of LOAD_LINES, and RAX is zero where the wrong path starts.
 */
#define BEHIND(name, delay, wrong)                                                                 \
    experiment name;                                                                               \
    __asm__(".pushsection .text; .balign 64; " #name ": xor %eax, %eax; " LOAD_LINES               \
            "call 1f; " wrong "; 0: lfence; jmp 0b; .balign 64; 1: " delay                         \
            "; lea 2f(%rip), %rdx; add %rax, %rdx; xor %eax, %eax; mov %rdx, (%rsp); ret; 2: "     \
            "ret; .popsection")
#define ONE_MISS "mov (%r9), %rax"
#define TWO_MISSES "mov (%r10), %rax; mov (%rax), %rax"
#define TOUCH "; movzbl (%r8,%rax), %eax"
#define PAST(name, text) BEHIND(name, TWO_MISSES, text TOUCH)

/* Where the instruction has a result, the address depends on it. */
PAST(own_line, "nop");
PAST(past_mmx, "movq %rax, %mm0; paddd %mm0, %mm0; movq %mm0, %rax");
PAST(past_x87, "fldz; fadd %st, %st; fistpl (%r11); mov (%r11), %eax");
PAST(past_string, "lea 32(%r11), %rsi; lodsb");
PAST(past_rep_string,
     "lea 32(%r11), %rsi; mov %r11, %rdi; mov $8, %ecx; rep movsb; mov %rcx, %rax");
PAST(past_rdtsc, "rdtsc; and $0, %eax");
PAST(past_rdtscp, "rdtscp; and $0, %eax");
PAST(past_popf, "pushf; popf");
PAST(past_locked, "lock add %eax, (%r11)");
PAST(with_locked_result, "lock xadd %eax, 32(%r11)");
PAST(past_division, "xor %edx, %edx; mov $7, %ecx; div %rcx");
PAST(past_lfence, "lfence");
PAST(past_mfence, "mfence");
BEHIND(by_prefetch, TWO_MISSES, "prefetcht0 (%r8)");
BEHIND(by_store, TWO_MISSES, "mov %al, (%r8)");

/* The wrong path needs a line that the return's last load asks for too, two misses later. */
BEHIND(line_of_an_older_load, "mov 8(%rdi), %rax; add (%rax), %r10; " TWO_MISSES,
       "mov (%r9), %rax; " TIMES(6, "imul %rax, %rax") TOUCH);

/* A value is spilled, and half of it is reloaded. The late one outlasts the return by a miss. */
#define SPILL "; mov %rax, (%r11); mov 4(%r11), %eax"
PAST(early_value_spilled, "mov 32(%r11), %rax" SPILL);
BEHIND(late_value_spilled, ONE_MISS,
       "mov (%r9), %rax; add %r10, %rax; mov (%rax), %rax; and $0, %eax" SPILL TOUCH);

static void no_wrong_path(const struct lines* lines) { (void)lines; }

static void cached_after_movnti(const struct lines* lines) {
    (void)ticks_to_load(lines->watched);
    _mm_stream_si32((int*)lines->watched, 0);
    _mm_mfence();
}

/* Each reads the line in RSI if the word at RDI, which may be slow to come, says so. */
void read_if_zero(const uint64_t* word, const uint8_t* line);
void jump_through(const uint64_t* word, const uint8_t* line);
__asm__(".pushsection .text\n"
        ".balign 64; read_if_zero: cmpq $0, (%rdi); jne 1f; movzbl (%rsi), %eax; 1: ret\n"
        ".balign 64; jump_through: lea 1f(%rip), %rax; add (%rdi), %rax; jmp *%rax\n"
        "1: movzbl (%rsi), %eax; ret\n" /* An offset of 3 skips the load. */
        ".popsection");

/* A round that is always the same, so that a predictor with enough history learns its end. */
static void repeat(const struct lines* lines, void (*site)(const uint64_t*, const uint8_t*),
                   int lessons) {
    uint64_t* const word = lines->scratch + 8;
    *word = 0;
    for (int n = 0; n < lessons; ++n) site(word, lines->decoy);
    *word = 3;
    evict(word);
    site(word, lines->watched);
}

static void repeated_direction(const struct lines* lines) { repeat(lines, read_if_zero, 10); }
static void repeated_indirect(const struct lines* lines) { repeat(lines, jump_through, 10); }

BEHIND(store_nowhere, TWO_MISSES, "nop");

/* Changing a page's protection takes it out of the TLBs, and leaves its lines in the caches. */
static uint64_t ticks_after(const struct lines* lines, experiment* round) {
    uint8_t* const page = lines->watched - (uintptr_t)lines->watched % PAGE;
    *lines->watched = 0;
    mprotect(page, PAGE, PROT_READ);
    mprotect(page, PAGE, PROT_READ | PROT_WRITE);
    evict(lines->slow);
    evict(lines->slower);
    round(lines);
    return ticks_to_load(lines->watched);
}

static double percent_translated_by_store(const struct lines* lines) {
    int translated = 0;
    for (int n = 0; n < ROUNDS; ++n) {
        const uint64_t cold = ticks_after(lines, store_nowhere);
        const uint64_t warm = ticks_to_load(lines->watched);
        translated += 2 * ticks_after(lines, by_store) < cold + warm;
    }
    return 100.0 * translated / ROUNDS;
}

void probe_speculation(void) {
    const struct lines lines = make_lines();
#define MEASURE(name) report(#name, percent_touched(&lines, name, ROUNDS))
    MEASURE(no_wrong_path);
    MEASURE(own_line);
    MEASURE(past_mmx);
    MEASURE(past_x87);
    MEASURE(past_string);
    MEASURE(past_rep_string);
    MEASURE(past_rdtsc);
    MEASURE(past_rdtscp);
    MEASURE(past_popf);
    MEASURE(past_locked);
    MEASURE(with_locked_result);
    MEASURE(past_division);
    MEASURE(past_lfence);
    MEASURE(past_mfence);
    MEASURE(by_prefetch);
    MEASURE(by_store);
    MEASURE(line_of_an_older_load);
    MEASURE(early_value_spilled);
    MEASURE(late_value_spilled);
    MEASURE(cached_after_movnti);
    MEASURE(repeated_direction);
    MEASURE(repeated_indirect);
    report("store_warms_tlb", percent_translated_by_store(&lines));
    probe_bypasses(&lines);
    probe_wrong_path_windows(&lines);
}
