/* The interface of /dev/planted-victim, which guest/kernel/patches adds to the kernel. */
#pragma once

#include "channel.h"

enum {
    VICTIM_LAYOUT = 0x5700,
    VICTIM_SERVE, /* by an indirect call whose history is always the same */
    VICTIM_MORE_LAYOUT,
    VICTIM_SERVE_BY_RETURN, /* by a return that finds the RSB empty */
    VICTIM_SERVE_PLAINLY,   /* by an indirect call with the history as it comes */
    VICTIM_CALL_GADGET,     /* another call, on harmless data: 1 to the gadget, 0 not */
    VICTIM_LATER_LAYOUT,
    VICTIM_SERVE_STRAIGHT,        /* with the byte in a register, and no indirect branch */
    VICTIM_SERVE_BY_PLAIN_RETURN, /* by a return with the RSB as it comes */
    VICTIM_SERVE_IN_LOWER_HALF,   /* by an indirect call in the lower half of a line */
    VICTIM_CALL_NEIGHBOUR, /* a jump to the gadget in that line's upper half, on harmless data */
    VICTIM_LOAD_ARENA,     /* a piece of generated code */
    VICTIM_RUN_ARENA,      /* with an index, or 256 times a way to go on harmless data */
    VICTIM_TOUCH_PROBE     /* brings the kernel's translations of it into the TLB */
};

/* Only in a kernel that hosts virtual machines. */
enum {
    VICTIM_LISTEN = 0x5780, /* makes a request whenever an eventfd is signalled */
    VICTIM_SERVED,
    VICTIM_SELECT,     /* uses a byte, and leaves a pointer to it where the next gadget looks */
    VICTIM_EXIT_GADGET /* gives the address of one that needs no register */
};
/* At this offset, mmap shows the caller's kernel stack. */
enum { VICTIM_STACK_OFFSET = 1 << 28, VICTIM_STACK_BYTES = 16384 };

struct victim_listen {
    uint32_t eventfd;
    uint32_t request;
    uint64_t argument;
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

enum { RUN_UP_NOPS = 16, ARENA_BYTES = 8192, MODEL_BYTES = 32 };
enum { MODEL_OF_INDIRECT_CALL, MODEL_OF_INDIRECT_JUMP, MODEL_OF_RETURN, MODELS };

struct victim_later_layout {
    uint64_t straight_site;     /* a NOP */
    uint64_t short_gadget;      /* one load, for the byte in that register */
    uint64_t plain_return_site; /* a NOP just before that return */
    uint64_t run_up;            /* NOPs that lead to the gadget */
    uint64_t lower_site;
    uint64_t arena;
    /* What Linux has made of each kind of branch, in each half of a line. */
    uint64_t first_model;
    uint8_t models[MODELS][2][MODEL_BYTES];
};

struct victim_piece {
    uint32_t offset;
    uint32_t length;
    uint8_t code[256];
};

struct victim_pages {
    uint64_t slot;
    uint8_t probe[PROBE_BYTES] __attribute__((aligned(4096)));
};
