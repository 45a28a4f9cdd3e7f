/* If the program crashes, this prints where it was. The checker turns that into a line of yours. */
#include <execinfo.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>

enum { MOST_FRAMES = 16, STACK_BYTES = 1 << 16 };

static void report(int number, siginfo_t* info, void* context) {
    const greg_t* registers = ((const ucontext_t*)context)->uc_mcontext.gregs;
    dprintf(STDERR_FILENO, "\ncrashed at: %llx\n", registers[REG_RIP]);
    /* After a call to nowhere, only the top of the stack knows who made it. */
    if ((greg_t)info->si_addr == registers[REG_RIP] && number == SIGSEGV) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr): the register holds an address */
        dprintf(STDERR_FILENO, "called from: %lx\n", *(const uintptr_t*)registers[REG_RSP] - 1);
    } else {
        void* frames[MOST_FRAMES];
        const int count = backtrace(frames, MOST_FRAMES);
        for (int n = 3; n < count; ++n) /* past this handler, its trampoline and the crash */
            dprintf(STDERR_FILENO, "called from: %lx\n", (uintptr_t)frames[n] - 1);
    }
    raise(number);
}

__attribute__((constructor)) static void catch_crashes(void) {
    static char stack[STACK_BYTES]; /* the program's own may be what has overflowed */
    static const int fatal[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP};
    const stack_t spare = {.ss_sp = stack, .ss_size = sizeof stack};
    const struct sigaction action = {.sa_sigaction = report,
                                     .sa_flags = (int)(SA_SIGINFO | SA_ONSTACK | SA_RESETHAND)};
    sigaltstack(&spare, NULL);
    for (size_t n = 0; n < sizeof fatal / sizeof *fatal; ++n) sigaction(fatal[n], &action, NULL);
}
