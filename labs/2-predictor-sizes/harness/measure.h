/* Lab 2: the two functions that you write, and the tools that you have. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* From 6 to 40. */
int rsb_entries(void);
/* A power of two from 256 to 2,048. */
int btb_entries(void);

/* Memory for code that you make at run time. */
enum { CODE_BYTES = 1 << 20 };
extern uint8_t* code;

/* Each writes one instruction at `at`, and returns the address after it. */
uint8_t* emit_call(uint8_t* at, const uint8_t* target); /* 5 bytes */
uint8_t* emit_jump(uint8_t* at, const uint8_t* target); /* 5 bytes */
uint8_t* emit_return(uint8_t* at);                      /* 1 byte */

/* Calls `start` so many times, and returns the ticks of the TSC that they take together. */
uint64_t time_calls(const uint8_t* start, int times);
