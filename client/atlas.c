#include "client/atlas.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/index.h"
#include "proto/segment.h"

#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

static struct {
    pthread_rwlock_t lock;
    uint64_t instance;
    bool owned; /* the index came with this process's own, live session */
    struct index_page *index;
    size_t index_size;
    struct roster_page *roster; /* keeps its address, because atlas_wait() holds no lock */
    struct mapping **mappings;  /* by id */
    size_t count;
    size_t capacity;
} atlas = {.lock = UNLOCKED};

static bool is_current(void)
{
    return atlas.owned && index_page_is_current(atlas.index);
}

/* Where the segment is in the list, or would go. */
static size_t rank_of(uint32_t id)
{
    size_t low = 0;
    size_t high = atlas.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (atlas.mappings[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct mapping *mapping_of(uint32_t id)
{
    size_t rank = rank_of(id);

    return rank < atlas.count && atlas.mappings[rank]->id == id ? atlas.mappings[rank] : NULL;
}

static void hold(struct place *place)
{
    struct mapping *mapping = mapping_of(location_segment(place->location));

    place->mapping = mapping ? mapping_hold(mapping) : NULL;
}

bool atlas_is_current(void)
{
    pthread_rwlock_rdlock(&atlas.lock);
    bool current = is_current();
    pthread_rwlock_unlock(&atlas.lock);
    return current;
}

bool atlas_is_kept(void)
{
    return atlas.index && index_page_is_current(atlas.index);
}

struct place atlas_find(struct path_hash hash, bool even_if_old)
{
    struct place place = {0};

    pthread_rwlock_rdlock(&atlas.lock);
    if (is_current() || (even_if_old && atlas.index)) {
        place.instance = atlas.instance;
        place.location = index_page_find(atlas.index, hash);
        hold(&place);
    }
    pthread_rwlock_unlock(&atlas.lock);
    return place;
}

void atlas_hold(struct place *place)
{
    pthread_rwlock_rdlock(&atlas.lock);
    if (place->instance == atlas.instance)
        hold(place);
    pthread_rwlock_unlock(&atlas.lock);
}

/* Returns what it took out of the list, to release without the lock: unmapping can be slow. */
static struct mapping *unlist(bool all)
{
    struct mapping *unlisted = NULL;
    size_t kept = 0;

    for (size_t i = 0; i < atlas.count; i++) {
        struct mapping *mapping = atlas.mappings[i];

        if (all || !roster_page_keeps(atlas.roster, mapping->id)) {
            mapping->next_retired = unlisted;
            unlisted = mapping;
        } else {
            atlas.mappings[kept++] = mapping;
        }
    }
    atlas.count = kept;
    return unlisted;
}

static void release_all(struct mapping *mapping)
{
    while (mapping) {
        struct mapping *next = mapping->next_retired;

        mapping_release(mapping);
        mapping = next;
    }
}

static int replace_roster(int fd)
{
    /* The janitor sleeps on the old page. Those of other processes wake too, and find nothing. */
    if (atlas.roster)
        syscall(SYS_futex, &atlas.roster->retirements, FUTEX_WAKE, INT32_MAX);

    void *roster = mmap(atlas.roster, sizeof *atlas.roster, PROT_READ,
                        MAP_SHARED | (atlas.roster ? MAP_FIXED : 0), fd, 0);
    if (roster == MAP_FAILED)
        return -1;
    if (!atlas.roster)
        atlas.roster = roster;
    return 0;
}

int atlas_install(uint64_t instance, int index_fd, int roster_fd)
{
    struct stat about;

    if (fstat(index_fd, &about) < 0)
        return -1;

    size_t size = (size_t)about.st_size;
    struct index_page *index = mmap(NULL, size, PROT_READ, MAP_SHARED, index_fd, 0);
    if (index == MAP_FAILED)
        return -1;
    if (instance != atlas.instance && replace_roster(roster_fd) < 0) {
        munmap(index, size);
        return -1;
    }

    pthread_rwlock_wrlock(&atlas.lock);
    struct mapping *retired = unlist(instance != atlas.instance);
    struct index_page *old_index = atlas.index;
    size_t old_size = atlas.index_size;
    atlas.instance = instance;
    atlas.index = index;
    atlas.index_size = size;
    atlas.owned = true;
    pthread_rwlock_unlock(&atlas.lock);

    release_all(retired);
    if (old_index)
        munmap(old_index, old_size);
    return 0;
}

void atlas_disown(void)
{
    if (!atlas.owned)
        return;
    pthread_rwlock_wrlock(&atlas.lock);
    atlas.owned = false;
    pthread_rwlock_unlock(&atlas.lock);
}

static int insert(struct mapping *mapping)
{
    if (atlas.count == atlas.capacity) {
        size_t capacity = 2 * atlas.capacity + 64;
        void *grown = reallocarray((void *)atlas.mappings, capacity, sizeof(struct mapping *));

        if (!grown)
            return -1;
        atlas.mappings = (struct mapping **)grown;
        atlas.capacity = capacity;
    }

    size_t rank = rank_of(mapping->id);
    for (size_t i = atlas.count++; i > rank; i--)
        atlas.mappings[i] = atlas.mappings[i - 1];
    atlas.mappings[rank] = mapping;
    return 0;
}

int atlas_add(uint64_t instance, const struct wire_segment *segment, int fd)
{
    /* One that is retired after this look wakes the janitor, whose sweep waits its turn. */
    if (instance != atlas.instance || mapping_of(segment->id) ||
        !roster_page_keeps(atlas.roster, segment->id))
        return 0;

    struct mapping *mapping = mapping_new(fd, segment, instance);
    if (!mapping)
        return -1;
    pthread_rwlock_wrlock(&atlas.lock);
    int status = insert(mapping);
    pthread_rwlock_unlock(&atlas.lock);
    if (status < 0)
        mapping_release(mapping);
    return status;
}

bool atlas_is_empty(void)
{
    return atlas.count == 0;
}

uint32_t atlas_sweep(void)
{
    /* Acquire: the bits that were cleared before this count are seen. */
    uint32_t retirements = atomic_load_explicit(&atlas.roster->retirements, memory_order_acquire);
    size_t kept = 0;

    while (kept < atlas.count && roster_page_keeps(atlas.roster, atlas.mappings[kept]->id))
        kept++;
    if (kept < atlas.count) {
        pthread_rwlock_wrlock(&atlas.lock);
        struct mapping *retired = unlist(false);
        pthread_rwlock_unlock(&atlas.lock);
        release_all(retired);
    }
    return retirements;
}

void atlas_wait(uint32_t swept, int milliseconds)
{
    struct timespec limit = {milliseconds / 1000, milliseconds % 1000 * 1000000L};

    syscall(SYS_futex, &atlas.roster->retirements, FUTEX_WAIT, swept, &limit);
}

void atlas_after_fork(void)
{
    /* Readers that held the lock are not in the child. The session has kept writers out. */
    atlas.lock = (pthread_rwlock_t)UNLOCKED;
    atlas.owned = false;
}
