#include "daemon/format/hash_table.h"

#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

static struct hash_entry *probe(const struct hash_table *table, const void *key, size_t key_size)
{
    /* A file cannot know this seed, so it cannot choose keys that collide. */
    uint64_t slot = XXH3_64bits_withSeed(key, key_size, (uintptr_t)table->entries);

    for (;; slot++) {
        struct hash_entry *entry = &table->entries[slot & (table->capacity - 1)];

        if (!entry->key || (entry->key_size == key_size && memcmp(entry->key, key, key_size) == 0))
            return entry;
    }
}

static void grow(struct parser *parser, struct hash_table *table)
{
    struct hash_table old = *table;

    table->capacity = old.capacity ? 2 * old.capacity : 4;
    table->entries = parser_alloc(parser, table->capacity * sizeof *table->entries);
    for (size_t i = 0; i < old.capacity; i++)
        if (old.entries[i].key)
            *probe(table, old.entries[i].key, old.entries[i].key_size) = old.entries[i];
}

struct hash_entry *hash_table_entry(struct parser *parser, struct hash_table *table,
                                    const void *key, size_t key_size)
{
    parser_charge_steps(parser, key_size / 32);
    if (4 * table->count >= 3 * table->capacity)
        grow(parser, table);

    struct hash_entry *entry = probe(table, key, key_size);
    if (!entry->key) {
        entry->key = parser_copy(parser, key, key_size);
        entry->key_size = key_size;
        table->count++;
    }
    return entry;
}

void *hash_table_find(const struct hash_table *table, const void *key, size_t key_size)
{
    return table->count ? probe(table, key, key_size)->pointer : NULL;
}
