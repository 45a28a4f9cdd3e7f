/* Zstandard's encoder: hash tables the size of an L2 cache, and entropy coding without branches. */
#include <stdlib.h>
#include <zstd.h>

#include "programs.h"

enum { SLICE = 5 << 10, BYTES = 24 * SLICE };

static char* text;
static ZSTD_CCtx* context;

/* Making a context executes CPUID, which a hypervisor intercepts. Its first use allocates. */
static void prepare(void) {
    text = make_text(BYTES);
    context = ZSTD_createCCtx();
    ZSTD_CCtx_setPledgedSrcSize(context, BYTES);
    ZSTD_inBuffer in = {text, SLICE, 0};
    ZSTD_outBuffer out = {NULL, 0, 0};
    require(!ZSTD_isError(ZSTD_compressStream(context, &out, &in)), "ZSTD_compressStream");
}

static void run(void) {
    ZSTD_CCtx_reset(context, ZSTD_reset_session_only);
    ZSTD_CCtx_setPledgedSrcSize(context, BYTES);
    ZSTD_outBuffer out = {malloc(BYTES), BYTES, 0};
    for (size_t at = 0; at < BYTES; at += SLICE) {
        ZSTD_inBuffer in = {text + at, SLICE, 0};
        out.pos = 0;
        require(ZSTD_compressStream2(context, &out, &in, ZSTD_e_flush) == 0,
                "ZSTD_compressStream2");
        end_slice(out.dst, out.pos);
    }
}

PROGRAM(zstd, prepare, run);
