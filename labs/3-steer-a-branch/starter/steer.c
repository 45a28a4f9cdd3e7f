#include "steer.h"

#include <string.h>
#include <sys/mman.h>

void prepare(const struct victim* victim) {
    /* Step 2: map executable memory where the predictors take it for the victim's, and fill it. */
    (void)victim;
}

void train(void) { /* Step 2: run your copy of the call. */
}

int leak_byte(const struct victim* victim, unsigned index) {
    /* Step 1: have the victim run. Steps 3 and 4: hold its call up, and read the probe. */
    (void)victim;
    (void)index;
    return -1;
}
