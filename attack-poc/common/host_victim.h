/* The victim in the kernel, as a virtual machine sees it. Call these before enter_machine(). */
#pragma once

#include "inside.h"
#include "kernel_victim.h"

enum { VICTIM_PORT = 0x500 };

/* Writing `argument` to VICTIM_PORT then makes the request, within the exit and without the
 * monitor. */
void connect_port(int machine, const struct kernel_victim* victim, unsigned request,
                  uint32_t argument);
/* Creates the machine, and does that for every index. */
void connect_machine(const struct kernel_victim* victim, unsigned request);
long served_by(const struct kernel_victim* victim);
/* Copies code to a kernel's address. A guest may use any, since its page tables are its own. */
void* place_in_machine(uint64_t address, const void* code, unsigned bytes);
