/*
 * A machine that has run for a while hands out its pages in no order, and starts a program at any
 * moment between two ticks. A fresh guest does neither, so each seed but 0 brings that about.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "init.h"
#include "m5ops.h"

enum { PAGE = 4096, PAGES = 4096, TICK_NANOSECONDS = 4000000 };

void vary_placement(void) {
    const uint64_t seed = wp_seed();
    if (seed == 0) return;
    srand48((long)(seed >> 1));
    const size_t bytes = (size_t)PAGES * PAGE;
    char* pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) return;
    madvise(pages, bytes, MADV_NOHUGEPAGE);
    madvise(pages, bytes, MADV_DONTFORK);
    for (size_t n = 0; n < PAGES; ++n) pages[n * PAGE] = 1;
    /* The third that is never drawn stays, so that Linux cannot join the holes up again. */
    for (int n = 0; n < PAGES; ++n) madvise(pages + lrand48() % PAGES * PAGE, PAGE, MADV_DONTNEED);
    nanosleep(&(struct timespec){0, lrand48() % TICK_NANOSECONDS}, NULL);
}
