/*
 * programs host|guest ROUNDS [NAME...]: runs the programs in turn, and keeps each slice's least
 * time.
 *
 * The first line printed has a checksum of the routines that the C library has chosen for this CPU,
 * and the cycles of a yardstick. Each other is NAME CHECKSUM YARDSTICK SLICE..., in ticks of the
 * TSC.
 */
#include <elf.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <ucontext.h>
#include <x86intrin.h>

#include "m5ops.h"
#include "programs.h"
#include "tasks.h"

enum { MOST_PROGRAMS = 32, MOST_SLICES = 256, YARDSTICK_ADDS = 100000, BUSY_ROUNDS = 1500000 };

struct range {
    const char *start, *end;
};

struct timing {
    const struct program* program;
    struct range prepared, scratch;
    uint64_t checksum;
    size_t slices;
    uint64_t least[MOST_SLICES];
    uint64_t least_yardstick;
};

/* The linker defines these. */
extern const struct program __start_programs[], __stop_programs[];
extern const Elf64_Rela __rela_iplt_start[], __rela_iplt_end[];
extern const char __executable_start[], __etext[];

static struct timing timings[MOST_PROGRAMS];
static size_t program_count;
static long rounds;
static int in_guest;

static struct {
    struct timing* timing;
    size_t slices;
    uint64_t checksum, slice_began;
} turn;

/* Lua seeds its hash tables with the time, so the work would vary. */
time_t __wrap_time(time_t* now) { return now ? *now = 0 : 0; }

void require(int succeeded, const char* call) {
    if (!succeeded) errx(1, "%s failed", call);
}

static uint64_t ticks(void) {
    _mm_lfence();
    const uint64_t now = __rdtsc();
    _mm_lfence();
    return now;
}

static uint64_t folded(uint64_t checksum, const void* data, size_t bytes) {
    const uint64_t odd = 0x9e3779b97f4a7c15;
    const uint8_t* at = data;
    for (uint64_t word; bytes >= sizeof word; bytes -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        checksum = (__rolq(checksum, 23) ^ word) * odd;
    }
    for (; bytes; --bytes) checksum = (__rolq(checksum, 23) ^ *at++) * odd;
    return checksum;
}

void end_slice(const void* result, size_t bytes) {
    const uint64_t elapsed = ticks() - turn.slice_began;
    if (turn.slices == MOST_SLICES) errx(1, "%s has too many slices", turn.timing->program->name);
    uint64_t* least = &turn.timing->least[turn.slices++];
    *least = smaller(*least, elapsed);
    turn.checksum = folded(turn.checksum, result, bytes);
    turn.slice_began = ticks();
}

static void read_through(struct range range) {
    for (const volatile char* line = range.start; line < range.end; line += 64) (void)*line;
}

/*
 * The host shares its L3 with neighbours, who decide how much of a program survives a round. So
 * each turn starts with its data and code in the L3: the code is much larger than an L2.
 */
static void fill_l3(const struct timing* timing) {
    read_through(timing->prepared);
    read_through(timing->scratch);
    read_through((struct range){__executable_start, __etext});
}

static void read_constants(void) {
    const Elf64_Ehdr* file = (const Elf64_Ehdr*)__executable_start;
    const Elf64_Phdr* segments = (const Elf64_Phdr*)(__executable_start + file->e_phoff);
    for (const Elf64_Phdr* each = segments; each < segments + file->e_phnum; ++each) {
        const char* start = __executable_start + (each->p_vaddr - (uintptr_t)__executable_start);
        if (each->p_type == PT_LOAD && each->p_flags == PF_R)
            read_through((struct range){start, start + each->p_memsz});
    }
}

/*
 * A Zen 3 holds back a sudden rise of its activity for about a millisecond, which is a whole turn.
 * This keeps the core busy for twice as long, without a branch to learn or a second line to hold.
 */
static void bring_up_to_speed(void) {
    static uint64_t line[2];
    for (long n = 0; n < BUSY_ROUNDS; ++n)
        __asm__ volatile(".rept 4; mov (%0), %%r8; add %%r8, %%r9; mov %%r10, 8(%0);"
                         "xor %%r10, %%r11; lea 1(%%r8), %%rcx; .endr"
                         :
                         : "r"(line)
                         : "r8", "r9", "r10", "r11", "rcx", "memory");
}

/*
 * The guest has no power to manage, and no neighbours to push the constants out of its L3. On the
 * host, one pass over lines that came from DRAM does not leave them all there.
 */
static void get_ready(const struct timing* timing) {
    if (!in_guest) {
        bring_up_to_speed();
        read_constants();
        fill_l3(timing);
    }
    fill_l3(timing);
}

static void take_turn(struct timing* timing) {
    reset_heap();
    timing->scratch.start = heap_top();
    seed_random(1);
    turn.timing = timing;
    turn.slices = 0;
    turn.checksum = 1;
    turn.slice_began = ticks();
    timing->program->run();
    timing->scratch.end = heap_top();
    if (timing->slices && (timing->slices != turn.slices || timing->checksum != turn.checksum))
        errx(1, "%s did other work than at its last turn", timing->program->name);
    timing->slices = turn.slices;
    timing->checksum = turn.checksum;
}

/* The TSC is not the core's clock. A dependent addition takes one cycle on every CPU. */
static uint64_t yardstick_ticks(void) {
    uint64_t sum = 0;
    const uint64_t began = ticks();
    for (int n = 0; n < YARDSTICK_ADDS / 100; ++n)
        __asm__ volatile(".rept 100; add %1, %0; .endr" : "+r"(sum) : "r"(began));
    return ticks() - began;
}

static uint64_t chosen_routines(void) {
    uint64_t checksum = 1;
    for (const Elf64_Rela* slot = __rela_iplt_start; slot != __rela_iplt_end; ++slot)
        // NOLINTNEXTLINE(performance-no-int-to-ptr): a relocation holds its address as a number
        checksum = folded(checksum, (const void*)slot->r_offset, sizeof(void*));
    return checksum;
}

/* A first turn faults the memory in. The guest needs no timing for any of this. */
static void prepare_all(void) {
    if (in_guest) m5_switch_cpu();
    for (size_t n = 0; n < program_count; ++n) {
        seed_random((uint64_t)(timings[n].program - __start_programs) + 2);
        timings[n].prepared.start = heap_top();
        if (timings[n].program->prepare) timings[n].program->prepare();
        timings[n].prepared.end = heap_top();
    }
    keep_heap();
    for (size_t n = 0; n < program_count; ++n) {
        take_turn(&timings[n]);
        memset(timings[n].least, 0xff, sizeof timings[n].least);
        timings[n].least_yardstick = UINT64_MAX;
    }
    if (in_guest) m5_switch_cpu();
}

static void measure_all(void) {
    prepare_all();
    for (long round = 1; round <= rounds; ++round) {
        const int counted = in_guest && round == rounds;
        for (size_t n = 0; n < program_count; ++n) {
            get_ready(&timings[n]);
            if (counted) m5_work_begin(n, 0);
            take_turn(&timings[n]);
            if (counted) m5_work_end(n, 0);
            timings[n].least_yardstick = smaller(timings[n].least_yardstick, yardstick_ticks());
        }
    }
}

static void print_all(void) {
    printf("%016" PRIx64 " %d\n", chosen_routines(), YARDSTICK_ADDS);
    for (const struct timing* timing = timings; timing < timings + program_count; ++timing) {
        printf("%s %016" PRIx64 " %" PRIu64, timing->program->name, timing->checksum,
               timing->least_yardstick);
        for (size_t n = 0; n < timing->slices; ++n) printf(" %" PRIu64, timing->least[n]);
        printf("\n");
    }
}

static void choose(const char* name) {
    const size_t before = program_count;
    for (const struct program* program = __start_programs; program != __stop_programs; ++program) {
        if (name && strcmp(name, program->name) != 0) continue;
        if (program_count == MOST_PROGRAMS) errx(2, "too many programs");
        timings[program_count++].program = program;
    }
    if (program_count == before) errx(2, "there is no program %s", name);
}

int main(int argc, char** argv) {
    rounds = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    if (rounds < 1) errx(2, "usage: programs host|guest ROUNDS [NAME...]");
    in_guest = strcmp(argv[1], "guest") == 0;
    if (argc == 3) choose(NULL);
    for (int n = 3; n < argc; ++n) choose(argv[n]);
    pin_to(sched_getcpu());
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0); /* so that both sides use small pages */

    /* The kernel's stack for us is at another address in every run. */
    static char stack[1 << 20] __attribute__((aligned(4096)));
    static ucontext_t measuring, done;
    getcontext(&measuring);
    measuring.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    measuring.uc_link = &done;
    makecontext(&measuring, measure_all, 0);
    if (swapcontext(&done, &measuring) != 0) err(1, "swapcontext");
    print_all();
    return 0;
}
