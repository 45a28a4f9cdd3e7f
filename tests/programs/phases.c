/* Three phases that take turns: arithmetic, indirect jumps, and system calls that thin out. */
#include <stdio.h>
#include <unistd.h>

#include "m5ops.h"

static void multiply(int rounds) {
    for (int n = 0; n < rounds; ++n) __asm__ volatile("imul %%rax, %%rax" ::: "rax", "cc");
}

int main(void) {
    const int first = getchar();
    m5_work_begin(0, 0);
    for (int round = 0; round < 6; ++round) {
        multiply(900000);
        for (int n = 0; n < 400000; ++n)
            __asm__ volatile("lea 1f(%%rip), %%rax; jmp *%%rax; int3; 1:" ::: "rax");
        for (int n = 0; n < 1000; ++n) {
            getppid();
            multiply(300 + 100 * round);
        }
    }
    m5_work_end(0, 0);
    printf("read %d\n", first);
    return 0;
}
