/*
 * A range of bytes, in one of three places. It can be in the file, where it may not be present yet.
 * It can be in the table, if it was inflated there. Or it can be in working memory, and is then
 * copied to the table if clients need it.
 */
#pragma once

#include "daemon/format/parser.h"

struct blob {
    const uint8_t *bytes; /* NULL if it is only in the table */
    uint64_t size;
    uint64_t table_offset; /* 0 if it is not in the table */
};

/*
 * True if this part of the blob, limited to the blob's size, is present. If not, records it as
 * missing.
 */
bool blob_want(struct parser *parser, const struct blob *blob, uint64_t offset, uint64_t length);

/*
 * Returns a part of the blob, or stops the parse if that is missing or out of range. The pointer is
 * valid until the table grows.
 */
const uint8_t *blob_read(struct parser *parser, const struct blob *blob, uint64_t offset,
                         uint64_t length, const char *what);

/*
 * Returns the blob's bytes at an address that stays valid when the table grows. If they are in the
 * file, they may not be present.
 */
const uint8_t *blob_make_stable(struct parser *parser, struct blob *blob);

/*
 * Returns the offset where clients will find the blob, and sets `place`. If the blob must be copied
 * into the table, the copy has that alignment.
 */
uint64_t blob_place(struct parser *parser, struct blob *blob, size_t alignment, uint16_t *place);
