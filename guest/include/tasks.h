/* Where a guest program runs, and which barriers it asks the kernel for. */
#pragma once

#include <err.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

/* From guest/kernel/patches/0004-one-way-ibpb.patch. */
enum { WP_SPEC_IBPB_MODE = 3 };
enum { WP_IBPB_BOTH, WP_IBPB_SANDBOX, WP_IBPB_PROTECT };

/* A program that exits with this is reported as unsupported, with the last line that it printed. */
enum { WP_EXIT_UNSUPPORTED = 77 };

static inline void pin_to(int cpu) {
    cpu_set_t only = {0};
    CPU_SET(cpu, &only);
    if (sched_setaffinity(0, sizeof only, &only) != 0) err(1, "CPU %d", cpu);
}

/* For when a child has stopped answering. */
static inline _Noreturn void exit_as_child(void) {
    int status = 0;
    if (wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status)) exit(WEXITSTATUS(status));
    errx(1, "the other process has gone");
}

/*
 * Opts in to IBPB: "protect" on switching to this task, "sandbox" on switching away from it, "both"
 * or "none". Under always-on IBPB a task has both already, and cannot choose less.
 */
static inline void ask_for_barrier(const char* barrier) {
    if (strcmp(barrier, "none") == 0) return;
    const int mode = strcmp(barrier, "sandbox") == 0   ? WP_IBPB_SANDBOX
                     : strcmp(barrier, "protect") == 0 ? WP_IBPB_PROTECT
                                                       : WP_IBPB_BOTH;
    if (mode == WP_IBPB_BOTH && strcmp(barrier, "both") != 0)
        errx(2, "a barrier is none, both, sandbox or protect, not %s", barrier);
    if ((mode != WP_IBPB_BOTH && prctl(PR_SET_SPECULATION_CTRL, WP_SPEC_IBPB_MODE, mode, 0, 0)) ||
        prctl(PR_SET_SPECULATION_CTRL, PR_SPEC_INDIRECT_BRANCH, PR_SPEC_DISABLE, 0, 0))
        errx(WP_EXIT_UNSUPPORTED, "this CPU and kernel do not offer the barrier \"%s\"", barrier);
}
