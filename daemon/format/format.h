/*
 * Turns a file's bytes into a table (proto/table.h). The format is recognised from the content.
 * Parsing does no I/O and runs no code from the file. Any thread may do it.
 *
 * A file that is not cached is parsed from a few ranges of it. The ranges that have been fetched
 * are "present". If the parser needs other bytes, it returns their ranges, and the caller fetches
 * them and runs it again. The table does not depend on which ranges were present, with one
 * exception: the checksum of a stored .npz member is checked only if the whole file is present.
 */
#pragma once

#include <stdbool.h>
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
    /* Asked before the parser's heap, with the table, grows to `bytes`. NULL allows any size. */
    bool (*may_use)(const struct format_input *input, uint64_t bytes);
};

/* The caller frees both pointers. */
struct format_result {
    struct table *table;
    struct format_range *missing; /* within the file; they may overlap each other and the present */
    size_t missing_count;
};

/*
 * Returns one of:
 *   0        with a table. For a damaged or unknown file, the table holds only the reason.
 *   -EAGAIN  with all the ranges that are known to be missing, so that few rounds are needed.
 *   -ENOMEM  if an allocation failed or was not allowed. That says nothing about the file.
 */
int format_parse(const struct format_input *input, struct format_result *result);

/* Whether an older daemon refused a file that this one may be able to read. */
bool format_refusal_is_outdated(const struct table *table, const uint8_t *bytes, uint64_t size);
