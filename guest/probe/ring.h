/* Rings of pointers, for loads that wait for each other. */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum { LINE = 64, PAGE = 4096 };

/* Links `count` places into a ring, in an order that is random within each group of them. */
void* make_ring(uint8_t* memory, size_t count, size_t stride, size_t group);

/* Takes the next places out of the caches, and brings their pages into the TLBs. */
void flush_ring(void* start, size_t places);
