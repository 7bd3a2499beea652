/* A hash table from bytes to a number or a pointer, in a parse's memory. It only grows. */
#pragma once

#include "daemon/format/parser.h"

struct hash_entry {
    const void *key;
    size_t key_size;
    union {
        uint64_t number;
        void *pointer;
    };
};

/* Empty when zeroed. */
struct hash_table {
    struct hash_entry *entries;
    size_t capacity;
    size_t count;
};

/* Returns the key's entry, which holds 0 if it is new. It is valid until the next call. */
struct hash_entry *hash_table_entry(struct parser *parser, struct hash_table *table,
                                    const void *key, size_t key_size);

/* Returns the key's pointer, or NULL. */
void *hash_table_find(const struct hash_table *table, const void *key, size_t key_size);
