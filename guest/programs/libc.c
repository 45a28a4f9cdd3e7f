/* The C library: sorting strings, converting numbers, and chasing pointers through a large tree. */
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "programs.h"

enum { SLICES = 24, SORTED = 320, CONVERTED = 40, NODES = 24000, SEARCHED = 140 };

static int compare_words(const void* a, const void* b) {
    return strcmp(*(const char* const*)a, *(const char* const*)b);
}

/* From 1,024 bytes on, qsort's first call asks the kernel how much memory there is. */
static void run_qsort(void) {
    const char* words[SORTED];
    for (int slice = 0; slice < SLICES; ++slice) {
        for (size_t n = 0; n < SORTED; ++n) words[n] = random_word();
        qsort(words, SORTED, sizeof *words, compare_words);
        end_slice(words[SORTED / 2], strlen(words[SORTED / 2]));
    }
}

static void run_printf(void) {
    static const char* const formats[] = {"%.*f", "%.*e", "%.*g"};
    char text[64];
    for (int slice = 0; slice < SLICES; ++slice) {
        double total = 0;
        for (int n = 0; n < CONVERTED; ++n) {
            const double numerator = random_below(1 << 30);
            const double value = numerator / (1 + random_below(1U << random_below(30)));
            const int digits = (int)random_below(15);
            total += snprintf(text, sizeof text, formats[random_below(3)], digits, value);
            total += strtod(text, NULL);
            total += snprintf(text, sizeof text, "%d %-8s %#x", (int)value, random_word(), digits);
            total += (double)strtol(text, NULL, 10);
        }
        end_slice(&total, sizeof total);
    }
}

static void* tree;

static int compare_keys(const void* a, const void* b) {
    const uint32_t left = *(const uint32_t*)a;
    const uint32_t right = *(const uint32_t*)b;
    return (left > right) - (left < right);
}

static void prepare_tree(void) {
    for (int n = 0; n < NODES; ++n) {
        uint32_t* key = malloc(sizeof *key);
        *key = random_below(4 * NODES);
        tsearch(key, &tree, compare_keys);
    }
}

static void run_tree(void) {
    for (int slice = 0; slice < SLICES; ++slice) {
        uint64_t found = 0;
        for (int n = 0; n < SEARCHED; ++n) {
            const uint32_t key = random_below(4 * NODES);
            found = found * 3 + (tfind(&key, &tree, compare_keys) != NULL);
        }
        end_slice(&found, sizeof found);
    }
}

PROGRAM(qsort, NULL, run_qsort);
PROGRAM(printf, NULL, run_printf);
PROGRAM(tree, prepare_tree, run_tree);
