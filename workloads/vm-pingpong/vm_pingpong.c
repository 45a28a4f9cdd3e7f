/*
 * vm-pingpong ITERATIONS: a round trip changes machine twice. A machine's turn has indirect
 * branches of its own, so that it has something to lose to a barrier.
 */
#include <stdio.h>
#include <unistd.h>

#include "inside.h"
#include "measure.h"
#include "tasks.h"

enum { NUMBERS = 32 };

static int there[2];
static int back[2];

static int ascending(const void* one, const void* other) {
    return *(const int*)one - *(const int*)other;
}

static char take_turn(char ball) {
    int numbers[NUMBERS];
    char text[64];
    for (int n = 0; n < NUMBERS; ++n) numbers[n] = (n * 13 + ball) % NUMBERS;
    qsort(numbers, NUMBERS, sizeof *numbers, ascending);
    return (char)snprintf(text, sizeof text, "%s %d to %#x", "from", numbers[0],
                          numbers[NUMBERS - 1]);
}

static void round_trip(void) {
    static char ball;
    ball = take_turn(ball);
    if (write(there[1], &ball, 1) != 1 || read(back[0], &ball, 1) != 1) exit_as_child();
}

static void answer(void) {
    close(there[1]);
    for (char ball = 0; read(there[0], &ball, 1) == 1;) {
        ball = take_turn(ball);
        if (write(back[1], &ball, 1) != 1) break;
    }
    _exit(0);
}

int main(int argc, char** argv) {
    const long iterations = iterations_from(argc, argv);
    pin_to(0);
    if (pipe(there) != 0 || pipe(back) != 0) err(1, "pipe");

    const pid_t child = fork();
    if (child < 0) err(1, "fork");
    create_machine();
    enter_machine(AS_KERNEL);
    if (child == 0) answer();
    close(back[1]);
    measure(iterations, round_trip);
    return 0;
}
