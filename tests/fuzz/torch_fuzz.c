#include "tests/fuzz/format_target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* A zip archive, or the legacy format. */
    return fuzz_format(data, size, 0, size && data[0] == 'P' ? "PK" : "\x80\x02\x8a\x0a");
}
