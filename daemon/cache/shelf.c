#include "daemon/cache/shelf.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/cache/repack.h"
#include "daemon/cache/share.h"
#include "daemon/common/alloc.h"

enum {
    MIN_LIMIT = 2 << 20,
    MIN_SHELVES = 16,      /* in a full cache, so that evicting one is a small step */
    MAX_RECORDS = 4096,    /* sharing a shelf checks each, and retiring it unpublishes each */
    TABLE_SPACE = 1 << 27, /* address space beyond twice the limit, for files that expand */
};

struct shelf *shelf_find(const struct cache *cache, uint32_t segment_id)
{
    struct map_link *link = map_first(&cache->shelves, segment_id);

    return link ? container_of(link, struct shelf, by_id) : NULL;
}

struct shelf *shelf_new(struct segment *segment, struct dataset *dataset, struct principal *owner)
{
    struct shelf *shelf = alloc_one(struct shelf);

    shelf->segment = segment;
    shelf->owner = principal_ref(owner);
    shelf->references = 1;
    list_init(&shelf->in_dataset);
    list_init(&shelf->files);
    list_init(&shelf->grants);
    list_init(&shelf->in_queue);
    map_insert(&dataset->cache->shelves, &shelf->by_id, segment->id);
    shelf_move(shelf, dataset);
    return shelf;
}

static void leave_dataset(struct shelf *shelf)
{
    if (!shelf->dataset)
        return;
    list_remove(&shelf->in_dataset);
    shelf->dataset->shelf_count--;
    dataset_unref(shelf->dataset);
}

void shelf_move(struct shelf *shelf, struct dataset *dataset)
{
    if (shelf->dataset == dataset)
        return;
    /* Clients that have it mapped go on reporting the old mark. */
    if (shelf->dataset && !dataset->shelf_count)
        dataset->mark = shelf->dataset->mark;
    leave_dataset(shelf);
    shelf->dataset = dataset_ref(dataset);
    dataset->shelf_count++;
    list_append(&dataset->shelves, &shelf->in_dataset);
    dataset->cache->state_changed = true;
}

static void retire_if_unused(struct shelf *shelf)
{
    struct cache *cache = shelf->owner->cache;

    if (shelf->references || !list_is_empty(&shelf->files))
        return;
    share_revoke_all(shelf);
    map_remove(&cache->shelves, &shelf->by_id);
    list_remove(&shelf->in_queue);
    leave_dataset(shelf);
    segment_retire(shelf->segment);
    principal_unref(shelf->owner);
    free(shelf->dead);
    free(shelf);
    cache->state_changed = true;
}

struct shelf *shelf_ref(struct shelf *shelf)
{
    shelf->references++;
    return shelf;
}

void shelf_unref(struct shelf *shelf)
{
    shelf->references--;
    retire_if_unused(shelf);
}

void shelf_close(struct shelf *shelf)
{
    if (shelf->is_open && !shelf->fills)
        segment_finish_writing(shelf->segment);
    shelf->is_open = false;
}

static struct shelf *find_open(const struct dataset *dataset, const struct principal *owner)
{
    /* From the newest, which it nearly always is. */
    for (struct list *at = dataset->shelves.previous; at != &dataset->shelves; at = at->previous) {
        struct shelf *shelf = container_of(at, struct shelf, in_dataset);

        if (shelf->is_open && shelf->owner == owner)
            return shelf;
    }
    return NULL;
}

/* The open shelf, if it has space for the file. If not, it is closed. */
static struct shelf *find_space(const struct ticket *ticket)
{
    struct shelf *shelf = find_open(ticket->file->dataset, ticket->as);

    if (!shelf || (shelf->segment->end + ticket->file->footprint <= shelf->limit &&
                   shelf->record_count < MAX_RECORDS))
        return shelf;
    shelf_close(shelf);
    return NULL;
}

/* A dataset's shelves double in size. */
static uint64_t next_limit(const struct dataset *dataset)
{
    uint64_t limit = (uint64_t)MIN_LIMIT << MIN(dataset->shelf_count, 16);

    return MIN(MIN(limit, SHELF_MAX_LIMIT), dataset->cache->settings->capacity / MIN_SHELVES);
}

bool shelf_prepare(const struct ticket *ticket)
{
    const struct file *file = ticket->file;
    uint64_t size = 2 * MAX(next_limit(file->dataset), file->footprint) + TABLE_SPACE;

    return find_space(ticket) || segment_prepare(&file->cache->arena, size);
}

/* Returns a new reference, or NULL. */
static struct shelf *open_new(struct dataset *dataset, struct principal *owner)
{
    uint64_t limit = next_limit(dataset);
    struct segment *segment;
    struct error error;

    if (segment_create(&dataset->cache->arena, &segment, &error) < 0) {
        log_warning("%s", error.text);
        return NULL;
    }

    struct shelf *shelf = shelf_new(segment, dataset, owner);
    shelf->is_open = true;
    shelf->limit = limit;
    return shelf;
}

struct shelf *shelf_begin_fill(const struct ticket *ticket, int64_t fetched_ns, uint64_t *offset)
{
    const struct file *file = ticket->file;
    struct shelf *shelf = find_space(ticket);

    shelf = shelf ? shelf_ref(shelf) : open_new(file->dataset, ticket->as);
    if (!shelf)
        return NULL;
    *offset = segment_reserve_record(shelf->segment, ticket->path, &file->at.version, fetched_ns);
    if (!*offset) {
        shelf_unref(shelf);
        return NULL;
    }
    shelf->record_count++;
    shelf->fills++;
    return shelf;
}

void shelf_end_fill(struct shelf *shelf)
{
    shelf->filled_at = clock_now();
    if (--shelf->fills == 0 && !shelf->is_open)
        segment_finish_writing(shelf->segment);
    shelf_unref(shelf);
}

void shelf_bury(struct shelf *shelf, uint64_t offset, uint64_t bytes)
{
    shelf->dead = alloc_grow(shelf->dead, shelf->dead_count, sizeof *shelf->dead);
    shelf->dead[shelf->dead_count++] = offset;
    shelf->dead_bytes += bytes;
    shelf->owner->cache->state_changed = true;
    /* Nobody can be checked against a dead record, and it may have died of a chmod. */
    share_revoke_all(shelf);
    if (2 * shelf->dead_bytes > segment_charge(shelf->segment))
        repack_request(shelf);
    retire_if_unused(shelf);
}

void shelf_evict(struct shelf *shelf)
{
    shelf_ref(shelf);
    for (struct file *file; (file = list_first(&shelf->files, struct file, in_shelf));) {
        file->cache->counters.evictions++;
        file_unload(file);
    }
    shelf_unref(shelf);
}
