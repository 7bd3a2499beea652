#include "daemon/format/builder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/text.h"

/* docs/formats.md states these. */
#define EXPANSION_FLOOR (UINT64_C(256) << 20)
#define EXPANSION_PER_BYTE 200

uint64_t builder_expansion_limit(const struct parser *parser)
{
    return EXPANSION_FLOOR + EXPANSION_PER_BYTE * parser->input->size;
}

void builder_check_growth(struct parser *parser, uint64_t size)
{
    uint64_t by_size = builder_expansion_limit(parser);
    uint64_t limit = MIN(by_size, parser->input->max_table_size);

    if (size > limit || parser->builder->size > limit - size)
        parser_refuse(parser, "it expands past %" PRIu64 " bytes, the limit %s", limit,
                      limit == by_size ? "for a file of its size" : "for a cache of this capacity");
}

uint64_t builder_reserve(struct parser *parser, uint64_t size, size_t alignment)
{
    struct builder *builder = parser->builder;
    uint64_t offset = roundup(MAX(builder->size, sizeof(struct table)), alignment);

    builder_check_growth(parser, size);
    uint64_t end = offset + size;
    builder_check_growth(parser, end - builder->size);

    if (end > builder->capacity) {
        uint64_t capacity = end + end / 2;
        uint8_t *bytes = realloc(builder->bytes, capacity);

        if (!bytes)
            parser_stop(parser, -ENOMEM);
        builder->bytes = bytes;
        builder->capacity = capacity;
    }
    memset(builder->bytes + builder->size, 0, end - builder->size);
    builder->size = end;
    return offset;
}

uint64_t builder_append(struct parser *parser, const void *bytes, uint64_t size, size_t alignment)
{
    uint64_t offset = builder_reserve(parser, size, alignment);

    if (size)
        memcpy(parser->builder->bytes + offset, bytes, size);
    return offset;
}

static uint64_t append_once(struct parser *parser, struct hash_table *stored, const void *bytes,
                            size_t size, size_t alignment)
{
    struct hash_entry *entry = hash_table_entry(parser, stored, bytes, size);

    if (!entry->number)
        entry->number = builder_append(parser, bytes, size, alignment);
    return entry->number;
}

uint64_t builder_string(struct parser *parser, const char *text)
{
    return append_once(parser, &parser->builder->strings, text, strlen(text) + 1, 1);
}

uint64_t builder_dimensions(struct parser *parser, const struct table_dimension *dimensions,
                            size_t ndim)
{
    return append_once(parser, &parser->builder->dimensions, dimensions, ndim * sizeof *dimensions,
                       alignof(struct table_dimension));
}

void builder_add(struct parser *parser, const char *key, size_t key_size, struct table_array array)
{
    struct builder *builder = parser->builder;
    struct hash_entry *entry = hash_table_entry(parser, &builder->keys, key, key_size);

    if (!entry->number) {
        entry->number = ++builder->array_count;
        builder->arrays = parser_grow(parser, builder->arrays, &builder->array_capacity,
                                      builder->array_count, sizeof array);
    }
    array.key = builder_append(parser, key, key_size, 1);
    builder_reserve(parser, 1, 1);
    builder->arrays[entry->number - 1] = array;
}

static int compare_keys(const void *left, const void *right, void *context)
{
    const struct builder *builder = context;
    const char *strings = (const char *)builder->bytes;
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    int order =
        table_key_compare(strings + builder->arrays[a].key, strings + builder->arrays[b].key);

    return order ? order : (a > b) - (a < b);
}

struct table *builder_finish(struct parser *parser, uint64_t tree)
{
    struct builder *builder = parser->builder;
    uint32_t count = builder->array_count;
    struct table header = {.format = parser->format, .array_count = count, .tree = tree};

    header.arrays = builder_append(parser, builder->arrays, count * sizeof *builder->arrays,
                                   alignof(struct table_array));
    header.sorted = builder_reserve(parser, count * sizeof(uint32_t), alignof(uint32_t));
    header.size = builder->size;
    memcpy(builder->bytes, &header, sizeof header);

    uint32_t *sorted = (uint32_t *)(builder->bytes + header.sorted);
    for (uint32_t i = 0; i < count; i++)
        sorted[i] = i;
    qsort_r(sorted, count, sizeof *sorted, compare_keys, builder);

    struct table *table = realloc(builder->bytes, builder->size);
    if (!table)
        parser_stop(parser, -ENOMEM);
    builder->bytes = NULL;
    return table;
}

struct table *builder_refusal(enum table_format format, const char *text)
{
    char *shown = text_escape(text, TEXT_FOR_TERMINAL); /* it may quote the file */
    if (!shown)
        return NULL;

    size_t size = strlen(shown) + 1;
    struct table *table = malloc(sizeof *table + size);
    if (table) {
        *table = (struct table){
            .size = sizeof *table + size,
            .format = format,
            .refusal = sizeof *table,
        };
        memcpy(table + 1, shown, size);
    }
    free(shown);
    return table;
}
