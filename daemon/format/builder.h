/*
 * Writes a table from start to end. The buffer moves when it grows, so callers keep offsets, not
 * pointers.
 */
#pragma once

#include "daemon/format/hash_table.h"

enum { BUILDER_ARRAY_ALIGNMENT = 64 };

/* Empty when zeroed. Whoever made it frees `bytes`. */
struct builder {
    uint8_t *bytes;
    uint64_t size;
    uint64_t capacity;

    struct table_array *arrays;
    uint32_t array_count;
    uint32_t array_capacity;
    struct hash_table keys;
    struct hash_table strings;
    struct hash_table dimensions;
};

/* The most that a file of this size may expand to. */
uint64_t builder_expansion_limit(const struct parser *parser);

/* Refuses the file unless its table may grow by `size`. */
void builder_check_growth(struct parser *parser, uint64_t size);

/* These return an offset. Reserved bytes are zero. */
uint64_t builder_reserve(struct parser *parser, uint64_t size, size_t alignment);
uint64_t builder_append(struct parser *parser, const void *bytes, uint64_t size, size_t alignment);

/* These store equal contents once. */
uint64_t builder_string(struct parser *parser, const char *text);
uint64_t builder_dimensions(struct parser *parser, const struct table_dimension *dimensions,
                            size_t ndim);

/* Fills in the array's key. It replaces an earlier array of that key, as in a dict. */
void builder_add(struct parser *parser, const char *key, size_t key_size, struct table_array array);

/* Returns the finished table, which the caller frees. */
struct table *builder_finish(struct parser *parser, uint64_t tree);

/* A table that holds only a refusal, or NULL if there is no memory for it. */
struct table *builder_refusal(enum table_format format, const char *text);
