/* Two busy processes share the CPU: one multiplies, and the other jumps indirectly. */
#include <sys/wait.h>
#include <unistd.h>

#include "m5ops.h"

int main(void) {
    m5_work_begin(0, 0);
    if (fork() == 0) {
        for (int n = 0; n < 8000000; ++n) __asm__ volatile("imul %%rax, %%rax" ::: "rax", "cc");
        return 0;
    }
    for (int n = 0; n < 6000000; ++n)
        __asm__ volatile("lea 1f(%%rip), %%rax; jmp *%%rax; int3; 1:" ::: "rax");
    wait(NULL);
    m5_work_end(0, 0);
    return 0;
}
