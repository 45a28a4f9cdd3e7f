/* Pieces of machine code, from which a probe builds kernels whose length it chooses as it runs. */
#pragma once

#include <stdint.h>
#include <string.h>

struct snippet {
    uint8_t size;
    uint8_t bytes[];
};

/* The text must work at any address, and must not use the labels 8 and 9. */
#define SNIPPET(name, text)                                                                        \
    extern const struct snippet name;                                                              \
    __asm__(".pushsection .rodata; " #name ": .byte 9f - 8f; 8: " text "; 9: .popsection")

/* Returns the end of the copies. */
static inline uint8_t* append(uint8_t* code, const struct snippet* snippet, size_t copies) {
    for (size_t n = 0; n < copies; ++n) code = mempcpy(code, snippet->bytes, snippet->size);
    return code;
}

/* Points the branch that ends at `after`, whose displacement has 32 bits, at `target`. */
static inline void aim(uint8_t* after, const uint8_t* target) {
    const int32_t displacement = (int32_t)(target - after);
    memcpy(after - sizeof displacement, &displacement, sizeof displacement);
}
