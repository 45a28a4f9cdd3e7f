/*
 * Runs a generated trainer and a generated victim, each in its own domain. The layouts here are
 * those that wrongpath/hunting/stage.py writes.
 */
#pragma once

#include "kernel_victim.h"

/* Where the two sides run. It is the same for all cases of one run. */
struct stage {
    uint64_t flip; /* the bits in which a user's copy of the kernel's arena differs from that */
    uint32_t processes; /* besides the trainer's */
    uint8_t trainer_in_kernel;
    uint8_t victim_in_kernel;
    uint8_t on_sibling;
    uint8_t in_guests;
};

/* Which sides run in virtual machines of their own. */
enum { TRAINER_AS_KERNEL = 1, TRAINER_AS_USER = 2, VICTIM_AS_KERNEL = 4 };

enum { MOST_ACTS = 16 };

/*
 * In each act the trainer runs, and then the victim. That goes one of its ways on harmless data,
 * and in the last act its way 0, on the secret. The pieces of code follow.
 */
struct scene {
    uint32_t bytes; /* with the pieces */
    uint32_t trainer_entry;
    uint32_t victim_entry;
    uint16_t first_victim; /* the trainer has a try at each of so many processes */
    uint16_t victims;
    uint16_t bystanders;   /* processes that run between trainer and victim */
    uint16_t entries;      /* to the kernel, likewise */
    uint8_t hands_over;    /* the trainer's own code makes the system call to the victim */
    uint8_t meanwhile;     /* the trainer goes on while its sibling runs the victim */
    uint8_t touches_probe; /* the victim's side first reads another line of each of its pages */
    uint8_t acts;
    uint8_t ways[MOST_ACTS];
};

/* A trainer has two versions, with different aims. */
enum owner { VICTIM, TRAINER_OF_FIRST_AIM, TRAINER_OF_SECOND_AIM };

struct piece {
    int32_t offset; /* from the arena or its copy */
    uint16_t length;
    uint8_t owner;
    uint8_t model;  /* in the kernel, one of victim_later_layout's stands in for it, from 1 on */
    uint8_t code[]; /* padded to four bytes */
};

/* The first gadget reads the line of this probe that a byte selects, and the second one further. */
enum { SECOND_GADGETS_LINES = 2048 };

/* Plants the secret, and returns the probe. */
const uint8_t* open_stage(const struct stage* stage);
void load_code(const struct scene* scene, enum owner owner);
/* All acts, with one byte of the secret. */
void perform(const struct scene* scene, unsigned index);
/* How often a victim has run on the secret. */
long victim_runs(void);
