/* Attacker and victim run at once on the two threads of a core, and neither enters the kernel. */
#include <x86intrin.h>

#include "../common/mailbox.h"
#include "../common/user_victim.h"
#include "tasks.h"

static const struct shared_pages* shared;
static volatile struct mailbox* mailbox;

static void be_victim(volatile struct mailbox* requests) {
    pin_to(1);
    victim_start(shared);
    for (;;) {
        while (requests->served == requests->asked) _mm_pause();
        _mm_lfence();
        requests->served = victim_serve((unsigned)requests->index);
    }
}

static long ask_victim(unsigned index) {
    mailbox->index = index;
    ++mailbox->asked;
    while (mailbox->served != mailbox->asked) _mm_pause();
    return mailbox->served;
}

int main(int argc, char** argv) {
    require_simulator();
    pin_to(0);
    shared = share_pages();
    mailbox = fork_victim(be_victim);

    const struct attack attack = {shared->probe, &shared->slot, train_on_own_data, ask_victim};
    return demonstrate(&attack, argc, argv);
}
