/*
 * The capacity of each structure that holds instructions in flight. Two loads that miss overlap
 * only if the fillers between them fit, and each kind of filler runs out of another structure.
 */
#include "probe.h"
#include "ring.h"
#include "snippet.h"

enum { PAIRS = 16, MOST_FILLERS = 1000, CODE_BYTES = 2 * PAGE };

/* A register that holds zero may need no entry, which would leave more for the fillers. */
SNIPPET(occupy_registers, EACH_OF("0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
                                  "movq %rsi, %xmm\\r") "; " EACH_OF("0, 1, 2, 3, 4, 5, 6, 7",
                                                                     "movq %rsi, %mm\\r") "; emms");
SNIPPET(load_rings, "mov (%rsi), %rax; mov 8(%rsi), %rcx");
SNIPPET(first_miss, "mov (%rax), %rax");
SNIPPET(first_miss_to_vector, "mov (%rax), %rax; movq %rax, %xmm0");
SNIPPET(second_miss, "mov (%rcx), %rcx");
SNIPPET(second_miss_from_vector,
        "movq %rcx, %xmm2; por %xmm2, %xmm2; movq %xmm2, %rcx; mov (%rcx), %rcx");
SNIPPET(next_pair, "lfence; dec %rdi; {disp32} jnz .");
SNIPPET(leave_pairs, "ret");

SNIPPET(no_operation, "xchg %ax, %ax");
SNIPPET(eliminated_move, "mov %esi, %edx");
SNIPPET(waiting_integer, "lea 1(%rax), %edx");
SNIPPET(waiting_vector, "pshufd $0, %xmm0, %xmm1");
SNIPPET(waiting_load, "mov 8(%rax), %edx");
SNIPPET(integer_result, "lea 1(%rsi), %edx");
SNIPPET(vector_result, "pshufd $0, %xmm3, %xmm1");
SNIPPET(flags_result, "cmp %esi, %edi");
SNIPPET(quick_load, "mov (%rsi), %edx");
SNIPPET(quick_store, "mov %esi, 16(%rsi)");

struct experiment {
    const char* name;
    const struct snippet *first, *even, *odd, *second;
    size_t others; /* entries that the two misses take */
};

static const struct experiment experiments[] = {
    /* Some cores pack NOPs that are neighbours into one entry. */
    {"rob_entries", &first_miss, &no_operation, &eliminated_move, &second_miss, 2},
    {"integer_scheduler_entries", &first_miss, &waiting_integer, &waiting_integer, &second_miss, 1},
    {"load_scheduler_entries", &first_miss, &waiting_load, &waiting_load, &second_miss, 1},
    {"vector_scheduler_entries", &first_miss_to_vector, &waiting_vector, &waiting_vector,
     &second_miss_from_vector, 2},
    /* This includes any queue in front of the vector scheduler. */
    {"waiting_vector_entries", &first_miss_to_vector, &waiting_vector, &waiting_vector,
     &second_miss, 1},
    {"integer_register_entries", &first_miss, &integer_result, &integer_result, &second_miss, 2},
    {"vector_register_entries", &first_miss, &vector_result, &vector_result, &second_miss, 0},
    {"flag_register_entries", &first_miss, &flags_result, &flags_result, &second_miss, 0},
    {"load_queue_entries", &first_miss, &quick_load, &quick_load, &second_miss, 2},
    {"store_queue_entries", &first_miss, &quick_store, &quick_store, &second_miss, 0},
};

static void flush_pairs(uint64_t count, void* rings) {
    for (int n = 0; n < 2; ++n) flush_ring(((void**)rings)[n], count);
}

static double two_misses(const struct experiment* kind, size_t fillers, uint8_t* code,
                         void* rings) {
    uint8_t* const loop = append(append(code, &occupy_registers, 1), &load_rings, 1);
    uint8_t* end = append(loop, kind->first, 1);
    for (size_t n = 0; n < fillers; ++n) end = append(end, n % 2 ? kind->odd : kind->even, 1);
    end = append(append(end, kind->second, 1), &next_pair, 1);
    aim(end, loop);
    append(end, &leave_pairs, 1);
    return cycles_after(flush_pairs, (kernel*)code, PAIRS, rings);
}

static size_t capacity(const struct experiment* kind, uint8_t* code, void* rings) {
    double one_miss = two_misses(kind, 0, code, rings);
    size_t fits = 0;
    for (size_t too_many = MOST_FILLERS; fits + 1 < too_many;) {
        const size_t fillers = (fits + too_many) / 2;
        const double both = two_misses(kind, fillers, code, rings);
        /* A yardstick that a neighbour had slowed would make everything seem to fit. */
        const double again = two_misses(kind, 0, code, rings);
        one_miss = again < one_miss ? again : one_miss;
        *(both < 1.5 * one_miss ? &fits : &too_many) = fillers;
    }
    return fits + kind->others;
}

void probe_window(void) {
    uint8_t* const code = allocate(CODE_BYTES);
    void* rings[3]; /* Stores go to the third. */
    for (int n = 0; n < 2; ++n)
        rings[n] = make_ring(allocate((size_t)PAIRS * 2 * PAGE), PAIRS, PAGE + LINE, PAIRS);
    for (size_t n = 0; n < sizeof experiments / sizeof *experiments; ++n)
        report(experiments[n].name, (double)capacity(&experiments[n], code, rings));
}
