#include "daemon/format/blob.h"

#include <sys/param.h>

#include "daemon/format/builder.h"

bool blob_want(struct parser *parser, const struct blob *blob, uint64_t offset, uint64_t length)
{
    if (!blob->bytes || !parser_in_file(parser, blob->bytes) || offset >= blob->size)
        return true;
    return parser_want(parser, (uint64_t)(blob->bytes - parser->input->bytes) + offset,
                       MIN(length, blob->size - offset));
}

const uint8_t *blob_read(struct parser *parser, const struct blob *blob, uint64_t offset,
                         uint64_t length, const char *what)
{
    if (offset > blob->size || length > blob->size - offset)
        parser_refuse(parser, "truncated: it ends inside %s", what);
    if (!blob_want(parser, blob, offset, length))
        parser_stop_if_missing(parser);
    return (blob->bytes ? blob->bytes : parser->builder->bytes + blob->table_offset) + offset;
}

const uint8_t *blob_make_stable(struct parser *parser, struct blob *blob)
{
    struct builder *builder = parser->builder;

    if (!blob->bytes) {
        blob->bytes = parser_copy(parser, builder->bytes + blob->table_offset, blob->size);
        if (blob->table_offset + blob->size == builder->size)
            builder->size = blob->table_offset;
        blob->table_offset = 0;
    }
    return blob->bytes;
}

uint64_t blob_place(struct parser *parser, struct blob *blob, size_t alignment, uint16_t *place)
{
    if (blob->bytes && parser_in_file(parser, blob->bytes)) {
        *place = TABLE_IN_FILE;
        return (uint64_t)(blob->bytes - parser->input->bytes);
    }
    if (blob->bytes && (!blob->table_offset || blob->table_offset % alignment))
        blob->table_offset = builder_append(parser, blob->bytes, blob->size, alignment);
    *place = TABLE_IN_TABLE;
    return blob->table_offset;
}
