/* A hash table from bytes to a number or a pointer, in a parse's memory. It only grows. */
#pragma once

#include "daemon/format/parser.h"

struct lookup_entry {
    const void *key;
    size_t key_size;
    union {
        uint64_t number;
        void *pointer;
    };
};

/* Empty when zeroed. */
struct lookup {
    struct lookup_entry *entries;
    size_t capacity;
    size_t count;
};

/* Returns the key's entry, which holds 0 if it is new. It is valid until the next call. */
struct lookup_entry *lookup_entry(struct parser *parser, struct lookup *lookup, const void *key,
                                  size_t key_size);

/* Returns the key's pointer, or NULL. */
void *lookup_find(const struct lookup *lookup, const void *key, size_t key_size);
