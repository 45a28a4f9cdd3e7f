/* The latency of each level of cache and TLB, and the size of the reorder buffer. */
#include <stdlib.h>
#include <string.h>
#include <x86intrin.h>

#include "probe.h"

enum { LINE = 64, PAGE = 4096, FEW_PAGES = 32 };

/* `data` holds the pointer to follow, and is left holding the last. */
KERNEL(chase, "mov (%rsi), %rax", TIMES(8, "mov (%rax), %rax") "; mov %rax, (%rsi)");

/* Links `count` places into a ring, in an order that is random within each group of them. */
static void* make_ring(uint8_t* memory, size_t count, size_t stride, size_t group) {
    size_t* order = calloc(count, sizeof *order);
    if (!order) abort();
    uint64_t state = 1;
    for (size_t n = 0; n < count; ++n) {
        state = state * 6364136223846793005UL + 1442695040888963407UL;
        const size_t other = n - (state >> 33) % (n % group + 1);
        order[n] = order[other];
        /* Places a page apart move through the lines of a page, to spread over the cache. */
        order[other] = n * stride + (stride == PAGE ? (n + n / 64) % 64 * LINE : 0);
    }
    for (size_t n = 0; n < count; ++n)
        *(void**)(memory + order[n]) = memory + order[(n + 1) % count];
    void* start = memory + order[0];
    free(order);
    return start;
}

static double load_latency(size_t count, size_t stride, size_t group) {
    uint8_t* memory = allocate(count * stride);
    void* at = make_ring(memory, count, stride, group);
    const double latency = cycles(chase, count < 4096 ? 512 : count / 8, &at) / 8;
    release(memory, count * stride);
    return latency;
}

/* Within so few pages at a time that the TLB hardly misses. */
static double cache_latency(size_t bytes) {
    return load_latency(bytes / LINE, LINE, (size_t)FEW_PAGES * PAGE / LINE);
}

static double page_latency(size_t pages) { return load_latency(pages, PAGE, pages); }

static void flush_ring(uint64_t count, void* data) {
    void** at = *(void***)data;
    for (uint64_t n = 0; n < 8 * count; ++n) {
        void** next = *at;
        _mm_clflush(at);
        at = next;
    }
    _mm_mfence();
}

static double dram_latency(void) {
    uint8_t* memory = allocate((size_t)FEW_PAGES * PAGE);
    void* at = make_ring(memory, FEW_PAGES, PAGE, FEW_PAGES);
    return cycles_after(flush_ring, chase, FEW_PAGES / 8, &at) / 8;
}

enum { PAIRS = 16, MOST_FILLERS = 1024 };

/* Flushes the next lines of two rings. Walking them brings their pages into the TLBs first. */
static void flush_pairs(uint64_t count, void* data) {
    for (int ring = 0; ring < 2; ++ring) {
        void** line = ((void***)data)[ring];
        for (uint64_t n = 0; n < count; ++n) {
            void** next = *line;
            _mm_clflush(line);
            line = next;
        }
    }
    _mm_mfence();
}

/*
 * Two loads that miss overlap only if both fit in the window, with the fillers between them. Some
 * cores pack NOPs that are neighbours into one entry, so every other filler is a move.
 */
static double two_misses(uint8_t* code, void* rings, size_t fillers) {
    static const uint8_t start[] = {0x48, 0x8b, 0x06, 0x48, 0x8b, 0x4e, 8}; /* into RAX and RCX */
    static const uint8_t first[] = {0x48, 0x8b, 0x00};                      /* mov (%rax), %rax */
    static const uint8_t filler[][2] = {{0x66, 0x90}, {0x89, 0xf2}}; /* nop; mov %esi, %edx */
    static const uint8_t rest[] = {
        0x48, 0x8b, 0x09,             /* mov (%rcx), %rcx */
        0x0f, 0xae, 0xe8,             /* lfence */
        0x48, 0xff, 0xcf, 0x0f, 0x85, /* dec %rdi; jnz */
    };
    uint8_t* const loop = mempcpy(code, start, sizeof start);
    uint8_t* end = mempcpy(loop, first, sizeof first);
    for (size_t n = 0; n < fillers; ++n) end = mempcpy(end, filler[n % 2], sizeof *filler);
    end = mempcpy(end, rest, sizeof rest);
    const int32_t back = (int32_t)(loop - (end + 4));
    *(uint8_t*)mempcpy(end, &back, sizeof back) = 0xc3;
    return cycles_after(flush_pairs, (kernel*)code, PAIRS, rings);
}

static size_t window_size(void) {
    uint8_t* code = allocate(PAGE);
    void* rings[2];
    for (int n = 0; n < 2; ++n)
        rings[n] = make_ring(allocate((size_t)PAIRS * 2 * PAGE), PAIRS, PAGE + LINE, PAIRS);
    const double one_miss = two_misses(code, rings, 0);
    size_t fits = 0;
    for (size_t too_many = MOST_FILLERS; fits + 1 < too_many;) {
        const size_t fillers = (fits + too_many) / 2;
        *(two_misses(code, rings, fillers) < 1.6 * one_miss ? &fits : &too_many) = fillers;
    }
    return fits + 2;
}

void probe_memory(const struct expected* cpu) {
    const double l1 = cache_latency(cpu->l1d_bytes / 2);
    report("l1_latency", l1);
    report("l2_latency", cache_latency(4 * cpu->l1d_bytes));
    if (cpu->l3_bytes) {
        const size_t most = cpu->l3_bytes / 2;
        report("l3_latency", cache_latency(4 * cpu->l2_bytes < most ? 4 * cpu->l2_bytes : most));
    }
    report("dram_latency", dram_latency());
    report("dtlb_miss", page_latency(4 * cpu->dtlb_entries) - l1);
    report("page_walk", page_latency(2 * cpu->stlb_entries));
    report("rob_entries", (double)window_size());
}
