/*
 * Runs several programs at once, and tells how long each took. One that ends early starts again, so
 * that the others keep their company to the end.
 *
 *   together SLICE {FOLDER STDIN PROGRAM COUNT SETTING... COUNT ARGUMENT...}...
 *
 * The programs take turns of SLICE nanoseconds on CPU 0. With a SLICE of 0, each has a CPU of its
 * own. Their first outputs follow one another on ours.
 */
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "m5ops.h"
#include "tasks.h"

enum { MOST = 16, SECOND = 1000000000 };

static struct program {
    char** words;
    int cpu;
    int output;
    pid_t leader;
    uint64_t nanoseconds;
    bool has_ended;
} programs[MOST];
static struct pollfd ends[MOST];
static int count;

static char** after_list(char** list) { return list + 1 + strtol(*list, NULL, 10); }

static void enter(char* folder) {
    for (char* slash = folder; (slash = strchr(slash + 1, '/'));) {
        *slash = 0;
        mkdir(folder, 0755);
        *slash = '/';
    }
    mkdir(folder, 0755);
    if (chdir(folder) != 0) err(1, "%s", folder);
}

static _Noreturn void become(const struct program* program) {
    char** words = program->words;
    char** arguments = after_list(words + 3);
    setpgid(0, 0);
    pin_to(program->cpu);
    enter(words[0]);
    dup2(open(words[1], O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(program->has_ended ? open("/dev/null", O_WRONLY | O_CLOEXEC) : program->output,
         STDOUT_FILENO);
    for (char** setting = words + 4; setting < arguments; ++setting) putenv(*setting);
    putenv("WRONGPATH_TOGETHER=1"); /* for measure.h */
    *after_list(arguments) = NULL;
    raise(SIGSTOP);
    execvp(words[2], arguments + 1);
    err(127, "%s", words[2]);
}

/* It waits for its first turn. */
static void start(int n) {
    const pid_t child = programs[n].leader = fork();
    if (child < 0) err(1, "fork");
    if (child == 0) become(&programs[n]);
    int status = 0;
    waitpid(child, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) exit(1); /* it has said why */
    ends[n] = (struct pollfd){(int)syscall(SYS_pidfd_open, child, 0), POLLIN, 0};
    if (ends[n].fd < 0) err(1, "pidfd_open");
}

/* Returns whether it has ended for the first time. */
static bool collect(int n) {
    int status = 0;
    waitpid(programs[n].leader, &status, 0);
    if (status != 0)
        errx(WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), "%s has failed",
             after_list(programs[n].words + 3)[1]);
    close(ends[n].fd);
    const bool first = !programs[n].has_ended;
    programs[n].has_ended = true;
    start(n);
    return first;
}

static void take_turns(long slice) {
    const struct timespec patience = {slice / SECOND, slice % SECOND};
    for (int n = 0, left = count; left > 0; n = (n + 1) % count) {
        const uint64_t began = m5_rpns();
        kill(-programs[n].leader, SIGCONT);
        const bool ended = ppoll(&ends[n], 1, &patience, NULL) > 0;
        if (!ended) kill(-programs[n].leader, SIGSTOP);
        if (!programs[n].has_ended) programs[n].nanoseconds += m5_rpns() - began;
        if (ended) left -= collect(n);
    }
}

static void run_side_by_side(void) {
    const uint64_t began = m5_rpns();
    for (int n = 0; n < count; ++n) kill(-programs[n].leader, SIGCONT);
    for (int left = count; left > 0;) {
        poll(ends, (nfds_t)count, -1);
        for (int n = 0; n < count; ++n) {
            if (!ends[n].revents) continue;
            if (!programs[n].has_ended) programs[n].nanoseconds = m5_rpns() - began;
            left -= collect(n);
            kill(-programs[n].leader, SIGCONT);
        }
    }
}

static void print_output(int file) {
    static char buffer[1 << 16];
    ssize_t length = 0;
    for (off_t done = 0; (length = pread(file, buffer, sizeof buffer, done)) > 0; done += length)
        if (write(STDOUT_FILENO, buffer, (size_t)length) != length) err(1, "write");
}

int main(int argc, char** argv) {
    if (argc < 2) errx(2, "no slice");
    const long slice = strtol(argv[1], NULL, 10);
    pin_to(0);
    if (sched_setscheduler(0, SCHED_FIFO | SCHED_RESET_ON_FORK, &(struct sched_param){1}) != 0)
        err(1, "SCHED_FIFO");
    for (char** words = argv + 2; *words && count < MOST; ++count) {
        programs[count] = (struct program){.words = words,
                                           .cpu = slice ? 0 : count,
                                           .output = memfd_create("output", MFD_CLOEXEC)};
        start(count);
        words = after_list(after_list(words + 3));
    }
    slice ? take_turns(slice) : run_side_by_side();

    for (int n = 0; n < count; ++n) kill(-programs[n].leader, SIGKILL);
    for (int n = 0; n < count; ++n) print_output(programs[n].output);
    fputs("\nnanoseconds of each:", stderr);
    for (int n = 0; n < count; ++n) fprintf(stderr, " %lu", programs[n].nanoseconds);
    fputs("\n", stderr);
}
