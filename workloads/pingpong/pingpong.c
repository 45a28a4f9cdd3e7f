/* A round trip is four system calls and two context switches. */
#include <sched.h>
#include <unistd.h>

#include "measure.h"

static int there[2];
static int back[2];

static void round_trip(void) {
    char ball = 0;
    if (write(there[1], &ball, 1) != 1 || read(back[0], &ball, 1) != 1) err(1, "round trip");
}

static void echo(void) {
    close(there[1]);
    char ball = 0;
    while (read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1) continue;
    _exit(0);
}

int main(int argc, char** argv) {
    const long iterations = iterations_from(argc, argv);
    cpu_set_t first = {0};
    CPU_SET(0, &first);
    if (sched_setaffinity(0, sizeof first, &first) != 0) err(1, "sched_setaffinity");
    if (pipe(there) != 0 || pipe(back) != 0) err(1, "pipe");

    const pid_t child = fork();
    if (child < 0) err(1, "fork");
    if (child == 0) echo();
    measure(iterations, round_trip);
    return 0;
}
