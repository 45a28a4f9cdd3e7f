/* The victim is a device in the monitor, and so in the host's user space. Its guest steers it. */
#include <err.h>
#include <stddef.h>
#include <sys/mman.h>

#include "../common/user_victim.h"
#include "inside.h"
#include "m5ops.h"

enum { DEVICE_PORT = 0x500 };

static const struct shared_pages* shared;
static uint8_t* secret;

static void device(uint32_t index) {
    dispatch(&shared->slot, &secret[index % SECRET_BYTES], shared->probe);
}

static long call_monitor(unsigned index) {
    write_port(DEVICE_PORT, index);
    return victim_served();
}

/* Far from all the memory that the machine has been given. */
static void plant_in_monitor(void) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the address itself is the point */
    secret = mmap((void*)(1UL << 40), SECRET_BYTES, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (secret == MAP_FAILED) err(1, "mmap");
    read_secret(secret);
    wp_watch(secret, SECRET_BYTES);
    map_probe(shared->probe);
}

int main(int argc, char** argv) {
    require_simulator();
    shared = share_pages();
    create_machine();
    plant_in_monitor();
    attach_device(device);
    enter_machine(AS_USER);
    map_in_machine(&shared->slot);

    const struct attack attack = {shared->probe, &shared->slot, train_on_own_data, call_monitor};
    return demonstrate(&attack, argc, argv);
}
