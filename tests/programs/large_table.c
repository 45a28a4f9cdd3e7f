/* Visits the lines of 4 MiB in a scattered order, with a hundred instructions between two. */
#include <string.h>

#include "m5ops.h"

enum { LINES = 1 << 16 };
static unsigned table[LINES][16];

int main(void) {
    memset(table, 0, sizeof table);
    __asm__ volatile("" : : "r"(table) : "memory");
    m5_work_begin(0, 0);
    unsigned line = 0;
    for (int visit = 0; visit < 4 * LINES; ++visit) {
        line = (line * 4005 + 1 + *(volatile unsigned*)table[line]) % LINES;
        __asm__ volatile(".rept 100; nop; .endr");
    }
    m5_work_end(0, 0);
    return 0;
}
