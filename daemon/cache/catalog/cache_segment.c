#include "daemon/cache/catalog/cache_segment.h"

#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/cache/catalog/client.h"
#include "daemon/cache/catalog/grant.h"
#include "daemon/common/alloc.h"

enum {
    MIN_LIMIT = 2 << 20,
    MIN_SEGMENTS = 16,     /* in a full cache, so that one eviction removes few of its files */
    TABLE_SPACE = 1 << 27, /* extra address space, for tables that are larger than their files */
};

enum {
    USUAL_MAX_LIMIT = 256 << 20,
    USUAL_MAX_RECORDS = 4096, /* bounds the work of sharing or evicting one segment */
    /* A segment may always hold these fractions of the bytes and the files that are cached. */
    BYTES_FRACTION = 2048,
    FILES_FRACTION = 1024,
};

/* The views of a dataset that nobody has read for this long are not about to end. */
static const double READING_SECONDS = 3;

uint64_t cache_segment_max_limit(const struct catalog *catalog)
{
    return MAX(catalog->arena->used / BYTES_FRACTION, USUAL_MAX_LIMIT);
}

uint64_t cache_segment_max_records(const struct catalog *catalog)
{
    return (uint64_t)MAX(catalog->totals.resident_files / FILES_FRACTION, USUAL_MAX_RECORDS);
}

struct cache_segment *cache_segment_find(const struct catalog *catalog, uint32_t segment_id)
{
    struct map_link *link = map_first(&catalog->segments, segment_id);

    return link ? container_of(link, struct cache_segment, by_id) : NULL;
}

struct cache_segment *cache_segment_new(struct segment *storage, struct dataset *dataset,
                                        struct principal *owner)
{
    struct cache_segment *segment = alloc_one(struct cache_segment);

    segment->storage = storage;
    segment->owner = principal_ref(owner);
    segment->references = 1;
    list_init(&segment->in_dataset);
    list_init(&segment->files);
    list_init(&segment->grants);
    list_init(&segment->in_queue);
    map_insert(&dataset->catalog->segments, &segment->by_id, storage->id);
    cache_segment_move(segment, dataset);
    return segment;
}

static void leave_dataset(struct cache_segment *segment)
{
    if (!segment->dataset)
        return;
    list_remove(&segment->in_dataset);
    segment->dataset->segment_count--;
    dataset_unref(segment->dataset);
}

void cache_segment_move(struct cache_segment *segment, struct dataset *dataset)
{
    if (segment->dataset == dataset)
        return;
    /* Clients that have the segment mapped still report its old dataset's mark. */
    if (segment->dataset && !dataset->segment_count)
        dataset->mark = segment->dataset->mark;
    leave_dataset(segment);
    segment->dataset = dataset_ref(dataset);
    dataset->segment_count++;
    list_append(&dataset->segments, &segment->in_dataset);
    dataset->catalog->revision++;
}

bool cache_segment_is_viewed(const struct cache_segment *segment)
{
    struct standalone *standalone = segment->storage->standalone;

    return segment->owner->catalog->viewed[segment->storage->id % REPORT_VIEW_SLOTS] ||
           (standalone && standalone_is_open(standalone));
}

bool cache_segment_would_be_freed(const struct cache_segment *segment)
{
    const struct dataset *dataset = segment->dataset;

    return !cache_segment_is_viewed(segment) ||
           (clients_are_reading(dataset->catalog, dataset->mark, READING_SECONDS) &&
            !arena_is_held(dataset->catalog->arena, dataset->retired_with_views));
}

static void retire_if_unused(struct cache_segment *segment)
{
    struct catalog *catalog = segment->owner->catalog;

    if (segment->references || !list_is_empty(&segment->files))
        return;
    grants_revoke_all(segment);
    map_remove(&catalog->segments, &segment->by_id);
    list_remove(&segment->in_queue);
    if (cache_segment_is_viewed(segment))
        segment->dataset->retired_with_views = segment->storage->id;
    catalog->dead_bytes -= segment->dead_bytes;
    leave_dataset(segment);
    segment_retire(segment->storage);
    principal_unref(segment->owner);
    free(segment->dead);
    free(segment);
    catalog->revision++;
}

struct cache_segment *cache_segment_ref(struct cache_segment *segment)
{
    segment->references++;
    return segment;
}

void cache_segment_unref(struct cache_segment *segment)
{
    segment->references--;
    retire_if_unused(segment);
}

void cache_segment_close(struct cache_segment *segment)
{
    if (segment->is_open && !segment->fills)
        segment_finish_writing(segment->storage);
    segment->is_open = false;
}

static struct cache_segment *find_open(const struct file_access *access)
{
    const struct dataset *dataset = access->file->dataset;

    /* Search from the newest, which is nearly always the open one. */
    for (struct list *at = dataset->segments.previous; at != &dataset->segments;
         at = at->previous) {
        struct cache_segment *segment = container_of(at, struct cache_segment, in_dataset);

        if (segment->is_open && segment->owner == access->as &&
            segment->restriction == access->file->restriction)
            return segment;
    }
    return NULL;
}

/* Returns the open segment if the file can go in it, or else NULL. Closes it if it is full. */
static struct cache_segment *find_space(const struct file_access *access)
{
    if (file_gets_standalone(access->file))
        return NULL;

    struct cache_segment *segment = find_open(access);
    if (!segment || (segment->storage->end + access->file->footprint <= segment->limit &&
                     segment->record_count < cache_segment_max_records(access->file->catalog)))
        return segment;
    cache_segment_close(segment);
    return NULL;
}

/* A dataset's segments double in size. */
static uint64_t next_limit(const struct dataset *dataset)
{
    uint64_t limit = (uint64_t)MIN_LIMIT << MIN(dataset->segment_count, 16);

    return MIN(MIN(limit, cache_segment_max_limit(dataset->catalog)),
               dataset->catalog->settings->capacity / MIN_SEGMENTS);
}

bool cache_segment_prepare(const struct file_access *access)
{
    const struct file *file = access->file;
    uint64_t size = MAX(next_limit(file->dataset), file->footprint);

    return find_space(access) || segment_prepare(file->catalog->arena, 2 * size + TABLE_SPACE,
                                                 file_gets_standalone(file) ? 0 : size);
}

/* Returns a new reference, or NULL. */
static struct cache_segment *open_new(struct dataset *dataset, struct principal *owner)
{
    uint64_t limit = next_limit(dataset);
    struct segment *storage;
    struct error error;

    if (segment_create(dataset->catalog->arena, &storage, &error) < 0) {
        log_warning("%s", error.text);
        return NULL;
    }

    struct cache_segment *segment = cache_segment_new(storage, dataset, owner);
    segment->is_open = true;
    segment->limit = limit;
    return segment;
}

struct cache_segment *cache_segment_begin_fill(const struct file_access *access, int64_t fetched_ns,
                                               uint64_t *offset)
{
    const struct file *file = access->file;
    const struct record_contents contents = {access->path, &file->at.version, &file->at.attributes,
                                             fetched_ns, file_gets_standalone(file)};
    struct cache_segment *segment = find_space(access);

    segment = segment ? cache_segment_ref(segment) : open_new(file->dataset, access->as);
    if (!segment)
        return NULL;
    *offset = segment_reserve_record(segment->storage, &contents);
    if (!*offset) {
        cache_segment_unref(segment);
        return NULL;
    }
    segment->restriction = file->restriction;
    segment->record_count++;
    segment->fills++;
    if (contents.is_standalone)
        cache_segment_close(segment);
    return segment;
}

void cache_segment_end_fill(struct cache_segment *segment)
{
    segment->filled_at = clock_now();
    if (--segment->fills == 0 && !segment->is_open)
        segment_finish_writing(segment->storage);
    cache_segment_unref(segment);
}

void cache_segment_mark_dead(struct cache_segment *segment, uint64_t offset, uint64_t bytes)
{
    segment->dead = alloc_grow(segment->dead, segment->dead_count, sizeof *segment->dead);
    segment->dead[segment->dead_count++] = offset;
    segment->dead_bytes += bytes;
    segment->owner->catalog->dead_bytes += bytes;
    segment->owner->catalog->revision++;
    /*
     * A dead record is still readable through the fd, and access to it cannot be checked. Its file
     * may even have been dropped because of a chmod. So nobody else may map the segment.
     */
    grants_revoke_all(segment);
    if (2 * segment->dead_bytes > segment_charge(segment->storage))
        segment->owner->catalog->events->segment_half_dead(segment);
    retire_if_unused(segment);
}
