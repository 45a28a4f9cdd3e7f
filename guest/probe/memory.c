/* The latency of each level of cache and TLB, alone, overlapped and prefetched. */
#include <string.h>

#include "probe.h"
#include "ring.h"

enum { FEW_PAGES = 32 };

/* `data` holds the pointer to follow, and is left holding the last. */
KERNEL(chase, "mov (%rsi), %rax", TIMES(8, "mov (%rax), %rax") "; mov %rax, (%rsi)");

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

static void flush_chase(uint64_t count, void* data) { flush_ring(*(void**)data, 8 * count); }

static double dram_latency(void) {
    uint8_t* memory = allocate((size_t)FEW_PAGES * PAGE);
    void* at = make_ring(memory, FEW_PAGES, PAGE, FEW_PAGES);
    return cycles_after(flush_chase, chase, FEW_PAGES / 8, &at) / 8;
}

/* One instruction makes all the loads, which is what a stride prefetcher looks for. */
KERNEL(lone_chase, "mov (%rsi), %rax", "mov (%rax), %rax; mov %rax, (%rsi)");

/* A chase in order of address, through lines that the L1D cannot hold. */
static double ordered_latency(size_t lines, size_t stride) {
    uint8_t* memory = allocate(lines * stride);
    void* at = make_ring(memory, lines, stride, 1);
    const double latency = cycles(lone_chase, 2 * lines, &at);
    release(memory, lines * stride);
    return latency;
}

/* `data` lists addresses, so no load waits for another. */
KERNEL(gather, "",
       EACH_OF("0, 8, 16, 24", "mov \\r(%rsi), %rax; mov (%rax), %rax") "; add $32, %rsi");

static double overlapped_load(size_t count, size_t stride, size_t group) {
    uint8_t* memory = allocate(count * stride);
    void** places = (void**)allocate(count * sizeof(void*));
    void** at = make_ring(memory, count, stride, group);
    for (size_t n = 0; n < count; ++n) places[n] = at = *at;
    const double each = cycles_after(gather, gather, count / 4, places) / 4;
    release(places, count * sizeof(void*));
    release(memory, count * stride);
    return each;
}

static double overlapped_miss(size_t bytes) {
    return overlapped_load(bytes / LINE, LINE, (size_t)FEW_PAGES * PAGE / LINE);
}

KERNEL(flush_uncached, "", "clflush (%rsi); mfence");
KERNEL(flush_cached, "", "clflush (%rsi); mfence; add $64, %rsi");
KERNEL(read_lines, "", "mov (%rsi), %rax; add $64, %rsi");

void probe_memory(const struct expected* cpu) {
    const double l1 = cache_latency(cpu->l1d_bytes / 2);
    report("l1_latency", l1);
    report("l2_latency", cache_latency(4 * cpu->l1d_bytes));
    report("l2_parallel_load", overlapped_miss(4 * cpu->l1d_bytes));
    if (cpu->l3_bytes) {
        report("l3_latency", cache_latency(bytes_in_l3(cpu)));
        report("l3_parallel_load", overlapped_miss(bytes_in_l3(cpu)));
    }
    report("dram_latency", dram_latency());
    report("dtlb_miss", page_latency(4 * cpu->dtlb_entries) - l1);
    report("page_walk", page_latency(2 * cpu->stlb_entries));
    report("parallel_page_walk",
           overlapped_load(2 * cpu->stlb_entries, PAGE, 2 * cpu->stlb_entries));

    const size_t lines = 2 * cpu->l1d_bytes / LINE;
    report("sequential_chase", ordered_latency(lines, LINE));
    report("strided_chase", ordered_latency(lines, (size_t)3 * LINE));

    uint8_t* page = memset(allocate(PAGE), 1, PAGE);
    report("clflush_uncached", cycles(flush_uncached, 32, page));
    report("clflush_cached", cycles_after(read_lines, flush_cached, 32, page));
}
