#include "daemon/base/set.h"

#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/base/list.h"
#include "daemon/common/alloc.h"

enum { BLOCK_BYTES = 32 << 10 };

struct set_block {
    struct set_block *older;
    size_t used;
    alignas(struct set_key) char bytes[];
};

static struct set_key *allocate_key(struct set *set, size_t key_size)
{
    size_t size = roundup(sizeof(struct set_key) + key_size + 1, alignof(struct set_key));

    if (!set->block || set->block->used + size > BLOCK_BYTES) {
        struct set_block *block = alloc_zeroed(1, sizeof *block + MAX(size, BLOCK_BYTES));

        block->older = set->block;
        set->block = block;
    }
    set->block->used += size;
    return (struct set_key *)(set->block->bytes + set->block->used - size);
}

static bool has_hashed(const struct set *set, const void *key, size_t size, uint64_t hash)
{
    for (struct map_link *at = map_first(&set->keys, hash); at; at = map_next(at)) {
        const struct set_key *known = container_of(at, struct set_key, link);

        if (known->size == size && memcmp(known->bytes, key, size) == 0)
            return true;
    }
    return false;
}

bool set_has(const struct set *set, const void *key, size_t size)
{
    return has_hashed(set, key, size, map_hash(key, size, 0));
}

bool set_add(struct set *set, const void *key, size_t size)
{
    uint64_t hash = map_hash(key, size, 0);

    if (has_hashed(set, key, size, hash))
        return false;

    struct set_key *new = allocate_key(set, size);
    memcpy(new->bytes, key, size);
    new->size = size;
    new->older = set->newest;
    set->newest = new;
    map_insert(&set->keys, &new->link, hash);
    return true;
}

void set_clear(struct set *set)
{
    for (struct set_block *block = set->block, *older; block; block = older) {
        older = block->older;
        free(block);
    }
    map_clear(&set->keys);
    *set = (struct set){0};
}
