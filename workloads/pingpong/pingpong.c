/*
 * pingpong ITERATIONS [BARRIER]: a round trip is four system calls and two context switches. Only
 * the child opts in to IBPB.
 */
#include <unistd.h>

#include "measure.h"
#include "tasks.h"

static int there[2];
static int back[2];

static void round_trip(void) {
    char ball = 0;
    if (write(there[1], &ball, 1) != 1 || read(back[0], &ball, 1) != 1) exit_as_child();
}

static void echo(const char* barrier) {
    ask_for_barrier(barrier);
    close(there[1]);
    char ball = 0;
    while (read(there[0], &ball, 1) == 1 && write(back[1], &ball, 1) == 1) continue;
    _exit(0);
}

int main(int argc, char** argv) {
    const long iterations = iterations_from(argc, argv);
    pin_to(0);
    if (pipe(there) != 0 || pipe(back) != 0) err(1, "pipe");

    const pid_t child = fork();
    if (child < 0) err(1, "fork");
    if (child == 0) echo(argc > 2 ? argv[2] : "none");
    close(back[1]);
    measure(iterations, round_trip);
    return 0;
}
