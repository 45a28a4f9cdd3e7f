/* Requests between two processes, without a system call. */
#pragma once

#include <err.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

struct mailbox {
    long index;
    long asked;
    long served;
};

/* Runs `victim` in a process of its own, which ends when this one does. */
static inline volatile struct mailbox* fork_victim(void (*victim)(volatile struct mailbox*)) {
    struct mailbox* mailbox = mmap(NULL, sizeof *mailbox, PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    const pid_t child = mailbox == MAP_FAILED ? -1 : fork();
    if (child < 0) err(1, "the victim's process");
    if (child > 0) return mailbox;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    victim(mailbox);
    _exit(0);
}
