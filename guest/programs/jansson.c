/* Jansson: JSON to a tree of small objects and back, by recursion and many short calls. */
#include <jansson.h>

#include "programs.h"

enum { DOCUMENTS = 24, BYTES = 1000, ROOM = 8 * BYTES, DEEPEST = 3 };

static struct buffer documents[DOCUMENTS];

// NOLINTNEXTLINE(misc-no-recursion): JSON nests, here to a fixed depth
static void append_value(struct buffer* to, int depth) {
    const uint32_t choice = random_below(depth < DEEPEST ? 7 : 4);
    if (choice < 2) {
        append(to, "\"%s\"", random_word());
    } else if (choice == 2) {
        append(to, "%u", random_below(100000));
    } else if (choice == 3) {
        append(to, random_below(2) ? "true" : "null");
    } else {
        append(to, choice == 4 ? "[" : "{");
        for (uint32_t n = 1 + random_below(4); n; --n) {
            if (choice != 4) append(to, "\"%s\": ", random_word());
            append_value(to, depth + 1);
            append(to, n > 1 ? ", " : choice == 4 ? "]" : "}");
        }
    }
}

static void prepare(void) {
    json_object_seed(1);
    for (struct buffer* to = documents; to < documents + DOCUMENTS; ++to) {
        *to = new_buffer(ROOM);
        while (to->size < BYTES) {
            append(to, to->size ? ",\n" : "[");
            append_value(to, 0);
        }
        append(to, "]");
    }
}

static void run(void) {
    char out[ROOM];
    for (size_t n = 0; n < DOCUMENTS; ++n) {
        json_t* tree = json_loadb(documents[n].data, documents[n].size, 0, NULL);
        const size_t size = json_dumpb(tree, out, sizeof out, JSON_SORT_KEYS);
        require(size > 0 && size <= sizeof out, "json_dumpb");
        json_decref(tree);
        end_slice(out, size);
    }
}

PROGRAM(jansson, prepare, run);
