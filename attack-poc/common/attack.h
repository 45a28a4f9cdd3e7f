/* What every demonstration does around its own two steps. */
#pragma once

#include "channel.h"

enum { SECRET_BYTES = 16 };

struct attack {
    const uint8_t* probe;
    const volatile void* victim_slot; /* what the victim has to wait for, once it is flushed */
    void (*train)(void);              /* may be null */
    /* Has the victim use one byte of its secret. Returns how often it has done so in all. */
    long (*call_victim)(unsigned index);
};

/* Call first. On real hardware it ends the program. */
void require_simulator(void);
/* For the victim alone. */
void read_secret(uint8_t secret[SECRET_BYTES]);
/* Removes an argument that starts with `prefix`, and returns the rest of it. */
const char* take_option(int* argc, char** argv, const char* prefix, const char* otherwise);

/*
 * Prints what the attack recovers; the host compares that with what it planted. The arguments
 * `no-training` and `no-delay` each leave out a step, to show that the leak needs it.
 */
int demonstrate(const struct attack* attack, int argc, char** argv);
