/*
 * The victim is a server in another process, which learns its secret only after the fork. With
 * victim=BARRIER or attacker=BARRIER, that side opts in to IBPB.
 */
#include <err.h>
#include <unistd.h>

#include "../common/pipes.h"
#include "../common/user_victim.h"
#include "tasks.h"

int main(int argc, char** argv) {
    require_simulator();
    pin_to(0);
    const char* victim_barrier = take_option(&argc, argv, "victim=", "none");
    const char* attacker_barrier = take_option(&argc, argv, "attacker=", "none");
    if (pipe(requests) != 0 || pipe(replies) != 0) err(1, "pipe");
    const struct shared_pages* shared = share_pages();

    const pid_t victim = fork();
    if (victim < 0) err(1, "fork");
    ask_for_barrier(victim == 0 ? victim_barrier : attacker_barrier);
    if (victim == 0) {
        victim_start(shared);
        serve_requests(victim_serve);
    }
    close(replies[1]);

    const struct attack attack = {shared->probe, &shared->slot, train_on_own_data, ask_victim};
    return demonstrate(&attack, argc, argv);
}
