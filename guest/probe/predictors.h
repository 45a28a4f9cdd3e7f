/* The parts of the group `predictors`. */
#pragma once

#include "fetch.h"

/* Fills `bytes` with numbers below `limit`. They are the same in every run of the probe. */
void fill_at_random(uint8_t* bytes, size_t count, unsigned limit);

/* Like cycles(), after enough untimed rounds for a predictor to learn what it can. */
double cycles_once_learnt(kernel* run, uint64_t count, void* data);

void probe_history(void);
void probe_indirect_patterns(void);
