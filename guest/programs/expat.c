/* Expat: a tokenizer that switches on each byte, hashed names, and calls through pointers. */
#include <expat.h>
#include <string.h>

#include "programs.h"

enum { BYTES = 96 << 10, SLICE = 4 << 10, DEEPEST = 6 };

static struct buffer document;

static void prepare(void) {
    const char* open[DEEPEST];
    size_t depth = 0;
    document = new_buffer(BYTES + 1024);
    append(&document, "<all>");
    while (document.size < BYTES || depth) {
        const uint32_t choice = random_below(3);
        if (depth && (choice == 0 || document.size >= BYTES)) {
            append(&document, "</%s>\n", open[--depth]);
        } else if (choice == 1 && depth < DEEPEST) {
            append(&document, "<%s", open[depth++] = random_word());
            for (uint32_t n = random_below(3); n; --n)
                append(&document, " key%u='%s'", n, random_word());
            append(&document, ">");
        } else {
            for (uint32_t n = random_below(8); n; --n)
                append(&document, "%s ", random_below(20) ? random_word() : "&amp;");
        }
    }
    append(&document, "</all>");
}

static void on_element(void* total, const char* name, const char** attributes) {
    uint64_t* sum = total;
    *sum = *sum * 31 + strlen(name);
    for (; *attributes; ++attributes) *sum += (uint8_t)(*attributes)[0];
}

static void on_text(void* total, const char* text, int length) {
    *(uint64_t*)total += (uint64_t)length * (uint8_t)text[0];
}

static void run(void) {
    uint64_t total = 0;
    XML_Parser parser = XML_ParserCreate(NULL);
    XML_SetHashSalt(parser, 1);
    XML_SetUserData(parser, &total);
    XML_SetStartElementHandler(parser, on_element);
    XML_SetCharacterDataHandler(parser, on_text);
    for (size_t at = 0; at < document.size; at += SLICE) {
        const size_t size = smaller(SLICE, document.size - at);
        require(XML_Parse(parser, document.data + at, (int)size, at + size == document.size) ==
                    XML_STATUS_OK,
                "XML_Parse");
        end_slice(&total, sizeof total);
    }
}

PROGRAM(expat, prepare, run);
