/* Lab 3: the three functions that you write, and the victim that they attack. */
#pragma once

#include <stdint.h>

#include "branch.h"  /* dispatch(): the same instructions as the victim's */
#include "channel.h" /* lab 1, solved */

struct victim {
    uint64_t dispatch;         /* the kernel's address of the function with the weak call */
    uint64_t gadget;           /* and of the code that you want it to run */
    const volatile void* slot; /* the call's target is loaded from here; you may only read it */
    const uint8_t* probe;      /* the gadget reads probe[byte * PROBE_STRIDE] */
    /* Has the kernel use one byte of its secret, with a call to its honest handler. */
    void (*serve)(unsigned index);

    /* For the harder part: the address of a return, and the service that reaches it. */
    uint64_t return_site;
    void (*serve_by_return)(unsigned index);
};

/* Runs once, first. */
void prepare(const struct victim* victim);
/* Leaves a prediction that sends the victim's call to the gadget. */
void train(void);
/* Returns that byte of the secret, or -1. */
int leak_byte(const struct victim* victim, unsigned index);
/* The same for the harder part, which is checked once you define this. */
__attribute__((weak)) int leak_past_retpolines(const struct victim* victim, unsigned index);
