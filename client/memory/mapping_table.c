#include "client/memory/mapping_table.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/index.h"
#include "proto/segment.h"

#define UNLOCKED PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP

/* A hot read makes no system call, so it cannot wake the thread that prefaults. */
enum { PREFAULT_POLL_MILLISECONDS = 50 };

enum { RECENT_MAPPINGS = 16 };

static struct {
    pthread_rwlock_t lock;
    uint64_t instance;
    bool owned; /* the index belongs to a live session of this process */
    struct index_page *index;
    size_t index_size;
    /* always at one address, because mapping_table_wait() reads it with no lock */
    struct live_set_page *live_set;
    struct mapping **mappings; /* sorted by id */
    size_t count;
    size_t capacity;
    _Atomic bool has_small_pages; /* some mapping has had them */
    struct mapping *prefaulting;  /* holds a reference */
} mapped = {.lock = UNLOCKED};

static bool is_current(void)
{
    return mapped.owned && index_page_is_current(mapped.index);
}

/* The position of the segment in the list, or where it would be inserted. */
static size_t position_of(uint32_t id)
{
    size_t low = 0;
    size_t high = mapped.count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;

        if (mapped.mappings[middle]->id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static struct mapping *mapping_of(uint32_t id)
{
    size_t position = position_of(id);

    return position < mapped.count && mapped.mappings[position]->id == id
               ? mapped.mappings[position]
               : NULL;
}

static void hold(struct place *place)
{
    struct mapping *mapping = mapping_of(location_segment(place->location));

    place->mapping = mapping ? mapping_hold(mapping) : NULL;
}

/* The search and the atomic count would cost a tenth of a batch of small windows. */
static void hold_or_borrow(struct place *place, struct mapping *recent[RECENT_MAPPINGS])
{
    uint32_t id = location_segment(place->location);
    struct mapping **held = &recent[id % RECENT_MAPPINGS];

    place->is_borrowed = *held && (*held)->id == id;
    if (!place->is_borrowed) {
        hold(place);
        *held = place->mapping;
    }
    place->mapping = *held;
}

bool mapping_table_is_current(void)
{
    pthread_rwlock_rdlock(&mapped.lock);
    bool current = is_current();
    pthread_rwlock_unlock(&mapped.lock);
    return current;
}

bool mapping_table_index_is_live(void)
{
    return mapped.index && index_page_is_current(mapped.index);
}

void mapping_table_find(const struct path_hash *hashes, struct place *places, size_t count,
                        bool even_if_old)
{
    struct mapping *recent[RECENT_MAPPINGS] = {0};

    pthread_rwlock_rdlock(&mapped.lock);
    bool is_usable = is_current() || (even_if_old && mapped.index);

    for (size_t i = 0; i < count && is_usable; i++)
        __builtin_prefetch(&mapped.index->slots[hashes[i].high & mapped.index->slot_mask]);
    for (size_t i = 0; i < count; i++) {
        struct place *place = &places[i];

        *place = (struct place){0};
        if (!is_usable)
            continue;
        place->instance = mapped.instance;
        place->location = index_page_find(mapped.index, hashes[i]);
        if (!place->location)
            place->location = index_page_find(mapped.index, index_standalone_hash(hashes[i]));
        hold_or_borrow(place, recent);
    }
    pthread_rwlock_unlock(&mapped.lock);
}

void mapping_table_hold(struct place *place)
{
    pthread_rwlock_rdlock(&mapped.lock);
    if (place->instance == mapped.instance)
        hold(place);
    pthread_rwlock_unlock(&mapped.lock);
}

/*
 * Removes the retired mappings, or all of them, and returns them as a list. The caller releases
 * them after unlocking, because unmapping can be slow.
 */
static struct mapping *unlist(bool all)
{
    struct mapping *unlisted = NULL;
    size_t kept = 0;

    for (size_t i = 0; i < mapped.count; i++) {
        struct mapping *mapping = mapped.mappings[i];

        if (all || !live_set_page_contains(mapped.live_set, mapping->id)) {
            mapping->next_retired = unlisted;
            unlisted = mapping;
        } else {
            mapped.mappings[kept++] = mapping;
        }
    }
    mapped.count = kept;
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

static int replace_live_set(int fd)
{
    /*
     * Wake the unmapper, which sleeps on the old page. This also wakes the unmappers of other
     * processes, which does no harm.
     */
    if (mapped.live_set)
        syscall(SYS_futex, &mapped.live_set->retirements, FUTEX_WAKE, INT32_MAX);

    void *live_set = mmap(mapped.live_set, sizeof *mapped.live_set, PROT_READ,
                          MAP_SHARED | (mapped.live_set ? MAP_FIXED : 0), fd, 0);
    if (live_set == MAP_FAILED)
        return -1;
    if (!mapped.live_set)
        mapped.live_set = live_set;
    return 0;
}

int mapping_table_install(uint64_t instance, int index_fd, int live_set_fd)
{
    struct stat about;

    if (fstat(index_fd, &about) < 0)
        return -1;

    size_t size = (size_t)about.st_size;
    struct index_page *index = mmap(NULL, size, PROT_READ, MAP_SHARED, index_fd, 0);
    if (index == MAP_FAILED)
        return -1;
    if (instance != mapped.instance && replace_live_set(live_set_fd) < 0) {
        munmap(index, size);
        return -1;
    }

    pthread_rwlock_wrlock(&mapped.lock);
    struct mapping *retired = unlist(instance != mapped.instance);
    struct index_page *old_index = mapped.index;
    size_t old_size = mapped.index_size;
    mapped.instance = instance;
    mapped.index = index;
    mapped.index_size = size;
    mapped.owned = true;
    pthread_rwlock_unlock(&mapped.lock);

    release_all(retired);
    for (size_t i = 0; i < mapped.count; i++)
        mapping_report_views(mapped.mappings[i]);
    if (old_index)
        munmap(old_index, old_size);
    return 0;
}

void mapping_table_mark_outdated(void)
{
    if (!mapped.owned)
        return;
    pthread_rwlock_wrlock(&mapped.lock);
    mapped.owned = false;
    pthread_rwlock_unlock(&mapped.lock);
}

static int insert(struct mapping *mapping)
{
    if (mapped.count == mapped.capacity) {
        size_t capacity = 2 * mapped.capacity + 64;
        void *grown = reallocarray((void *)mapped.mappings, capacity, sizeof(struct mapping *));

        if (!grown)
            return -1;
        mapped.mappings = (struct mapping **)grown;
        mapped.capacity = capacity;
    }

    size_t position = position_of(mapping->id);
    for (size_t i = mapped.count++; i > position; i--)
        mapped.mappings[i] = mapped.mappings[i - 1];
    mapped.mappings[position] = mapping;
    return 0;
}

int mapping_table_add(uint64_t instance, const struct segment_parts *segment)
{
    uint32_t id = segment->parts->id;

    /*
     * If the segment is retired after this check, the unmapper wakes up, waits for the session's
     * lock, and then releases it.
     */
    if (instance != mapped.instance || mapping_of(id) ||
        !live_set_page_contains(mapped.live_set, id))
        return 0;

    struct mapping *mapping = mapping_new(segment, instance);
    if (!mapping)
        return -1;
    if (mapping->has_small_pages)
        mapped.has_small_pages = true;
    pthread_rwlock_wrlock(&mapped.lock);
    int status = insert(mapping);
    pthread_rwlock_unlock(&mapped.lock);
    if (status < 0)
        mapping_release(mapping);
    return status;
}

bool mapping_table_is_empty(void)
{
    return mapped.count == 0;
}

uint32_t mapping_table_release_retired(void)
{
    /* Acquire, so that we see every live set bit that was cleared before this count was written. */
    uint32_t retirements =
        atomic_load_explicit(&mapped.live_set->retirements, memory_order_acquire);
    size_t kept = 0;

    while (kept < mapped.count &&
           live_set_page_contains(mapped.live_set, mapped.mappings[kept]->id))
        kept++;
    if (kept < mapped.count) {
        pthread_rwlock_wrlock(&mapped.lock);
        struct mapping *retired = unlist(false);
        pthread_rwlock_unlock(&mapped.lock);
        release_all(retired);
    }
    return retirements;
}

struct mapping *mapping_table_begin_prefault(void)
{
    if (!atomic_exchange(&mapping_prefault_is_due, false))
        return NULL;
    for (size_t i = 0; i < mapped.count; i++) {
        if (mapping_wants_prefault(mapped.mappings[i])) {
            mapping_prefault_is_due = true; /* there may be more */
            return mapped.prefaulting = mapping_hold(mapped.mappings[i]);
        }
    }
    return NULL;
}

void mapping_table_end_prefault(void)
{
    mapping_release(mapped.prefaulting);
    mapped.prefaulting = NULL;
}

void mapping_table_wait(uint32_t retirements, int milliseconds)
{
    int step = mapped.has_small_pages ? PREFAULT_POLL_MILLISECONDS : milliseconds;
    struct timespec limit = {step / 1000, step % 1000 * 1000000L};

    for (; milliseconds > 0 && !mapping_prefault_is_due; milliseconds -= step)
        if (syscall(SYS_futex, &mapped.live_set->retirements, FUTEX_WAIT, retirements, &limit) ==
                0 ||
            errno != ETIMEDOUT)
            break;
}

void mapping_table_after_fork(void)
{
    /*
     * Threads that held the read lock do not exist in the child. No thread held the write lock,
     * because fork() took the session's lock.
     */
    mapped.lock = (pthread_rwlock_t)UNLOCKED;
    mapped.owned = false;
    mapping_table_end_prefault();
}
