/* Prints the highest subleaf of CPUID's leaf 7, and EDX of subleaf 2. */
#include <cpuid.h>
#include <stdio.h>

int main(void) {
    unsigned highest = 0, edx = 0, unused[4];
    __cpuid_count(7, 0, highest, unused[1], unused[2], unused[3]);
    __cpuid_count(7, 2, unused[0], unused[1], unused[2], edx);
    printf("%u %x\n", highest, edx);
}
