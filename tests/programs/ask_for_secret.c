/* Asks the host for the secret as init does, and prints the answer and the first byte. */
#include <stdio.h>

#include "m5ops.h"

int main(void) {
    uint8_t secret[16] = {0};
    const int64_t length = wp_read_secret(secret, sizeof secret, 0);
    printf("%ld %d\n", length, secret[0]);
}
