/* Gives up root, and then makes system calls. */
#include <unistd.h>

int main(void) {
    if (setuid(1) != 0) return 1;
    for (int call = 0; call < 3000; ++call) {
        getppid();
        for (int n = 0; n < 300; ++n) __asm__ volatile("");
    }
    return 0;
}
