/* timing KERNEL: a loop of 10,000 iterations whose cost is known from the profile alone. */
#include <stdlib.h>
#include <string.h>

#include "m5ops.h"

enum { ITERATIONS = 10000 };

#define LOOP(body)                                                                                 \
    __asm__ volatile("mov %[n], %%ecx; .balign 64; 1: " body "; dec %%ecx; jnz 1b"                 \
                     : "+S"(*pointer)                                                              \
                     : [n] "i"(ITERATIONS)                                                         \
                     : "rax", "rcx", "rdx", "r8", "r9", "memory", "cc")
#define TEN(text) ".rept 10; " text "; .endr"

static void kernel(const char* name, void** pointer) {
    if (strcmp(name, "dependent-adds") == 0) LOOP(TEN("add %%rdx, %%rax"));
    if (strcmp(name, "dependent-multiplies") == 0) LOOP(TEN("imul %%rdx, %%rax"));
    if (strcmp(name, "independent-multiplies") == 0) LOOP(TEN("imul $3, %%rdx, %%rax"));
    if (strcmp(name, "nops") == 0) LOOP(".rept 39; nop; .endr");
    if (strcmp(name, "zero-idiom") == 0) LOOP("imul %%rax, %%rax; xor %%eax, %%eax; nop");
    if (strcmp(name, "forwarding") == 0) LOOP(TEN("mov %%rax, 8(%%rsi); mov 8(%%rsi), %%rax"));
    if (strcmp(name, "chase") == 0) LOOP("mov (%%rsi), %%rsi");
    if (strcmp(name, "flushed") == 0) LOOP("clflush (%%rsi); mov (%%rsi), %%rsi");
    if (strcmp(name, "indirect") == 0) LOOP("lea 2f(%%rip), %%rax; jmp *%%rax; int3; 2: nop");
    /* The red zone is stepped over, since these two push. */
    if (strcmp(name, "return") == 0)
        LOOP("sub $128, %%rsp; call 2f; jmp 3f; 2: ret; 3: add $128, %%rsp");
    if (strcmp(name, "retpoline") == 0)
        LOOP("sub $128, %%rsp; lea 3f(%%rip), %%rax; call 2f; 4: pause; lfence; jmp 4b;"
             "2: mov %%rax, (%%rsp); ret; 3: add $128, %%rsp");
    if (strcmp(name, "late-store-address") == 0)
        LOOP("imul $0, %%rdx, %%rax; mov %%r8, 16(%%rsi, %%rax); mov 32(%%rsi), %%rdx");
}

/* A random cycle through that many cache lines, which no prefetcher follows. */
static void* ring(size_t lines) {
    struct line {
        struct line* next;
        char rest[56];
    }* all = aligned_alloc(4096, lines * sizeof *all);
    for (size_t n = 0; n < lines; ++n) all[n].next = &all[n];
    for (size_t n = lines - 1; n > 0; --n) {
        struct line* other = &all[(size_t)random() % n];
        struct line* held = other->next;
        other->next = all[n].next;
        all[n].next = held;
    }
    return all;
}

int main(int argc, char** argv) {
    if (argc < 2) return 2;
    void* pointer = ring(argc > 2 ? strtoul(argv[2], NULL, 10) : 1);
    kernel(argv[1], &pointer);
    m5_work_begin(0, 0);
    kernel(argv[1], &pointer);
    m5_work_end(0, 0);
    return 0;
}
