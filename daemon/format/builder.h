/*
 * Writes a table from start to end. The buffer moves when it grows, so callers keep offsets, not
 * pointers.
 */
#pragma once

#include "daemon/format/hash_table.h"

enum { BUILDER_ARRAY_ALIGNMENT = 64 };

/* Where an array stands in the file's object. */
struct builder_key {
    const char *text;
    size_t size;
    const uint32_t *list_key_sizes; /* as in a table_stacking */
    uint32_t list_count;
    bool since_version_2; /* version 1 gave this kind of array no key */
};

/* Empty when zeroed. Whoever made it frees `bytes`. */
struct builder {
    uint8_t *bytes;
    uint64_t size;
    uint64_t capacity;
    uint64_t touched; /* the largest that `size` has been */

    struct builder_entry *entries;
    uint32_t entry_count;
    uint32_t entry_capacity;
    struct hash_table keys;
    struct hash_table strings;
    struct hash_table dimensions;
    struct hash_table stackings;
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
void builder_add(struct parser *parser, const struct builder_key *key, struct table_array array);

/* Returns the finished table, which the caller frees. `refusal` may be NULL. */
struct table *builder_finish(struct parser *parser, uint64_t tree, const char *refusal);

/* A table that holds only a refusal, or NULL if there is no memory for it. */
struct table *builder_refusal(enum table_format format, const char *text);
