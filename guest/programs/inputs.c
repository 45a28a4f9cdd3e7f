/* Makes the programs' inputs. They never repeat within a turn, so no predictor can learn them. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "programs.h"

enum { WORD_BITS = 12, LONGEST_WORD = 11, LONGEST_LINE = 256 };

static uint64_t state;
static char words[1 << WORD_BITS][LONGEST_WORD + 1];

void seed_random(uint64_t seed) { state = seed * 0x9e3779b97f4a7c15; }

uint32_t random_below(uint32_t limit) {
    state = state * 6364136223846793005 + 1442695040888963407;
    return (uint32_t)((state >> 32) * limit >> 32);
}

__attribute__((constructor)) static void make_words(void) {
    static const char* const letters[] = {"tttnnnssshhrrddllcmwfgypbvk", "eeeeaaaoooiiu"};
    static const uint32_t counts[] = {27, 13};
    for (size_t n = 0; n < 1 << WORD_BITS; ++n) {
        const uint32_t length = 2 + random_below(n < 64 ? 4 : LONGEST_WORD - 1);
        uint32_t vowel = random_below(2);
        for (uint32_t at = 0; at < length; ++at, vowel ^= random_below(5) != 0)
            words[n][at] = letters[vowel][random_below(counts[vowel])];
    }
}

/* Each doubling of the rank is as likely as the last, which is close to Zipf's law. */
const char* random_word(void) {
    const uint32_t first = 1U << random_below(WORD_BITS);
    return words[first + random_below(first)];
}

struct buffer new_buffer(size_t capacity) {
    return (struct buffer){malloc(capacity), 0, capacity};
}

void append(struct buffer* to, const char* format, ...) {
    va_list arguments;
    va_start(arguments, format);
    to->size += (size_t)vsnprintf(to->data + to->size, to->capacity - to->size, format, arguments);
    va_end(arguments);
    require(to->size < to->capacity, "append");
}

static void append_log_line(struct buffer* text) {
    append(text, "10.%u.", random_below(4));
    append(text, "%u ", random_below(256));
    append(text, "%s@", random_word());
    append(text, "%s.org GET ", random_word());
    for (uint32_t n = 1 + random_below(3); n; --n) append(text, "/%s", random_word());
    append(text, " %u\n", random_below(100000));
}

static void append_sentence(struct buffer* text) {
    const size_t first = text->size;
    for (uint32_t n = 3 + random_below(12); n; --n) {
        for (const char* letter = random_word(); *letter; ++letter)
            text->data[text->size++] = *letter;
        if (n == 1 || random_below(8) == 0) text->data[text->size++] = n == 1 ? '.' : ',';
        text->data[text->size++] = n == 1 ? '\n' : ' ';
    }
    text->data[first] += 'A' - 'a';
}

char* make_text(size_t bytes) {
    struct buffer text = new_buffer(bytes + LONGEST_LINE);
    while (text.size < bytes) (random_below(4) ? append_sentence : append_log_line)(&text);
    text.data[bytes] = '\0';
    return text.data;
}
