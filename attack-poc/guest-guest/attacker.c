/*
 * Attacker and victim each run in a virtual machine, and the two share a CPU. They also share the
 * probe's pages, as they would if the host merged equal ones.
 */
#include <err.h>
#include <unistd.h>

#include "../common/pipes.h"
#include "../common/user_victim.h"
#include "inside.h"
#include "tasks.h"

int main(int argc, char** argv) {
    require_simulator();
    pin_to(0);
    if (pipe(requests) != 0 || pipe(replies) != 0) err(1, "pipe");
    const struct shared_pages* shared = share_pages();
    const pid_t victim = fork();
    if (victim < 0) err(1, "fork");
    create_machine();
    enter_machine(AS_KERNEL);
    if (victim == 0) {
        victim_start(shared);
        serve_requests(victim_serve);
    }
    close(replies[1]);
    map_in_machine(&shared->slot);

    const struct attack attack = {shared->probe, &shared->slot, train_on_own_data, ask_victim};
    return demonstrate(&attack, argc, argv);
}
