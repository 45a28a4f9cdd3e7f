/* The checker reads the two lines that this prints. */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <x86intrin.h>

#include "measure.h"

uint8_t* code;

static uint8_t* emit_branch(uint8_t* at, uint8_t opcode, const uint8_t* target) {
    const int32_t distance = (int32_t)(target - (at + 5));
    *at = opcode;
    memcpy(at + 1, &distance, sizeof distance);
    return at + 5;
}

uint8_t* emit_call(uint8_t* at, const uint8_t* target) { return emit_branch(at, 0xe8, target); }
uint8_t* emit_jump(uint8_t* at, const uint8_t* target) { return emit_branch(at, 0xe9, target); }

uint8_t* emit_return(uint8_t* at) {
    *at = 0xc3;
    return at + 1;
}

uint64_t time_calls(const uint8_t* start, int times) {
    _mm_lfence();
    const uint64_t began = __rdtsc();
    _mm_lfence();
    for (int n = 0; n < times; ++n) ((void (*)(void))start)();
    _mm_lfence();
    return __rdtsc() - began;
}

int main(void) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    enum { PAGE = 4096, LINE = 64 };
    uint8_t* const pages = mmap(NULL, CODE_BYTES + PAGE, PROT_READ | PROT_WRITE | PROT_EXEC,
                                MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED) err(1, "mmap");
    /* Just past time_calls(), so that a short chain shares no set of the BTB with its loop. */
    code = pages + ((uintptr_t)time_calls / LINE + 4) * LINE % PAGE;
    printf("rsb entries: %d\n", rsb_entries());
    printf("btb entries: %d\n", btb_entries());
}
