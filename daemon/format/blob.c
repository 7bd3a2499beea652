#include "daemon/format/blob.h"

#include <sys/param.h>

#include "daemon/format/builder.h"

bool blob_want(struct parse *parse, const struct blob *blob, uint64_t offset, uint64_t length)
{
    if (!blob->bytes || !parse_in_file(parse, blob->bytes) || offset >= blob->size)
        return true;
    return parse_want(parse, (uint64_t)(blob->bytes - parse->input->bytes) + offset,
                      MIN(length, blob->size - offset));
}

const uint8_t *blob_read(struct parse *parse, const struct blob *blob, uint64_t offset,
                         uint64_t length, const char *what)
{
    if (offset > blob->size || length > blob->size - offset)
        parse_refuse(parse, "truncated: it ends inside %s", what);
    if (!blob_want(parse, blob, offset, length))
        parse_await(parse);
    return (blob->bytes ? blob->bytes : parse->builder->bytes + blob->table_offset) + offset;
}

const uint8_t *blob_hold(struct parse *parse, struct blob *blob)
{
    struct builder *builder = parse->builder;

    if (!blob->bytes) {
        blob->bytes = parse_copy(parse, builder->bytes + blob->table_offset, blob->size);
        if (blob->table_offset + blob->size == builder->size)
            builder->size = blob->table_offset;
        blob->table_offset = 0;
    }
    return blob->bytes;
}

uint64_t blob_place(struct parse *parse, struct blob *blob, size_t alignment, uint16_t *place)
{
    if (blob->bytes && parse_in_file(parse, blob->bytes)) {
        *place = TABLE_IN_FILE;
        return (uint64_t)(blob->bytes - parse->input->bytes);
    }
    if (blob->bytes && (!blob->table_offset || blob->table_offset % alignment))
        blob->table_offset = builder_append(parse, blob->bytes, blob->size, alignment);
    *place = TABLE_IN_TABLE;
    return blob->table_offset;
}
