#include "daemon/format/lookup.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static struct lookup_entry *probe(const struct lookup *lookup, const void *key, size_t key_size)
{
    /* A file cannot know this seed, so it cannot choose keys that collide. */
    uint64_t slot = XXH3_64bits_withSeed(key, key_size, (uintptr_t)lookup->entries);

    for (;; slot++) {
        struct lookup_entry *entry = &lookup->entries[slot & (lookup->capacity - 1)];

        if (!entry->key || (entry->key_size == key_size && memcmp(entry->key, key, key_size) == 0))
            return entry;
    }
}

static void grow(struct parser *parser, struct lookup *lookup)
{
    struct lookup old = *lookup;

    lookup->capacity = old.capacity ? 2 * old.capacity : 4;
    lookup->entries = parser_alloc(parser, lookup->capacity * sizeof *lookup->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].key)
            *probe(lookup, old.entries[i].key, old.entries[i].key_size) = old.entries[i];
}

struct lookup_entry *lookup_entry(struct parser *parser, struct lookup *lookup, const void *key,
                                  size_t key_size)
{
    parser_spend(parser, key_size / 32);
    if (4 * lookup->count >= 3 * lookup->capacity)
        grow(parser, lookup);

    struct lookup_entry *entry = probe(lookup, key, key_size);
    if (!entry->key) {
        entry->key = parser_copy(parser, key, key_size);
        entry->key_size = key_size;
        lookup->count++;
    }
    return entry;
}

void *lookup_find(const struct lookup *lookup, const void *key, size_t key_size)
{
    return lookup->count ? probe(lookup, key, key_size)->pointer : NULL;
}
