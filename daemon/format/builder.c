#include "daemon/format/builder.h"

#include <errno.h>
#include <inttypes.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

/* docs/formats.md states these. */
#define EXPANSION_FLOOR (UINT64_C(256) << 20)
#define EXPANSION_PER_BYTE 200

struct builder_entry {
    struct table_array array;
    uint64_t stacking;
    bool since_version_2;
};

uint64_t builder_expansion_limit(const struct parser *parser)
{
    return EXPANSION_FLOOR + EXPANSION_PER_BYTE * parser->input->size;
}

void builder_check_growth(struct parser *parser, uint64_t size)
{
    uint64_t limit = builder_expansion_limit(parser);

    if (size > limit || parser->builder->size > limit - size)
        parser_refuse(parser, "it expands past %" PRIu64 " bytes, the limit for a file of its size",
                      limit);
}

uint64_t builder_reserve(struct parser *parser, uint64_t size, size_t alignment)
{
    struct builder *builder = parser->builder;
    uint64_t offset = roundup(MAX(builder->size, sizeof(struct table)), alignment);

    builder_check_growth(parser, size);
    uint64_t end = offset + size;
    builder_check_growth(parser, end - builder->size);

    /* The capacity past `end` is not touched, so it takes no memory. */
    if (end > builder->touched) {
        parser_reserve_heap(parser, end - builder->touched);
        builder->touched = end;
    }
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

static uint64_t append_stacking(struct parser *parser, const struct builder_key *key)
{
    uint32_t words[1 + TABLE_MAX_DIMENSIONS] = {key->list_count};

    if (!key->list_count)
        return 0;
    memcpy(words + 1, key->list_key_sizes, key->list_count * sizeof *words);
    return append_once(parser, &parser->builder->stackings, words,
                       (1 + key->list_count) * sizeof *words, alignof(struct table_stacking));
}

void builder_add(struct parser *parser, const struct builder_key *key, struct table_array array)
{
    struct builder *builder = parser->builder;
    struct hash_entry *known = hash_table_entry(parser, &builder->keys, key->text, key->size);

    if (!known->number) {
        known->number = ++builder->entry_count;
        builder->entries = parser_grow(parser, builder->entries, &builder->entry_capacity,
                                       builder->entry_count, sizeof *builder->entries);
    }
    array.key = builder_append(parser, key->text, key->size, 1);
    builder_reserve(parser, 1, 1);
    builder->entries[known->number - 1] =
        (struct builder_entry){array, append_stacking(parser, key), key->since_version_2};
}

static int compare_keys(const void *left, const void *right, void *context)
{
    const struct builder *builder = context;
    const char *strings = (const char *)builder->bytes;
    uint32_t a = *(const uint32_t *)left;
    uint32_t b = *(const uint32_t *)right;
    int order = table_key_compare(strings + builder->entries[a].array.key,
                                  strings + builder->entries[b].array.key);

    return order ? order : (a > b) - (a < b);
}

static struct table_trailer append_entries(struct parser *parser)
{
    struct builder *builder = parser->builder;
    uint32_t count = builder->entry_count;
    struct table_trailer trailer = {.array_count = count, .version = TABLE_VERSION};

    trailer.arrays =
        builder_reserve(parser, count * sizeof(struct table_array), alignof(struct table_array));
    if (builder->stackings.count)
        trailer.stackings = builder_reserve(parser, count * sizeof(uint64_t), alignof(uint64_t));
    trailer.sorted = builder_reserve(parser, count * sizeof(uint32_t), alignof(uint32_t));

    struct table_array *arrays = (struct table_array *)(builder->bytes + trailer.arrays);
    uint64_t *stackings = (uint64_t *)(builder->bytes + trailer.stackings);
    uint32_t *sorted = (uint32_t *)(builder->bytes + trailer.sorted);
    for (uint32_t i = 0; i < count; i++) {
        arrays[i] = builder->entries[i].array;
        sorted[i] = i;
        if (builder->entries[i].since_version_2 && !builder->bytes[arrays[i].key])
            trailer.whole = trailer.arrays + i * sizeof *arrays;
        if (trailer.stackings)
            stackings[i] = builder->entries[i].stacking;
    }
    qsort_r(sorted, count, sizeof *sorted, compare_keys, builder);
    return trailer;
}

/* If version 1 found only one of the arrays, makes the header list only that one. */
static void keep_only_array(struct parser *parser, struct table *header)
{
    const struct builder *builder = parser->builder;
    uint32_t count = 0;
    uint32_t last = 0;

    for (uint32_t i = 0; i < builder->entry_count; i++) {
        if (!builder->entries[i].since_version_2) {
            count++;
            last = i;
        }
    }
    if (count == 1 && builder->entry_count > 1) {
        header->array_count = 1;
        header->arrays += last * sizeof(struct table_array);
        header->sorted = builder_reserve(parser, sizeof(uint32_t), alignof(uint32_t));
    }
}

struct table *builder_finish(struct parser *parser, uint64_t tree, const char *refusal)
{
    struct builder *builder = parser->builder;
    struct table header = {.format = parser->format, .tree = tree};

    if (refusal)
        header.refusal = builder_string(parser, refusal);

    struct table_trailer trailer = append_entries(parser);
    header.array_count = trailer.array_count;
    header.arrays = trailer.arrays;
    header.sorted = trailer.sorted;
    keep_only_array(parser, &header);
    if (tree || refusal)
        builder_append(parser, &trailer, sizeof trailer, alignof(struct table_trailer));
    header.size = builder->size;
    memcpy(builder->bytes, &header, sizeof header);

    struct table *table = realloc(builder->bytes, builder->size);
    if (!table)
        parser_stop(parser, -ENOMEM);
    builder->bytes = NULL;
    return table;
}

struct table *builder_refusal(enum table_format format, const char *text)
{
    uint64_t end = roundup(sizeof(struct table) + strlen(text) + 1, alignof(struct table_trailer));
    struct table_trailer trailer = {.arrays = end, .sorted = end, .version = TABLE_VERSION};
    struct table *table = calloc(1, end + sizeof trailer);

    if (!table)
        return NULL;
    *table = (struct table){
        .size = end + sizeof trailer,
        .format = format,
        .arrays = end,
        .sorted = end,
        .refusal = sizeof *table,
    };
    memcpy(table + 1, text, strlen(text) + 1);
    memcpy((char *)table + end, &trailer, sizeof trailer);
    return table;
}
