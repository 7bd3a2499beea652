/* A set of byte strings that only grows. Keys are packed in blocks, so clearing it is quick. */
#pragma once

#include <stdbool.h>

#include "daemon/base/map.h"

struct set_key {
    struct map_link link;
    struct set_key *older;
    size_t size;
    char bytes[]; /* with a NUL after them */
};

/* Empty when zeroed. */
struct set {
    struct set_key *newest; /* to visit every key, follow `older` from here */

    /* Private. */
    struct map keys;
    struct set_block *block;
};

/* Copies the key. Returns false if it was in the set already. */
bool set_add(struct set *set, const void *key, size_t size);
bool set_has(const struct set *set, const void *key, size_t size);
void set_clear(struct set *set);
