#include "daemon/arena/index.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/common/alloc.h"
#include "proto/segment.h"

enum {
    FIRST_SLOT_COUNT = 4096,
    /*
     * The copy begins when the index is 7/16 full. At this rate it ends well before the index is
     * half full.
     */
    SLOTS_PER_CHANGE = 32,
};

static int create(struct index *index, uint64_t slot_count, struct error *error)
{
    uint64_t size = sizeof(struct index_page) + slot_count * sizeof(struct index_slot);
    pthread_mutexattr_t robust;

    if (shm_create("featurecache-index", size, SHM_DAEMON_WRITES, &index->shm, error) < 0)
        return error->code;

    struct index_page *page = index->shm.base;
    page->slot_mask = slot_count - 1;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&page->liveness.mutex, &robust);
    /*
     * Nobody else can hold this mutex. With trylock, tools that check the order of locks know that
     * too.
     */
    if (pthread_mutex_trylock(&page->liveness.mutex) != 0)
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

    if (index->successor)
        index_close(index->successor);
    free(index->successor);
    if (page)
        pthread_mutex_unlock(&page->liveness.mutex);
    shm_clear(&index->shm);
    *index = (struct index){0};
}

/*
 * Returns the position of the hash's slot. If the hash has no slot, and gets none, this is the
 * empty position where the search ended.
 */
static uint64_t put(struct index *index, struct path_hash hash, uint64_t location)
{
    struct index_page *page = index->shm.base;
    bool found;
    uint64_t at = index_page_probe(page, hash, &found);
    struct index_slot *slot = &page->slots[at];

    if (!found && (!location || index->taken > page->slot_mask / 2))
        return at;
    index->published += (location != 0) - (slot->location != 0);
    /* Release: a reader that sees the location also sees the record's bytes. */
    atomic_store_explicit(&slot->location, location, memory_order_release);
    if (!found) {
        slot->high = hash.high;
        /* Release: a reader treats the slot as empty until it sees `low`. */
        atomic_store_explicit(&slot->low, hash.low, memory_order_release);
        index->taken++;
    }
    return at;
}

/*
 * The new index is at most 1/8 full with the present entries, and at most 1/4 full with those that
 * may be added during the copy.
 */
static void begin_successor(struct index *index, uint64_t old_slot_count)
{
    uint64_t slot_count = FIRST_SLOT_COUNT;
    struct index *successor = alloc_one(struct index);
    struct error error;

    while (slot_count < 8 * MAX(index->published, old_slot_count / SLOTS_PER_CHANGE))
        slot_count *= 2;
    if (create(successor, slot_count, &error) == 0)
        index->successor = successor;
    else
        free(successor);
}

static void copy_some(struct index *index)
{
    const struct index_page *page = index->shm.base;
    struct index *successor = index->successor;

    for (int i = 0; i < SLOTS_PER_CHANGE; i++) {
        const struct index_slot *slot = &page->slots[index->copied++];

        if (slot->location)
            put(successor, (struct path_hash){slot->low, slot->high}, slot->location);
    }
    if (index->copied <= page->slot_mask)
        return;
    index->successor = NULL;
    index_close(index);
    *index = *successor;
    free(successor);
}

static void put_in_both(struct index *index, struct path_hash hash, uint64_t location)
{
    if (put(index, hash, location) < index->copied)
        put(index->successor, hash, location);
}

void index_set(struct index *index, const char *path, uint64_t location)
{
    const struct index_page *page = index->shm.base;

    if (!page)
        return;

    struct path_hash hash = path_hash(path, strlen(path));
    uint64_t slot_count = page->slot_mask + 1;

    put_in_both(index, hash, location & LOCATION_STANDALONE ? 0 : location);
    put_in_both(index, index_standalone_hash(hash), location & LOCATION_STANDALONE ? location : 0);
    if (!index->successor && index->taken >= slot_count / 16 * 7)
        begin_successor(index, slot_count);
    if (index->successor)
        copy_some(index);
}
