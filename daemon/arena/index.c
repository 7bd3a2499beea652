#include "daemon/arena/index.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_SLOT_COUNT = 4096 };

static int create(struct index *index, uint64_t slot_count, struct error *error)
{
    uint64_t size = sizeof(struct index_page) + slot_count * sizeof(struct index_slot);
    pthread_mutexattr_t robust;

    if (shm_create("featurecache-index", size, SHM_DAEMON_WRITES, &index->shm, error) < 0)
        return error->code;

    struct index_page *page = index->shm.base;
    page->slot_mask = slot_count - 1;
    index->taken = 0;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&page->keeper.mutex, &robust);
    /* Nobody else can take it. Trying says so to tools that watch the order of locks. */
    if (pthread_mutex_trylock(&page->keeper.mutex) != 0)
        abort();
    return 0;
}

int index_open(struct index *index, struct error *error)
{
    return create(index, FIRST_SLOT_COUNT, error);
}

void index_close(struct index *index)
{
    struct index_page *page = index->shm.base;

    if (page)
        pthread_mutex_unlock(&page->keeper.mutex);
    shm_clear(&index->shm);
}

static void insert(struct index *index, struct path_hash hash, uint64_t location)
{
    struct index_page *page = index->shm.base;
    bool found;
    struct index_slot *slot = &page->slots[index_page_probe(page, hash, &found)];

    slot->high = hash.high;
    atomic_store_explicit(&slot->location, location, memory_order_release);
    /* Release: `low` is what makes the slot exist for a reader. */
    atomic_store_explicit(&slot->low, hash.low, memory_order_release);
    index->taken++;
}

/* Moves what is published to a new index that it fills to an eighth at most. */
static bool replace(struct index *index)
{
    const struct index_page *old = index->shm.base;
    uint64_t published = 0;
    uint64_t slot_count = FIRST_SLOT_COUNT;
    struct index new;
    struct error error;

    for (uint64_t i = 0; i <= old->slot_mask; i++)
        published += old->slots[i].location != 0;
    while (slot_count < 8 * published)
        slot_count *= 2;
    if (create(&new, slot_count, &error) < 0)
        return false;
    for (const struct index_slot *slot = old->slots; slot <= &old->slots[old->slot_mask]; slot++)
        if (slot->location)
            insert(&new, (struct path_hash){slot->low, slot->high}, slot->location);
    index_close(index);
    *index = new;
    return true;
}

void index_set(struct index *index, const char *path, uint64_t location)
{
    struct index_page *page = index->shm.base;

    if (!page)
        return;

    struct path_hash hash = path_hash(path, strlen(path));
    bool found;
    uint64_t at = index_page_probe(page, hash, &found);

    /* Release: the record's bytes are there before its location is. */
    if (found)
        atomic_store_explicit(&page->slots[at].location, location, memory_order_release);
    else if (location && (index->taken <= page->slot_mask / 2 || replace(index)))
        insert(index, hash, location);
}
