/*
 * A run of bytes. It lies in the file, where it may not be at hand yet; in the table, if it was
 * inflated there; or in working memory, from where it is copied to the table if clients need it.
 */
#pragma once

#include "daemon/format/parser.h"

struct blob {
    const uint8_t *bytes; /* NULL if it is only in the table */
    uint64_t size;
    uint64_t table_offset; /* 0 if it is not in the table */
};

/* Whether a part of it, cut to its size, is at hand. If not, that is noted as missing. */
bool blob_want(struct parser *parser, const struct blob *blob, uint64_t offset, uint64_t length);

/* Returns a part of it, or stops. The pointer is valid until the table grows. */
const uint8_t *blob_read(struct parser *parser, const struct blob *blob, uint64_t offset,
                         uint64_t length, const char *what);

/* Returns its bytes at an address that stays valid. Those in the file may not be at hand. */
const uint8_t *blob_make_stable(struct parser *parser, struct blob *blob);

/* Returns where clients will find it. A copy that has to be made gets that alignment. */
uint64_t blob_place(struct parser *parser, struct blob *blob, size_t alignment, uint16_t *place);
