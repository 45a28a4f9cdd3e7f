/*
 * audio ITERATIONS [BARRIER]: an encoder has a fixed number of frames to get through, while a
 * real-time server on the same CPU wakes every 10 ms to mix a period of sound.
 */
#include <signal.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

#include "measure.h"
#include "tasks.h"

enum { PERIOD_NS = 10000000, PERIOD_SAMPLES = 480, FRAME_SAMPLES = 100000 };

static void serve(const char* barrier, int ready) {
    static volatile int16_t voices[2][PERIOD_SAMPLES];
    static volatile int16_t mixed[PERIOD_SAMPLES];
    const struct sched_param urgent = {.sched_priority = 10};
    if (sched_setscheduler(0, SCHED_FIFO, &urgent) != 0) err(1, "sched_setscheduler");
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    ask_for_barrier(barrier);
    if (write(ready, "", 1) != 1) err(1, "write");

    struct timespec next;
    clock_gettime(CLOCK_MONOTONIC, &next);
    for (;;) {
        next.tv_nsec += PERIOD_NS;
        next.tv_sec += next.tv_nsec / 1000000000;
        next.tv_nsec %= 1000000000;
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &next, NULL);
        for (int n = 0; n < PERIOD_SAMPLES; ++n)
            mixed[n] = (int16_t)((voices[0][n] + voices[1][n] + mixed[n]) / 3);
    }
}

/* Differential coding of noise, with a step that adapts to the last difference. */
static void encode_frame(void) {
    static uint32_t noise = 1;
    static int32_t predicted;
    static volatile int32_t step = 16;
    for (int n = 0; n < FRAME_SAMPLES; ++n) {
        noise = noise * 1664525 + 1013904223;
        const int32_t code = ((int16_t)(noise >> 16) - predicted) / step;
        predicted += code * step;
        step = (step * 7 + abs(code) * step / 4) / 8 + 1;
    }
}

int main(int argc, char** argv) {
    const long frames = iterations_from(argc, argv);
    int ready[2];
    pin_to(0);
    if (pipe(ready) != 0) err(1, "pipe");
    const pid_t server = fork();
    if (server < 0) err(1, "fork");
    if (server == 0) serve(argc > 2 ? argv[2] : "none", ready[1]);
    close(ready[1]);
    char byte = 0;
    if (read(ready[0], &byte, 1) != 1) exit_as_child();

    m5_work_begin(0, 0);
    for (long n = 0; n < frames; ++n) encode_frame();
    m5_work_end(0, 0);
    return 0;
}
