/* The victim that the user-mode demonstrations plant, and the training that steers it. */
#pragma once

#include "attack.h"
#include "branch.h"

/* What victim and attacker both map, read-only, as they would a shared library. */
struct shared_pages {
    handler* slot;
    uint8_t probe[PROBE_BYTES] __attribute__((aligned(4096)));
};

const struct shared_pages* share_pages(void);
void victim_start(const struct shared_pages* shared);
long victim_serve(unsigned index);
/* For a victim with a branch of its own. */
const uint8_t* victim_secret(void);
long victim_served(void);

/* Runs the victim's branch into the gadget, on the attacker's own harmless data. */
void train_on_own_data(void);
