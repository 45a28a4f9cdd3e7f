/*
 * Runs the program that the host has described in the folder JOB, with its three
 * standard streams carried to and from the host, and tells the host when it starts and ends.
 *
 * JOB holds `command` (the folder to run in, the program, then its argv) and `environment`, each a
 * list of strings that end in NUL, and `console` if the program is to have the serial port instead.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "init.h"
#include "m5ops.h"

enum { INPUT, OUTPUT, ERRORS, CHILD, WATCHED };

static void become(char** command, char** environment, int pipes[3][2], int on_console) {
    setsid();
    signal(SIGPIPE, SIG_DFL);
    const int console = on_console ? open("/dev/ttyS0", O_RDWR | O_CLOEXEC) : -1;
    for (int n = INPUT; n <= ERRORS; ++n) dup2(on_console ? console : pipes[n][n != INPUT], n);
    if (on_console) ioctl(0, TIOCSCTTY, 1);
    if (!command[0] || !command[1]) errx(1, "the job has no command");
    if (chdir(command[0]) == 0) execve(command[1], command + 2, environment);
    err(errno == ENOENT ? 127 : 126, "%s", command[1]);
}

/* Returns whether anything was there. */
static int forward_output(struct pollfd* from, enum wp_stream stream) {
    static char buffer[1 << 16];
    const ssize_t length = read(from->fd, buffer, sizeof buffer);
    if (length > 0) wp_send(stream, buffer, (uint64_t)length);
    if (length == 0) from->fd = -1;
    return length > 0;
}

/* Whether some thread is reading descriptor 0, or waiting on descriptors that may include it. */
static int input_is_awaited(void) {
    glob_t tasks = {0};
    int awaited = 0;
    glob("/proc/[0-9]*/task/*/syscall", 0, NULL, &tasks);
    for (size_t n = 0; n < tasks.gl_pathc; ++n) {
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
                   call == SYS_pselect6 || call == SYS_epoll_wait || call == SYS_epoll_pwait;
    }
    globfree(&tasks);
    return awaited;
}

/* Returns false if the host has nothing yet. A pipe that polls as writable has room for a page. */
static int forward_input(struct pollfd* to) {
    static char buffer[4096] __attribute__((aligned(4096)));
    *(volatile char*)buffer = 0;
    int64_t length = wp_receive(buffer, sizeof buffer, 0);
    /* Either wait for real, or stop asking, so that the host can see a deadlock for what it is. */
    if (length == WP_LONG_IDLE)
        length = input_is_awaited() ? wp_receive(buffer, sizeof buffer, 1) : 0;
    if (length == 0 || (length > 0 && write(to->fd, buffer, (size_t)length) < 0)) {
        close(to->fd);
        to->fd = -1;
    }
    return length >= 0;
}

static void relay(struct pollfd* watched) {
    enum { LONGEST_WAIT_MS = 1000 };
    int wait_ms = -1;
    while (!watched[CHILD].revents) {
        watched[INPUT].events = wait_ms < 0 ? POLLOUT : 0;
        if (poll(watched, WATCHED, wait_ms) == 0 || watched[INPUT].revents) {
            const int longer = wait_ms < 0 ? 10 : wait_ms * 2;
            wait_ms = forward_input(&watched[INPUT]) ? -1
                      : longer < LONGEST_WAIT_MS     ? longer
                                                     : LONGEST_WAIT_MS;
            if (watched[INPUT].revents & POLLERR) {
                watched[INPUT].fd = -1;
                wait_ms = -1;
            }
        }
        if (watched[OUTPUT].revents) forward_output(&watched[OUTPUT], WP_STDOUT);
        if (watched[ERRORS].revents) forward_output(&watched[ERRORS], WP_STDERR);
    }
    /* One read empties a pipe. What the program's own children write later is not waited for. */
    forward_output(&watched[OUTPUT], WP_STDOUT);
    forward_output(&watched[ERRORS], WP_STDERR);
}

void launch(void) {
    if (chdir(JOB) != 0) err(1, JOB);
    char** command = read_list("command");
    char** environment = read_list("environment");
    const int on_console = access("console", F_OK) == 0;
    int pipes[3][2];
    for (int n = INPUT; n <= ERRORS; ++n)
        if (pipe2(pipes[n], O_CLOEXEC) != 0) err(1, "pipe");
    signal(SIGPIPE, SIG_IGN);

    wp_program_starts();
    const pid_t child = fork();
    if (child < 0) err(1, "fork");
    if (child == 0) become(command, environment, pipes, on_console);

    struct pollfd watched[WATCHED] = {
        [CHILD] = {(int)syscall(SYS_pidfd_open, child, 0), POLLIN, 0}};
    for (int n = INPUT; n <= ERRORS; ++n) {
        close(pipes[n][n != INPUT]);
        watched[n] = (struct pollfd){pipes[n][n == INPUT], POLLIN, 0};
        fcntl(watched[n].fd, F_SETFL, O_NONBLOCK);
    }
    relay(watched);

    int status = 0;
    waitpid(child, &status, 0);
    wp_program_ended(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    exit(0);
}
