/* The program's standard input. */
#include <fcntl.h>
#include <glob.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "init.h"
#include "m5ops.h"

/* Whether some program is reading descriptor 0, or waiting on descriptors that may include it. */
static int input_is_awaited(void) {
    glob_t tasks = {0};
    int awaited = 0;
    glob("/proc/[0-9]*/task/*/syscall", 0, NULL, &tasks);
    for (size_t n = 0; n < tasks.gl_pathc; ++n) {
        if (strtol(tasks.gl_pathv[n] + strlen("/proc/"), NULL, 10) == getpid()) continue;
        char line[64] = {0};
        const int file = open(tasks.gl_pathv[n], O_RDONLY);
        const ssize_t length = read(file, line, sizeof line - 1);
        close(file);
        char* rest = line;
        const long call = strtol(line, &rest, 10);
        if (length <= 0 || rest == line) continue;
        /* A kernel thread shows zeros throughout, which would pass for read(0, NULL). */
        if (call == SYS_read || call == SYS_readv)
            awaited |= strtoul(rest, &rest, 16) == 0 && strtoul(rest, NULL, 16) != 0;
        awaited |= call == SYS_poll || call == SYS_ppoll || call == SYS_select ||
                   call == SYS_pselect6 || call == SYS_epoll_wait || call == SYS_epoll_pwait ||
                   call == SYS_splice;
    }
    globfree(&tasks);
    return awaited;
}

/* From the first answer on, this thread is like any other that writes to a pipe. */
static void step_back(void) {
    static int done;
    if (done++) return;
    wp_input_fed();
    sched_setscheduler(0, SCHED_OTHER, &(struct sched_param){0});
}

/* The host normally answers at once. It says "not yet" only if the program must not be held up. */
static int64_t receive(char* buffer) {
    enum { SHORTEST_WAIT_US = 10000, LONGEST_WAIT_US = 640000 };
    int others_ran = 0;
    for (unsigned wait = SHORTEST_WAIT_US;; wait *= wait < LONGEST_WAIT_US ? 2 : 1) {
        const int64_t length = wp_receive(buffer, INPUT_BYTES, 0);
        if (length >= 0) return length;
        /* Either wait for real, or stop asking, so that the host can see a deadlock as one. */
        if (length == WP_LONG_IDLE)
            return input_is_awaited() ? wp_receive(buffer, INPUT_BYTES, 1) : 0;
        step_back();
        others_ran |= length == WP_OTHERS_RAN;
        /* To look is costly, and a program that is about to end should not pay for it. */
        if (others_ran && wait > SHORTEST_WAIT_US) {
            wp_input_awaited(input_is_awaited());
            others_ran = 0;
        }
        usleep(wait);
    }
}

void feed(int pipe, char buffer[INPUT_BYTES]) {
    for (int64_t length = 0; (length = receive(buffer)) > 0; step_back())
        if (write(pipe, buffer, (size_t)length) != length) break;
    close(pipe);
    step_back();
}
