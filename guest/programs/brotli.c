/* Brotli's encoder, on short messages: matching, floating-point histograms and Huffman trees. */
#include <brotli/encode.h>

#include "programs.h"

enum { SLICE = 1200, BYTES = 22 * SLICE, QUALITY = 4, WINDOW_BITS = 16 };

static uint8_t* text;

static void prepare(void) { text = (uint8_t*)make_text(BYTES); }

static void run(void) {
    uint8_t out[2 * SLICE];
    for (size_t at = 0; at < BYTES; at += SLICE) {
        size_t size = sizeof out;
        require(BrotliEncoderCompress(QUALITY, WINDOW_BITS, BROTLI_MODE_TEXT, SLICE, text + at,
                                      &size, out),
                "BrotliEncoderCompress");
        end_slice(out, size);
    }
}

PROGRAM(brotli, prepare, run);
