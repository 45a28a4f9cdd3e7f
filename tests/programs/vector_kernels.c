/* Loops that a compiler turns into AVX2, FMA, F16C, gathers and masked moves. */
#include <immintrin.h>
#include <stdint.h>
#include <stdio.h>

enum { SIZE = 48, CELLS = SIZE * SIZE };
static double left[CELLS], right[CELLS], product[CELLS];
static int32_t order[CELLS], table[CELLS];

#define FOR_HASWELL                                                                                \
    __attribute__((target("avx2,fma,f16c,bmi2,tune=haswell"), optimize("O3"), noinline))

FOR_HASWELL static void multiply(void) {
    for (int row = 0; row < SIZE; ++row)
        for (int step = 0; step < SIZE; ++step)
            for (int column = 0; column < SIZE; ++column)
                product[row * SIZE + column] +=
                    left[row * SIZE + step] * right[step * SIZE + column];
}

FOR_HASWELL static void shuffle(void) {
    for (int n = 0; n < CELLS; n += 8) {
        const __m256i indices = _mm256_loadu_si256((const __m256i*)&order[n]);
        const __m256i found = _mm256_i32gather_epi32(table, indices, 4);
        const __m256 rounded = _mm256_cvtph_ps(_mm256_cvtps_ph(_mm256_cvtepi32_ps(found), 0));
        _mm256_maskstore_epi32(&table[n], _mm256_slli_epi32(indices, 30),
                               _mm256_cvtps_epi32(rounded));
    }
}

int main(void) {
    for (int n = 0; n < CELLS; ++n) {
        left[n] = 1.0 / (n + 3);
        right[n] = n % 17 - 8.1;
        order[n] = n * 31 % CELLS;
        table[n] = n * 13;
    }
    for (int round = 0; round < 4; ++round) {
        multiply();
        shuffle();
        double sum = 0;
        for (int n = 0; n < CELLS; ++n) sum += product[n] * table[n];
        printf("%a\n", sum);
    }
}
