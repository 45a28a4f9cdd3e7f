/* zlib: searching hash chains for matches, and decoding Huffman codes. */
#include <stdlib.h>
#include <zlib.h>

#include "programs.h"

enum {
    DEFLATED = 36 << 10,
    DEFLATE_SLICE = 1 << 10,
    INFLATED = 240 << 10,
    INFLATE_SLICE = 10 << 10
};

static Bytef* text;
static Bytef* packed;
static uLongf packed_size = INFLATED;

static void prepare_deflate(void) { text = (Bytef*)make_text(DEFLATED); }

static void run_deflate(void) {
    Bytef* out = malloc(DEFLATED);
    z_stream stream = {.next_in = text, .next_out = out, .avail_out = DEFLATED};
    require(deflateInit(&stream, 6) == Z_OK, "deflateInit");
    while (stream.total_in < DEFLATED) {
        stream.avail_in = smaller(DEFLATE_SLICE, DEFLATED - stream.total_in);
        require(deflate(&stream, Z_NO_FLUSH) == Z_OK, "deflate");
        end_slice(NULL, 0);
    }
    require(deflate(&stream, Z_FINISH) == Z_STREAM_END, "deflate");
    end_slice(out, stream.total_out);
}

static void prepare_inflate(void) {
    packed = malloc(packed_size);
    const Bytef* plain = (Bytef*)make_text(INFLATED);
    require(compress2(packed, &packed_size, plain, INFLATED, 3) == Z_OK, "compress2");
}

static void run_inflate(void) {
    Bytef* out = malloc(INFLATE_SLICE);
    z_stream stream = {.next_in = packed, .avail_in = packed_size};
    require(inflateInit(&stream) == Z_OK, "inflateInit");
    for (int status = Z_OK; status != Z_STREAM_END;) {
        stream.next_out = out;
        stream.avail_out = INFLATE_SLICE;
        status = inflate(&stream, Z_NO_FLUSH);
        require(status == Z_OK || status == Z_STREAM_END, "inflate");
        end_slice(out, INFLATE_SLICE - stream.avail_out);
    }
}

PROGRAM(deflate, prepare_deflate, run_deflate);
PROGRAM(inflate, prepare_inflate, run_inflate);
