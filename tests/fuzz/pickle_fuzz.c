#include "tests/fuzz/format_target.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    /* Protocols 0 and 1 have no magic. */
    return fuzz_format(data, size, 0, "");
}
