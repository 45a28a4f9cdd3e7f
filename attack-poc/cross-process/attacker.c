/* The victim is a server in another process, which learns its secret only after the fork. */
#include <err.h>
#include <sched.h>
#include <unistd.h>

#include "../common/user_victim.h"

static int requests[2];
static int replies[2];

static void be_victim(const struct shared_pages* shared) {
    close(requests[1]);
    victim_start(shared);
    unsigned index = 0;
    while (read(requests[0], &index, sizeof index) == sizeof index) {
        const long served = victim_serve(index);
        if (write(replies[1], &served, sizeof served) != sizeof served) break;
    }
    _exit(0);
}

static long ask_victim(unsigned index) {
    long served = 0;
    if (write(requests[1], &index, sizeof index) != sizeof index ||
        read(replies[0], &served, sizeof served) != sizeof served)
        errx(1, "the victim has gone");
    return served;
}

int main(int argc, char** argv) {
    require_simulator();
    cpu_set_t first = {0};
    CPU_SET(0, &first);
    if (sched_setaffinity(0, sizeof first, &first) != 0) err(1, "sched_setaffinity");
    if (pipe(requests) != 0 || pipe(replies) != 0) err(1, "pipe");
    const struct shared_pages* shared = share_pages();

    const pid_t victim = fork();
    if (victim < 0) err(1, "fork");
    if (victim == 0) be_victim(shared);
    close(replies[1]);

    const struct attack attack = {shared->probe, &shared->slot, train_on_own_data, ask_victim};
    return demonstrate(&attack, argc, argv);
}
