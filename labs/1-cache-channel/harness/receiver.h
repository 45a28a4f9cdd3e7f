/* Lab 1: the three functions that you write. */
#pragma once

#include <stdint.h>

/* The sender signals a value by reading probe[value * STRIDE]. */
enum { STRIDE = 4096 + 64 };

/* Ticks of the TSC that one load from `address` takes. */
uint64_t time_load(const volatile uint8_t* address);

/* Removes the line from every cache. It must be gone when this returns. */
void evict(const volatile uint8_t* address);

/* Returns the sender's value. Each call of send() has it signal the same one again. */
int receive_byte(const uint8_t* probe, void (*send)(void));
