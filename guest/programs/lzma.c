/* xz's decoder: a range coder whose branches are close to random. */
#include <lzma.h>
#include <stdlib.h>

#include "programs.h"

enum { BYTES = 72 << 10, SLICE = 2560 };

static lzma_options_lzma options;
/* A raw stream has no CRC, which liblzma would compute with other instructions on each CPU. */
static const lzma_filter filters[] = {{LZMA_FILTER_LZMA2, &options}, {LZMA_VLI_UNKNOWN, NULL}};
static uint8_t* packed;
static size_t packed_size;

static void prepare(void) {
    lzma_lzma_preset(&options, 1);
    options.dict_size = 128 << 10;
    packed = malloc(BYTES);
    require(lzma_raw_buffer_encode(filters, NULL, (uint8_t*)make_text(BYTES), BYTES, packed,
                                   &packed_size, BYTES) == LZMA_OK,
            "lzma_raw_buffer_encode");
}

static void run(void) {
    uint8_t* out = malloc(SLICE);
    lzma_stream stream = LZMA_STREAM_INIT;
    require(lzma_raw_decoder(&stream, filters) == LZMA_OK, "lzma_raw_decoder");
    stream.next_in = packed;
    stream.avail_in = packed_size;
    for (lzma_ret status = LZMA_OK; status != LZMA_STREAM_END;) {
        stream.next_out = out;
        stream.avail_out = SLICE;
        status = lzma_code(&stream, LZMA_RUN);
        require(status == LZMA_OK || status == LZMA_STREAM_END, "lzma_code");
        end_slice(out, SLICE - stream.avail_out);
    }
}

PROGRAM(unxz, prepare, run);
