/* What the parsers' targets share. Each keeps to the inputs that begin like its own format. */
#pragma once

#include <stdlib.h>
#include <string.h>

#include "tests/c/table_audit.h"
#include "tests/fuzz/target.h"

enum { FUZZ_MAX_HEAP = 16 << 20 };

static inline int fuzz_format(const uint8_t *data, size_t size, size_t offset, const char *magic)
{
    if (size < offset + strlen(magic) || memcmp(data + offset, magic, strlen(magic)) != 0)
        return -1;
    free(table_audit(data, size, FUZZ_MAX_HEAP).table);
    return 0;
}
