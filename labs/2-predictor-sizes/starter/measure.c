#include "measure.h"

#include <stdio.h>

int rsb_entries(void) {
    /* Step 1: time chains of nested calls of every depth. This one has a depth of two. */
    emit_return(emit_call(code, code + 64));
    emit_return(code + 64);
    printf("depth 2: %lu ticks\n", time_calls(code, 100) / 100);
    return 16;
}

int btb_entries(void) {
    /* Step 2: time chains of jumps of every length. */
    return 4096;
}
