#pragma once

#include <stdint.h>

typedef void handler(const void* slot, const uint8_t* byte, const uint8_t* probe);

/* Calls the handler that `slot` points to, with the same arguments. */
extern handler dispatch;
extern const char dispatch_end[];
/* Reads the probe line that `*byte` selects. No victim ever calls it. */
extern handler gadget;
