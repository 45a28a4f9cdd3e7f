/* Uses m5ops from C, in the form that its second argument asks for. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "m5_mmap.h"

#define OP(name) (m5_mem ? m5_##name##_addr : m5_##name)

/* Prints how long it took by m5_rpns(), and by m5_quiesce_time(). */
static void sleep_by(void (*quiesce)(uint64_t), uint64_t amount) {
    usleep(1); /* so that the next timer tick is not about to come */
    const uint64_t start = OP(rpns)();
    quiesce(amount);
    const uint64_t took = OP(rpns)() - start;
    printf("%lu %lu\n", took, OP(quiesce_time)());
}

static void until_interrupt(uint64_t unused) { (void)unused, OP(quiesce)(); }

int main(int argc, char** argv) {
    if (argc > 2) map_m5_mem();
    if (strcmp(argv[1], "quiesce") == 0) {
        sleep_by(OP(quiesce_ns), 50000);
        sleep_by(OP(quiesce_cycle), 64000);
        sleep_by(until_interrupt, 0);
        sleep_by(OP(quiesce_ns), 1000000000);
    } else if (strcmp(argv[1], "sums") == 0) {
        uint64_t total = 0;
        OP(work_begin)(0, 0);
        for (uint64_t n = 0; n < 500; ++n) total = OP(sum)(total, n, 1, 2, 3, 4);
        OP(checkpoint)(0, 0);
        OP(work_end)(0, 0);
        printf("%lu\n", OP(sum)(total, 0, 0, 0, 0, 0));
    } else {
        dprintf(1, "before\n");
        OP(fail)(0, 3);
        for (;;) dprintf(1, "after\n");
    }
    return 0;
}
