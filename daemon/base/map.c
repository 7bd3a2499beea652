#include "daemon/base/map.h"

#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "daemon/common/alloc.h"

enum {
    FIRST_BUCKET_COUNT = 16,
    GROWTH = 4,
    MOVES_PER_INSERT = 8, /* any number would end the move before the map is full again */
};

uint64_t map_hash(const void *key, size_t size, uint64_t seed)
{
    return XXH3_64bits_withSeed(key, size, seed);
}

static struct map_link **bucket_of(const struct map *map, uint64_t hash)
{
    size_t old_index = hash & (map->bucket_count / GROWTH - 1);

    if (map->old_buckets && old_index >= map->moved_count)
        return &map->old_buckets[old_index];
    return &map->buckets[hash & (map->bucket_count - 1)];
}

static void push(struct map *map, struct map_link *link)
{
    struct map_link **bucket = bucket_of(map, link->hash);

    link->next = *bucket;
    *bucket = link;
}

/* The new array is not zeroed here, because that alone takes milliseconds for a large map. */
static void begin_growing(struct map *map)
{
    map->old_buckets = map->buckets;
    map->moved_count = 0;
    map->bucket_count *= GROWTH;
    map->buckets = alloc_check(reallocarray(NULL, map->bucket_count, sizeof(struct map_link *)));
}

static void move_one_bucket(struct map *map)
{
    size_t old_count = map->bucket_count / GROWTH;
    size_t index = map->moved_count++;

    /* These new buckets can receive links only from this old one. */
    for (size_t i = index; i < map->bucket_count; i += old_count)
        map->buckets[i] = NULL;
    for (struct map_link *link = map->old_buckets[index], *next; link; link = next) {
        next = link->next;
        push(map, link);
    }
    if (map->moved_count == old_count) {
        free(map->old_buckets);
        map->old_buckets = NULL;
    }
}

void map_insert(struct map *map, struct map_link *link, uint64_t hash)
{
    if (!map->buckets) {
        map->bucket_count = FIRST_BUCKET_COUNT;
        map->buckets = alloc_zeroed(map->bucket_count, sizeof(struct map_link *));
    } else if (map->count == map->bucket_count) {
        begin_growing(map);
    }
    for (int i = 0; i < MOVES_PER_INSERT && map->old_buckets; i++)
        move_one_bucket(map);
    map->count++;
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
    free(map->old_buckets);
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
