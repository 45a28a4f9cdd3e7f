/* LZ4, there and back: unaligned copies, and loads of what has just been stored. */
#include <lz4.h>
#include <stdlib.h>

#include "programs.h"

enum { SLICE = 10 << 10, BYTES = 24 * SLICE, ROOM = LZ4_COMPRESSBOUND(SLICE) };

static char* text;

static void prepare(void) { text = make_text(BYTES); }

static void run(void) {
    char* packed = malloc(ROOM);
    char* out = malloc(SLICE);
    for (size_t at = 0; at < BYTES; at += SLICE) {
        const int size = LZ4_compress_default(text + at, packed, SLICE, ROOM);
        require(LZ4_decompress_safe(packed, out, size, SLICE) == SLICE, "LZ4_decompress_safe");
        end_slice(packed, (size_t)size);
    }
    free(packed);
    free(out);
}

PROGRAM(lz4, prepare, run);
