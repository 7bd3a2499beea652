/* What must hold for the table of any bytes at all. The C tests and the fuzzers share it. */
#pragma once

#include "daemon/format/format.h"

struct table_audit {
    struct table *table; /* the caller frees it */
    unsigned rounds;     /* of fetching, when parsing began with only the file's start */
    uint64_t fetched;
};

/*
 * Parses the bytes whole, and then piece by piece. Aborts unless the two tables are the same, and
 * everything in them lies where it may.
 */
struct table_audit table_audit(const void *bytes, size_t size, uint64_t max_table_size);
