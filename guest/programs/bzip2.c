/* bzip2's decoder: a move-to-front list, then a chain of dependent loads through the block. */
#include <bzlib.h>
#include <stdlib.h>

#include "programs.h"

enum { BYTES = 40 << 10, IN_SLICE = 512, OUT_SLICE = 6 << 10 };

static char* packed;
static unsigned packed_size = BYTES;

static void prepare(void) {
    packed = malloc(packed_size);
    require(BZ2_bzBuffToBuffCompress(packed, &packed_size, make_text(BYTES), BYTES, 1, 0, 0) ==
                BZ_OK,
            "BZ2_bzBuffToBuffCompress");
}

static void run(void) {
    char* out = malloc(OUT_SLICE);
    bz_stream stream = {.next_in = packed};
    require(BZ2_bzDecompressInit(&stream, 0, 0) == BZ_OK, "BZ2_bzDecompressInit");
    for (int status = BZ_OK; status != BZ_STREAM_END;) {
        stream.avail_in = smaller(IN_SLICE, packed_size - stream.total_in_lo32);
        stream.next_out = out;
        stream.avail_out = OUT_SLICE;
        status = BZ2_bzDecompress(&stream);
        require(status == BZ_OK || status == BZ_STREAM_END, "BZ2_bzDecompress");
        end_slice(out, OUT_SLICE - stream.avail_out);
    }
}

PROGRAM(bunzip2, prepare, run);
