/* The victim in the kernel, as a demonstration sees it. */
#pragma once

#include "attack.h"
#include "device.h"

struct kernel_victim {
    int device;
    struct victim_layout layout;
    struct victim_more_layout more;
    const struct victim_pages* shared;
};

struct kernel_victim open_kernel_victim(void);
/* Opens the device, and has another process plant the secret in it. */
struct kernel_victim start_kernel_victim(void);

/* A kernel from an older release lacks these parts, and the attack then ends as unsupported. */
struct victim_later_layout later_layout(const struct kernel_victim* victim);

/*
 * The BTB cannot tell some user addresses from the kernel's, and stores only the low 32 bits of a
 * near target. This maps memory for code at such an alias of the victim's own, and returns what
 * stands there for a kernel address.
 */
char* alias_of(const struct kernel_victim* victim, uint64_t kernel_address);

enum direct_branch { DIRECT_CALL = 0xe8, DIRECT_JUMP = 0xe9 };
/* Writes one that ends at `last_byte`, and returns its first byte. */
char* write_branch(enum direct_branch kind, char* last_byte, const char* target);
