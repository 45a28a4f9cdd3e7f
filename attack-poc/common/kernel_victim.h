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

/* Opens the device, and has another process plant the secret in it. */
struct kernel_victim start_kernel_victim(void);

/*
 * The predictors see only the low bits of a branch's address, and store only the low bits of its
 * target. This maps memory for code at the low 32 bits of the victim's own, and returns what stands
 * there for a kernel address.
 */
char* alias_of(const struct kernel_victim* victim, uint64_t kernel_address);
