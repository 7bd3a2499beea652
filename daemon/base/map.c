#include "daemon/base/map.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/common/alloc.h"

uint64_t map_hash(const void *key, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(key, size, seed);
}

static struct map_link **bucket_of(const struct map *map, uint64_t hash)
{
    return &map->buckets[hash & (map->bucket_count - 1)];
}

static void push(struct map *map, struct map_link *link)
{
    struct map_link **bucket = bucket_of(map, link->hash);

    link->next = *bucket;
    *bucket = link;
}

static void grow(struct map *map)
{
    struct map old = *map;

    map->bucket_count = old.bucket_count ? 4 * old.bucket_count : 16;
    map->buckets = alloc_zeroed(map->bucket_count, sizeof(struct map_link *));
    for (size_t i = 0; i < old.bucket_count; i++) {
        for (struct map_link *link = old.buckets[i], *next; link; link = next) {
            next = link->next;
            push(map, link);
        }
    }
    free(old.buckets);
}

void map_insert(struct map *map, struct map_link *link, uint64_t hash)
{
    if (map->count++ == map->bucket_count)
        grow(map);
    link->hash = hash;
    push(map, link);
}

void map_remove(struct map *map, struct map_link *link)
{
    struct map_link **at = bucket_of(map, link->hash);

    while (*at != link)
        at = &(*at)->next;
    *at = link->next;
    if (--map->count == 0)
        map_clear(map);
}

void map_clear(struct map *map)
{
    free(map->buckets);
    *map = (struct map){0};
}

static struct map_link *skip_to(struct map_link *link, uint64_t hash)
{
    while (link && link->hash != hash)
        link = link->next;
    return link;
}

struct map_link *map_first(const struct map *map, uint64_t hash)
{
    return map->count ? skip_to(*bucket_of(map, hash), hash) : NULL;
}

struct map_link *map_next(const struct map_link *link)
{
    return skip_to(link->next, link->hash);
}
