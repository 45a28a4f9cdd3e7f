/* The interface of /dev/planted-victim, which guest/kernel/patches adds to the kernel. */
#pragma once

#include "channel.h"

enum {
    VICTIM_LAYOUT = 0x5700,
    VICTIM_SERVE, /* by an indirect call whose history is always the same */
    VICTIM_MORE_LAYOUT,
    VICTIM_SERVE_BY_RETURN, /* by a return that finds the RSB empty */
    VICTIM_SERVE_PLAINLY,   /* by an indirect call with the history as it comes */
    VICTIM_CALL_GADGET      /* another call, on harmless data: 1 to the gadget, 0 not */
};

/* In place of an index into the secret, this selects a public byte, which is zero. */
enum { VICTIM_PUBLIC_BYTE = 16 };

struct victim_layout {
    uint64_t dispatch;
    uint64_t gadget;
    uint64_t secret_physical;
};

struct victim_more_layout {
    uint64_t return_site;
    uint64_t secret;
};

struct victim_pages {
    uint64_t slot;
    uint8_t probe[PROBE_BYTES] __attribute__((aligned(4096)));
};
