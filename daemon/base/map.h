/*
 * An intrusive hash table. It keeps hashes, and leaves comparing keys to the caller.
 *
 * It grows without a pause. Each insert moves a few buckets from the old array to the new one.
 * Until a bucket has been moved, it is still used in the old array.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct map_link {
    struct map_link *next;
    uint64_t hash;
};

/* Empty when zeroed. */
struct map {
    struct map_link **buckets;
    size_t bucket_count;
    size_t count;

    /* While it grows. */
    struct map_link **old_buckets;
    size_t moved_count; /* the old buckets before this one have been moved */
};

uint64_t map_hash(const void *key, size_t size, uint64_t seed);

void map_insert(struct map *map, struct map_link *link, uint64_t hash);

/* Frees the buckets with the last link, so that an empty map owns nothing. */
void map_remove(struct map *map, struct map_link *link);

/* Forgets every link without touching it. */
void map_clear(struct map *map);

/* The links that have this hash, in turn, then NULL. */
struct map_link *map_first(const struct map *map, uint64_t hash);
struct map_link *map_next(const struct map_link *link);
