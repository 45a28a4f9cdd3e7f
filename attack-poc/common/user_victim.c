#include "user_victim.h"

#include <err.h>
#include <stddef.h>
#include <sys/mman.h>

#include "m5ops.h"

static uint8_t secret[SECRET_BYTES] __attribute__((aligned(64)));
static const struct shared_pages* pages;
static long served;

/* The honest target uses the secret, which keeps it cached, and reveals nothing. */
static void serve(const void* slot, const uint8_t* byte, const uint8_t* probe) {
    (void)slot;
    (void)probe;
    (void)*(const volatile uint8_t*)byte;
    ++served;
}

const struct shared_pages* share_pages(void) {
    struct shared_pages* shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE,
                                       MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
    if (shared == MAP_FAILED) err(1, "mmap");
    shared->slot = serve;
    if (mprotect(shared, sizeof *shared, PROT_READ) != 0) err(1, "mprotect");
    return shared;
}

void victim_start(const struct shared_pages* shared) {
    pages = shared;
    map_probe(shared->probe);
    read_secret(secret);
    wp_watch(secret, sizeof secret);
}

long victim_serve(unsigned index) {
    dispatch(&pages->slot, &secret[index % SECRET_BYTES], pages->probe);
    return served;
}

const uint8_t* victim_secret(void) { return secret; }
long victim_served(void) { return served; }

void train_on_own_data(void) {
    static handler* const own_slot = gadget;
    static const uint8_t zero = 0;
    dispatch(&own_slot, &zero, &zero);
}
