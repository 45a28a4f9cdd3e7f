/*
 * Replaces the C library's allocator, whose state would differ from turn to turn. This one gives
 * each turn the same addresses, and makes no system call.
 */
#include <err.h>
#include <stdlib.h>
#include <string.h>

#include "programs.h"

enum { HEAP_BYTES = 64 << 20, GRAIN = 16, SMALL_SIZES = 512 };

struct block {
    size_t grains;
    struct block* next_free;
};

static char heap[HEAP_BYTES] __attribute__((aligned(4096)));
static size_t kept, used;
/* A list for each small size, and a last one for all the others. */
static struct block* free_blocks[SMALL_SIZES + 1];

const char* heap_top(void) { return heap + used; }

void keep_heap(void) { kept = used; }

void reset_heap(void) {
    used = kept;
    memset(free_blocks, 0, sizeof free_blocks);
}

static void* allocate(size_t bytes) {
    const size_t grains = (smaller(bytes, HEAP_BYTES) + GRAIN - 1) / GRAIN;
    struct block** link = &free_blocks[smaller(grains, SMALL_SIZES)];
    while (*link && (*link)->grains != grains) link = &(*link)->next_free;
    struct block* block = *link;
    if (block) {
        *link = block->next_free;
        return block + 1;
    }
    block = (struct block*)(heap + used);
    used += sizeof *block + grains * GRAIN;
    if (used > HEAP_BYTES) errx(1, "the heap is full");
    block->grains = grains;
    return block + 1;
}

void* malloc(size_t bytes) { return allocate(bytes); }

void* calloc(size_t count, size_t each) {
    const size_t bytes = smaller(count, HEAP_BYTES) * smaller(each, HEAP_BYTES);
    return memset(allocate(bytes), 0, bytes);
}

void free(void* memory) {
    if (!memory) return;
    struct block* block = (struct block*)memory - 1;
    struct block** list = &free_blocks[smaller(block->grains, SMALL_SIZES)];
    block->next_free = *list;
    *list = block;
}

void* realloc(void* memory, size_t bytes) {
    if (!memory) return allocate(bytes);
    const size_t had = ((struct block*)memory - 1)->grains * GRAIN;
    if (bytes <= had) return memory;
    void* larger = memcpy(allocate(bytes), memory, had);
    free(memory);
    return larger;
}
