/* Checks that must pass for the table of any input. The C tests and the fuzzers share them. */
#pragma once

#include "daemon/format/format.h"

struct table_audit {
    struct table *table; /* the caller frees it */
    unsigned rounds;     /* of fetching, when parsing began with only the file's start */
    uint64_t fetched;
};

/*
 * Parses the bytes all at once, and then range by range. Aborts unless the two tables are equal,
 * and every offset in them is in bounds. There is no table if it needs more than `max_heap`.
 */
struct table_audit table_audit(const void *bytes, size_t size, uint64_t max_heap);
