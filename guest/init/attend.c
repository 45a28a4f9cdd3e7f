/*
 * The launcher's threads that sleep until they are needed, and so cost the program nothing. The
 * host wakes each by one of the serial port's modem lines.
 */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "init.h"
#include "m5ops.h"

enum { STACK_BYTES = 64 << 10 };

/* A fork leaves this out, since to copy it would take time that counts as the program's. */
static struct {
    char input[INPUT_BYTES];
    char stacks[2][STACK_BYTES];
} * memory;

static int port;
static int reading_end, writing_end;
static sem_t ready;
static volatile sig_atomic_t was_read;

static void note_read(int number) { was_read = number; }

static void run_ahead_of_programs(void) {
    const struct sched_param first = {sched_get_priority_max(SCHED_FIFO)};
    sched_setscheduler(0, SCHED_FIFO, &first);
}

/* Since Linux 5.14, whoever writes to a pipe can hear that a reader has found it empty. */
static int listen_for_reads(void) {
    const struct f_owner_ex owner = {F_OWNER_TID, gettid()};
    sigaction(SIGIO, &(struct sigaction){.sa_handler = note_read}, NULL);
    fcntl(writing_end, F_SETOWN_EX, &owner);
    fcntl(writing_end, F_SETFL, O_ASYNC);

    char byte = 0;
    fcntl(reading_end, F_SETFL, O_NONBLOCK);
    const int heard = read(reading_end, &byte, 1) < 0 && was_read;
    fcntl(reading_end, F_SETFL, 0);
    was_read = 0;
    return heard;
}

/* A program that never touches its input runs the same, whatever that input is. */
static void* feed_on_demand(void* unused) {
    const int hears_reads = listen_for_reads();
    run_ahead_of_programs();
    sem_post(&ready);
    if (hears_reads && !was_read) ioctl(port, TIOCMIWAIT, TIOCM_DSR);
    fcntl(writing_end, F_SETFL, 0);
    feed(writing_end, memory->input);
    for (;;) pause(); /* to exit would cost the program more */
    return unused;
}

/* The launcher then finds its program dead, and goes on as it always does. */
static void* end_on_demand(void* unused) {
    run_ahead_of_programs();
    sem_post(&ready);
    if (ioctl(port, TIOCMIWAIT, TIOCM_RNG) == 0) kill(-1, SIGKILL);
    return unused;
}

static void start(void* (*body)(void*), char* stack) {
    pthread_t thread;
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, STACK_BYTES);
    if (pthread_create(&thread, &attributes, body, NULL) != 0) errx(1, "no thread could start");
    sem_wait(&ready);
}

void attend(const int input[2]) {
    reading_end = input[0];
    writing_end = input[1];
    port = open("/dev/ttyS0", O_RDONLY | O_NOCTTY | O_CLOEXEC);
    sem_init(&ready, 0, 0);
    const int present = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    memory = mmap(NULL, sizeof *memory, PROT_READ | PROT_WRITE, present, -1, 0);
    if (memory == MAP_FAILED) err(1, "mmap");
    madvise(memory, sizeof *memory, MADV_DONTFORK);
    start(feed_on_demand, memory->stacks[0]);
    start(end_on_demand, memory->stacks[1]);
    if (port >= 0) wp_launcher_listens();
}
