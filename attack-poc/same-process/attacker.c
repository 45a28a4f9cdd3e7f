/* Stands for sandboxed code, which may call its host but not read the host's memory. */
#include "../common/user_victim.h"

int main(int argc, char** argv) {
    require_simulator();
    const struct shared_pages* shared = share_pages();
    victim_start(shared);
    const struct attack attack = {shared->probe, &shared->slot, train_on_own_data, victim_serve};
    return demonstrate(&attack, argc, argv);
}
