/* Zip archives, with zip64, as PKWARE's APPNOTE lays them out. Members are stored or deflated. */
#pragma once

#include "daemon/format/blob.h"

struct zip_member {
    const char *name;
    bool name_is_utf8; /* and not code page 437 */
    bool deflated;
    uint32_t crc;
    uint64_t header_offset;
    uint64_t packed_size;
    uint64_t size;
    uint64_t offset; /* of its packed bytes, once located */
};

struct zip {
    struct zip_member *members;
    size_t count;
};

bool zip_recognise(const uint8_t *start, size_t size);

/* Reads the directory at the end of the file. */
struct zip zip_open(struct parser *parser);

/*
 * Finds the offset of each member. Stops the parse unless the start of each stored member, and the
 * whole of each deflated member, is present.
 */
void zip_locate(struct parser *parser, struct zip *zip);

/* A stored member stays in the file. A deflated one is inflated into the table, and checked. */
struct blob *zip_extract(struct parser *parser, const struct zip_member *member);

/* Checks the CRCs of the stored members, if the whole file is present. */
void zip_verify(struct parser *parser, const struct zip *zip);
