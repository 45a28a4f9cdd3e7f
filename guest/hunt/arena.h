/* Memory for generated code: the kernel's arena, and a copy each for a victim and a trainer. */
#pragma once

#include <stddef.h>

#include "kernel_victim.h"

enum arena { OF_KERNEL, OF_VICTIM, OF_TRAINER };

/* Call before any fork. Both copies lie at the kernel's address with the bits of `flip` flipped. */
void open_arenas(const struct kernel_victim* kernel, uint64_t flip);
/* So a process calls only one of these. A trainer's copy reaches 16 MiB further on either side. */
void map_victim(void);
void map_trainer(void);

/* What was loaded before is wiped, except from a trainer's copy. */
void begin_loading(enum arena arena);
void load(enum arena arena, int32_t offset, const void* code, size_t length);
/* Puts into the kernel's arena the five bytes that Linux would have at that place. */
void load_model(int32_t offset, unsigned model);
void end_loading(enum arena arena);

typedef void victim_code(const void* slot, const uint8_t* byte, const uint8_t* probe,
                         unsigned long way);
/* The first three arguments are those of an ioctl that runs a victim in the kernel. */
typedef void trainer_code(long device, unsigned long request, unsigned long argument,
                          unsigned long way_from_1);
victim_code* victim_at(uint32_t offset);
trainer_code* trainer_at(uint32_t offset);
