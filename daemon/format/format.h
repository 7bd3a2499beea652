/*
 * Bytes in, a table out (proto/table.h). A format is known by its content. Parsing does no I/O and
 * runs nothing from the file, and any thread may do it.
 *
 * A file that is not cached is parsed from a few pieces of it: a parser that lacks some bytes says
 * which, and is run again once they are there. Whatever the pieces, the table comes out the same,
 * with one exception: a stored .npz member fails its checksum only when the whole file is there.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "proto/table.h"

struct format_range {
    uint64_t offset;
    uint64_t length;
};

struct format_input {
    const uint8_t *bytes; /* spans the whole file, but only the present ranges may be touched */
    uint64_t size;
    const struct format_range *present; /* sorted; no two overlap or touch */
    size_t present_count;
    uint64_t max_table_size; /* a file that would expand past this is refused */
};

/* The caller frees both pointers. */
struct format_result {
    struct table *table;
    struct format_range *missing; /* within the file; they may overlap each other and the present */
    size_t missing_count;
};

/*
 * Returns 0 with a table, which for a bad or unknown file holds a refusal; -EAGAIN with every range
 * that is known to be missing, so that a few rounds are enough; or -ENOMEM.
 */
int format_parse(const struct format_input *input, struct format_result *result);
