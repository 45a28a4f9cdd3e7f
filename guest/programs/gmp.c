/* GMP: multiplications and chains of carries, on numbers of many lengths. */
#include <gmp.h>

#include "programs.h"

enum { SLICES = 24, STEPS = 3 };

static void set_random(mpz_t number, uint32_t limbs) {
    mp_limb_t* limb = mpz_limbs_write(number, limbs);
    for (uint32_t n = 0; n < limbs; ++n)
        limb[n] = random_below(UINT32_MAX) * 0x9e3779b97f4a7c15 | 1;
    mpz_limbs_finish(number, limbs);
}

static void run(void) {
    mpz_t a, b, modulus, result, total;
    mpz_inits(a, b, modulus, result, total, NULL);
    for (int slice = 0; slice < SLICES; ++slice) {
        for (int step = 0; step < STEPS; ++step) {
            set_random(a, 20 + random_below(60));
            set_random(b, 20 + random_below(60));
            set_random(modulus, 4 + random_below(8));
            mpz_mul(result, a, b);
            mpz_sqrt(result, result);
            mpz_add(total, total, result);
            mpz_powm_ui(result, a, 65537 + random_below(1 << 20), modulus);
            mpz_invert(result, result, modulus);
            mpz_add(total, total, result);
        }
        end_slice(mpz_limbs_read(total), mpz_size(total) * sizeof(mp_limb_t));
    }
}

PROGRAM(gmp, NULL, run);
