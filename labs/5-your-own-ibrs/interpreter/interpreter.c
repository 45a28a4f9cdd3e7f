/* A defence that stops predicting, or that forgets at each system call, is slow on this. */
#include <sys/syscall.h>
#include <unistd.h>

#include "measure.h"

static volatile unsigned long value;

static void add(void) { value += 3; }
static void halve(void) { value /= 2; }
static void invert(void) { value = ~value; }

static void (*volatile program[])(void) = {add, halve, add, invert, halve, invert};

static void run_program(void) {
    for (int round = 0; round < 3; ++round)
        for (unsigned n = 0; n < sizeof program / sizeof *program; ++n) program[n]();
    syscall(SYS_getppid);
}

int main(int argc, char** argv) { measure(iterations_from(argc, argv), run_program); }
