/* LibYAML: a scanner made of long runs of comparisons, with a queue of tokens. */
#include <yaml.h>

#include "programs.h"

enum { BYTES = 36 << 10, SLICE = 200, DEEPEST = 4 };

static struct buffer document;

static void prepare(void) {
    document = new_buffer(BYTES + 1024);
    int depth = 0;
    while (document.size < BYTES) {
        append(&document, "%*s%s:", 2 * depth, "", random_word());
        const uint32_t choice = random_below(5);
        if (choice == 0 && depth < DEEPEST) {
            append(&document, "\n");
            ++depth;
            continue;
        }
        append(&document, choice == 1 ? " [" : choice == 2 ? " \"" : " ");
        for (uint32_t n = random_below(5); n; --n)
            append(&document, choice == 1 ? "%s, " : "%s ", random_word());
        append(&document, "%u", random_below(1000));
        append(&document, choice == 1 ? "]\n" : choice == 2 ? "\"\n" : "\n");
        depth -= depth && random_below(4) == 0;
    }
}

static void run(void) {
    yaml_parser_t parser;
    yaml_parser_initialize(&parser);
    yaml_parser_set_input_string(&parser, (unsigned char*)document.data, document.size);
    uint64_t total = 0;
    for (int events = 1, ended = 0; !ended; ++events) {
        yaml_event_t event;
        require(yaml_parser_parse(&parser, &event), "yaml_parser_parse");
        total = total * 31 + event.type + event.end_mark.index;
        ended = event.type == YAML_STREAM_END_EVENT;
        yaml_event_delete(&event);
        if (ended || events % SLICE == 0) end_slice(&total, sizeof total);
    }
}

PROGRAM(yaml, prepare, run);
