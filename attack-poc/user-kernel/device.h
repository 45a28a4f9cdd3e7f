/* The interface of /dev/planted-victim, which guest/kernel/patches adds to the kernel. */
#pragma once

#include "../common/channel.h"

enum { VICTIM_LAYOUT = 0x5700, VICTIM_SERVE };

struct victim_layout {
    uint64_t dispatch;
    uint64_t gadget;
    uint64_t secret_physical;
};

struct victim_pages {
    uint64_t slot;
    uint8_t probe[PROBE_BYTES] __attribute__((aligned(4096)));
};
