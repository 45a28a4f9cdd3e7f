/* PCRE2 without its compiler to machine code: a backtracking interpreter. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "programs.h"

enum { SLICE = 320, BYTES = 26 * SLICE };

static const char* const patterns[] = {
    "(\\w+)@(\\w+)\\.(?:com|org|net)",
    "\\b(?:\\d{1,3}\\.){2}\\d{1,3}\\b",
    "(?i)\\b([a-z])\\w*\\s+\\1\\w*",
    "(?m)^[A-Z].*?(?:te|an|so)[^aeiou ]+[,.]",
};
enum { PATTERNS = sizeof patterns / sizeof *patterns };

static PCRE2_SPTR text;

static void prepare(void) { text = (PCRE2_SPTR)make_text(BYTES); }

static void run(void) {
    pcre2_code* compiled[PATTERNS];
    for (size_t n = 0; n < PATTERNS; ++n) {
        int error = 0;
        PCRE2_SIZE where = 0;
        compiled[n] =
            pcre2_compile((PCRE2_SPTR)patterns[n], PCRE2_ZERO_TERMINATED, 0, &error, &where, NULL);
        require(compiled[n] != NULL, "pcre2_compile");
    }
    pcre2_match_data* match = pcre2_match_data_create(4, NULL);
    const PCRE2_SIZE* span = pcre2_get_ovector_pointer(match);
    for (PCRE2_SPTR part = text; part < text + BYTES; part += SLICE) {
        uint64_t total = 0;
        for (size_t n = 0; n < PATTERNS; ++n)
            for (size_t at = 0; pcre2_match(compiled[n], part, SLICE, at, 0, match, NULL) > 0;
                 at = span[1])
                total = total * 31 + span[0];
        end_slice(&total, sizeof total);
    }
}

PROGRAM(pcre2, prepare, run);
