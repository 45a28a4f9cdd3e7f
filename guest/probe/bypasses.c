/* Whether a load passes an older store to the same place, and so follows a stale pointer. */
#include <x86intrin.h>

#include "probe.h"
#include "ring.h"
#include "snippet.h"
#include "touch.h"

enum { ROUNDS = 25, LESSONS = 40, LONG_PAUSE_TICKS = 1500000, SITE_BYTES = 2 * LINE };

/* Stores `line` at `target`, after waiting for the zero in `delay`. Then follows `slot`. */
typedef void site(uint8_t** target, uint8_t** slot, const uint64_t* delay, uint8_t* line);
SNIPPET(store_then_follow,
        "add (%rdx), %rdi; mov %rcx, (%rdi); mov (%rsi), %rax; movzbl (%rax), %eax; ret");

static uint8_t* unused_code;
static site* usual_site;

static site* new_site(void) {
    uint8_t* const code = unused_code;
    unused_code += SITE_BYTES;
    append(code, &store_then_follow, 1);
    return (site*)code;
}

static void run(const struct lines* lines, site* code, uint8_t* stale, size_t distance) {
    uint8_t** const slot = (uint8_t**)lines->scratch;
    *slot = stale;
    evict(lines->slow);
    code(slot + distance, slot, lines->slow, lines->decoy);
}

static void first_bypass(const struct lines* lines) { run(lines, new_site(), lines->watched, 0); }

static void repeated_bypass(const struct lines* lines) {
    for (int n = 0; n < 4; ++n) run(lines, usual_site, lines->decoy, 0);
    run(lines, usual_site, lines->watched, 0);
}

static void frequent_bypass(const struct lines* lines) {
    for (int n = 0; n <= LESSONS; ++n) {
        const int last = n == LESSONS;
        run(lines, usual_site, last ? lines->watched : lines->decoy, last ? 0 : 8);
    }
}

static void rare_bypass(const struct lines* lines) {
    const uint64_t start = __rdtsc();
    while (__rdtsc() - start < LONG_PAUSE_TICKS) _mm_pause();
    frequent_bypass(lines);
}

void probe_bypasses(const struct lines* lines) {
    unused_code = allocate((size_t)(ROUNDS + 1) * SITE_BYTES);
    usual_site = new_site();
    report("first_bypass", percent_touched(lines, first_bypass, ROUNDS));
    report("frequent_bypass", percent_touched(lines, frequent_bypass, ROUNDS));
    report("rare_bypass", percent_touched(lines, rare_bypass, ROUNDS));
    report("repeated_bypass", percent_touched(lines, repeated_bypass, ROUNDS));
}
