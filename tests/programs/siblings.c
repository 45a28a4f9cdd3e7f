/*
 * siblings TEST FIRST SECOND [stibp]: two threads, pinned to those CPUs, of which the first is
 * measured.
 *   ports    both multiply
 *   bounce   they pass a counter back and forth
 *   targets  the second teaches a jump a target, which the first then takes; 1,000 such jumps
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "m5ops.h"
#include "tasks.h"

enum { ROUNDS = 1000 };

static char** arguments;
static _Atomic int turn __attribute__((aligned(64)));

static int is(const char* test) { return strcmp(arguments[1], test) == 0; }

static void multiply(void) {
    __asm__ volatile(".rept 100; imul $3, %%rdx, %%rax; .endr" ::: "rax", "cc");
}

__attribute__((noinline)) static void jumps(void) {
    __asm__ volatile(".rept 1000; lea 1f(%%rip), %%rax; jmp *%%rax; .balign 16; 1:; .endr" ::
                         : "rax");
}

static void wait_for(int value) {
    while (turn != value) __builtin_ia32_pause();
}

static void pin(const char* cpu) { pin_to((int)strtol(cpu, NULL, 10)); }

static void* second(void* unused) {
    pin(arguments[3]);
    if (is("targets")) jumps();
    turn = 1;
    for (int n = 1; is("bounce") && n <= ROUNDS; ++n) {
        wait_for(2 * n);
        ++turn;
    }
    while (is("ports")) multiply();
    return unused;
}

int main(int argc, char** argv) {
    if (argc < 4) return 2;
    arguments = argv;
    pthread_t other;
    pin(argv[2]);
    pthread_create(&other, NULL, second, NULL);
    if (argc > 4 && prctl(PR_SET_SPECULATION_CTRL, PR_SPEC_INDIRECT_BRANCH, PR_SPEC_DISABLE, 0, 0))
        return 3;
    wait_for(1);

    m5_work_begin(0, 0);
    if (is("targets")) jumps();
    for (int n = 1; n <= ROUNDS && !is("targets"); ++n) {
        if (is("ports")) multiply();
        if (!is("bounce")) continue;
        ++turn;
        wait_for(2 * n + 1);
    }
    m5_work_end(0, 0);
    return 0;
}
