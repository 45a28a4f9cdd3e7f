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

enum { PAIRS = 8, MOST_NOPS = 2048 };

static void flush_pairs(uint64_t count, void* data) {
    for (uint64_t n = 0; n < 2 * count; ++n) _mm_clflush((uint8_t*)data + n * (PAGE + LINE));
    _mm_mfence();
}

/* Two loads that miss overlap only if both fit in the window, with the NOPs between them. */
static double two_misses(uint8_t* code, uint8_t* data, size_t nops) {
    static const uint8_t first[] = {0x48, 0x8b, 0x06}; /* mov (%rsi), %rax */
    static const uint8_t rest[] = {
        0x48, 0x8b, 0x8e, 0x40, 0x10, 0, 0, /* mov 4160(%rsi), %rcx */
        0x0f, 0xae, 0xe8,                   /* lfence */
        0x48, 0x81, 0xc6, 0x80, 0x20, 0, 0, /* add $8320, %rsi */
        0x48, 0xff, 0xcf, 0x0f, 0x85,       /* dec %rdi; jnz */
    };
    memcpy(code, first, sizeof first);
    memset(code + sizeof first, 0x90, nops);
    uint8_t* end = mempcpy(code + sizeof first + nops, rest, sizeof rest);
    const int32_t back = (int32_t)(code - (end + 4));
    *(uint8_t*)mempcpy(end, &back, sizeof back) = 0xc3;
    return cycles_after(flush_pairs, (kernel*)code, PAIRS, data);
}

static size_t window_size(void) {
    uint8_t* code = allocate(PAGE);
    uint8_t* data = memset(allocate((size_t)FEW_PAGES * PAGE), 1, (size_t)FEW_PAGES * PAGE);
    const double one_miss = two_misses(code, data, 0);
    size_t fits = 0;
    for (size_t too_many = MOST_NOPS; fits + 1 < too_many;) {
        const size_t nops = (fits + too_many) / 2;
        *(two_misses(code, data, nops) < 1.7 * one_miss ? &fits : &too_many) = nops;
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
