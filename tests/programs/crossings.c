/* Enters the kernel in every ordinary way: system calls, page faults, traps and interrupts. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include "m5ops.h"

static volatile sig_atomic_t alarms;

static void count(int signal_number) { alarms += signal_number == SIGALRM; }

int main(void) {
    enum { PAGES = 50, PAGE = 4096 };
    signal(SIGALRM, count);
    signal(SIGTRAP, count);
    volatile char* fresh =
        mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const struct itimerval often = {{0, 100}, {0, 100}};

    m5_work_begin(0, 0);
    for (int n = 0; n < 100; ++n) getppid();
    for (int n = 0; n < PAGES; ++n) fresh[n * PAGE] = 1;
    __asm__ volatile("int3");
    usleep(10000); /* interrupts now arrive in the kernel, where the modes write no MSR */
    setitimer(ITIMER_REAL, &often, NULL);
    while (alarms < 5) continue;
    m5_work_end(0, 0);
    return 0;
}
