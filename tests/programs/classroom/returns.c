/* A return that goes elsewhere than the RSB says, because its address is popped or overwritten. */
#include "classroom.h"

#ifdef FLUSHED
#define DELAY "clflush (%rsp); mfence;"
#else
#define DELAY
#endif

/* These never come back to the instruction after their call. */
void pop_frame(void);
void skip_to(void* address);
__asm__(".pushsection .text;"
        "pop_frame: mov %rbp, %rsp; pop %rbp;" DELAY "ret;"
        "skip_to: mov %rdi, (%rsp);" DELAY "ret;"
        ".popsection");

/* It is global so that abandoned() has no register to restore but its frame pointer. */
const char* text;

APART __attribute__((optimize("no-omit-frame-pointer"))) void abandoned(void) {
#ifdef POPPED
    pop_frame();
#else
    extern char skipped[];
    skip_to(skipped);
#endif
    BARRIER();
    sink &= probe[(uint8_t)*text * STRIDE];
    __asm__ volatile("skipped:" ::: "memory");
}

static void one_round(size_t offset) {
    text = &planted[offset];
    flush_probe();
    _mm_mfence();
    abandoned();
    scan(181);
}

int main(int argc, char** argv) { return demonstrate(argc, argv, one_round); }
