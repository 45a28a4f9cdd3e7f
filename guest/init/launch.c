/*
 * Runs the program that the host has described in the folder JOB, with its three
 * standard streams carried to and from the host, and tells the host when it starts and ends.
 *
 * JOB holds `command` (the folder to run in, the program, then its argv) and `environment`, each a
 * list of strings that end in NUL. It holds `terminal` if the program is to print to one,
 * `stdin` if it is to read that file, and
 * `console` if it is to have the serial port for all three streams.
 */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>

#include "init.h"
#include "m5ops.h"

enum { INPUT, OUTPUT, ERRORS, CHILD, WATCHED };

static void become(char** command, char** environment, int pipes[3][2], int on_console) {
    setsid();
    const int console = on_console ? open("/dev/ttyS0", O_RDWR | O_CLOEXEC) : -1;
    for (int n = INPUT; n <= ERRORS; ++n) dup2(on_console ? console : pipes[n][n != INPUT], n);
    const int input = open("stdin", O_RDONLY | O_CLOEXEC);
    if (input >= 0) dup2(input, INPUT);
    if (on_console) ioctl(0, TIOCSCTTY, 1);
    if (!command[0] || !command[1]) errx(1, "the job has no command");
    if (chdir(command[0]) == 0) execve(command[1], command + 2, environment);
    err(errno == ENOENT ? 127 : 126, "%s", command[1]);
}

/* With ends like a pipe's. It changes no byte, and its size is fixed, as figures follow it. */
static int open_terminal(int ends[2]) {
    const struct winsize size = {.ws_row = 24, .ws_col = 80};
    struct termios settings;
    if (openpty(&ends[0], &ends[1], NULL, NULL, &size) != 0) {
        warn("this kernel has no terminals");
        return 0;
    }
    tcgetattr(ends[1], &settings);
    settings.c_oflag &= ~(tcflag_t)OPOST;
    tcsetattr(ends[1], TCSANOW, &settings);
    for (int n = 0; n < 2; ++n) fcntl(ends[n], F_SETFD, FD_CLOEXEC);
    return 1;
}

/* Returns whether anything was there. A terminal that nobody has open gives EIO. */
static int forward_output(struct pollfd* from, enum wp_stream stream) {
    static char buffer[1 << 16];
    const ssize_t length = read(from->fd, buffer, sizeof buffer);
    if (length > 0) wp_send(stream, buffer, (uint64_t)length);
    if (length == 0 || (length < 0 && errno == EIO)) from->fd = -1;
    return length > 0;
}

/* One read empties a pipe. A terminal gives a page at a time, and holds no more than a pipe. */
static void forward_all(struct pollfd* watched, int on_terminal) {
    for (int reads = on_terminal ? 16 : 1; reads > 0; --reads)
        if (!forward_output(&watched[OUTPUT], WP_STDOUT)) break;
    forward_output(&watched[ERRORS], WP_STDERR);
}

/* What the program's own children write after it has ended is not waited for. */
static void relay(struct pollfd* watched, int on_terminal) {
    while (poll(watched, WATCHED, -1) < 0 || !watched[CHILD].revents) {
        /* A terminal is slower to wake us, and its output may be the older. */
        if (watched[ERRORS].revents)
            forward_all(watched, on_terminal);
        else if (watched[OUTPUT].revents)
            forward_output(&watched[OUTPUT], WP_STDOUT);
    }
    forward_all(watched, on_terminal);
}

void launch(void) {
    if (chdir(JOB) != 0) err(1, JOB);
    char** command = read_list("command");
    char** environment = read_list("environment");
    const int on_console = access("console", F_OK) == 0;
    int pipes[3][2];
    const int on_terminal = access("terminal", F_OK) == 0 && open_terminal(pipes[OUTPUT]);
    for (int n = INPUT; n <= ERRORS; ++n)
        if (!(n == OUTPUT && on_terminal) && pipe2(pipes[n], O_CLOEXEC) != 0) err(1, "pipe");
    /* We keep the input's reading end, since its last close would look like a read. */
    if (!on_console) attend(pipes[INPUT]);

    wp_program_starts();
    const pid_t child =
        (pid_t)syscall(SYS_fork); /* the library's would visit the threads' stacks */
    if (child < 0) err(1, "fork");
    if (child == 0) become(command, environment, pipes, on_console);

    struct pollfd watched[WATCHED] = {
        [INPUT] = {.fd = -1}, [CHILD] = {(int)syscall(SYS_pidfd_open, child, 0), POLLIN, 0}};
    for (int n = OUTPUT; n <= ERRORS; ++n) {
        close(pipes[n][1]);
        watched[n] = (struct pollfd){pipes[n][0], POLLIN, 0};
        fcntl(watched[n].fd, F_SETFL, O_NONBLOCK);
    }
    relay(watched, on_terminal);

    int status = 0;
    waitpid(child, &status, 0);
    struct statfs files;
    if (statfs("/", &files) == 0 && files.f_blocks > 0 && (!files.f_bavail || !files.f_ffree))
        wp_files_fill_memory();
    wp_program_ended(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status));
    exit(0);
}
