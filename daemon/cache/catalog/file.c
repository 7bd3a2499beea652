#include "daemon/cache/catalog/file.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/catalog/publish.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk.h"
#include "proto/table.h"
#include "proto/wire.h"

/* The size of the table of one plain array. It is the guess for a file that is not parsed yet. */
enum { USUAL_TABLE_SIZE = 192 };

static uint64_t hash_id(const struct file_id *id)
{
    return map_hash(id, sizeof *id, 0);
}

static void add_to_totals(struct file_totals *totals, const struct file *file, int sign)
{
    int64_t bytes = sign * (int64_t)file_size(file);
    int64_t footprint = sign * (int64_t)file->footprint;

    totals->files += sign;
    totals->bytes += bytes;
    totals->decoded_files += list_is_empty(&file->results) ? 0 : sign;
    if (file->segment) {
        totals->resident_files += sign;
        totals->resident_bytes += bytes;
    }
    if (file->pins) {
        totals->pinned_files += sign;
        totals->pinned_footprint += footprint;
        totals->pinned_resident_files += file->segment ? sign : 0;
        totals->pinned_bytes += file->segment ? bytes : 0;
    } else if (file->segment || file->is_filling) {
        totals->unpinned_footprint += footprint;
    }
}

/* Call it with -1 before a change to a file and with 1 after, to keep the totals right. */
static void count(const struct file *file, int sign)
{
    if (file_is_dropped(file))
        return;
    add_to_totals(&file->dataset->totals, file, sign);
    add_to_totals(&file->catalog->totals, file, sign);
    if (file->segment && file->pins)
        file->segment->pinned_count += sign;
    else if (file->segment)
        file->segment->unpinned_footprint += sign * (int64_t)file->footprint;
}

struct file *file_find(const struct catalog *catalog, const struct file_id *id)
{
    for (struct map_link *at = map_first(&catalog->files, hash_id(id)); at; at = map_next(at)) {
        struct file *file = container_of(at, struct file, by_id);

        if (file_id_equal(&file->at.version.id, id))
            return file;
    }
    return NULL;
}

struct file *file_new(struct dataset *dataset, const struct source_file *at, const char *path)
{
    struct file *file = alloc_one(struct file);

    file->catalog = dataset->catalog;
    file->at = *at;
    file->references = 1;
    file->footprint =
        segment_record_bound(path, at->version.size) + segment_table_bound(USUAL_TABLE_SIZE);
    list_init(&file->names);
    list_init(&file->results);
    list_init(&file->in_dataset);
    list_append(&file->catalog->allocated_files, &file->link);
    map_insert(&file->catalog->files, &file->by_id, hash_id(&at->version.id));
    file_move(file, dataset);
    return file;
}

struct file *file_ref(struct file *file)
{
    file->references++;
    return file;
}

void file_unref(struct file *file)
{
    if (!file || --file->references)
        return;
    assert(file_is_dropped(file) && !file->pins && !file->fill);
    list_remove(&file->link);
    heap_table_forget(file);
    free(file->result);
    free(file);
}

const struct record *file_record(const struct file *file)
{
    return segment_at(file->segment->storage, file->offset);
}

void file_want_standalone(struct file *file)
{
    file->wants_standalone = file_size(file) > WIRE_MAX_SMALL_FILE;
}

const struct file_attributes *file_source_attributes(const struct file *file)
{
    const struct file_attributes *recorded =
        file->segment ? record_attributes(file_record(file), file->offset) : NULL;

    return recorded ? recorded : &file->at.attributes;
}

void file_load(struct file *file, struct cache_segment *segment, uint64_t offset)
{
    count(file, -1);
    file->segment = segment;
    file->offset = offset;
    count(file, 1);
    file->path = alloc_string(file_record(file)->path);
    file->fetched_ns = file_record(file)->fetched_ns;
    file->at.attributes = *file_source_attributes(file);
    file->wants_standalone |= segment->storage->standalone != NULL;
    heap_table_forget(file);
    list_append(&segment->files, &file->in_segment);
    publish_file(file);
}

void file_unload(struct file *file)
{
    struct cache_segment *segment = file->segment;

    if (file->pins)
        file->catalog->events->pinned_file_unloaded(file);
    if (!segment)
        return;
    count(file, -1);
    file->segment = NULL;
    count(file, 1);
    free(file->path);
    file->path = NULL;
    file->has_outdated_refusal = false;
    list_remove(&file->in_segment);
    publish_file(file);
    cache_segment_mark_dead(segment, file->offset, file->footprint);
}

void file_evict(struct file *file)
{
    file->catalog->counters.evictions++;
    file_unload(file);
}

void files_evict_segment(struct cache_segment *segment)
{
    cache_segment_ref(segment);
    for (struct file *file; (file = list_first(&segment->files, struct file, in_segment));)
        file_evict(file);
    cache_segment_unref(segment);
}

void file_add_result(struct file *source, struct result *result)
{
    result->file->result = result;
    result->source = source;
    count(source, -1);
    list_append(&source->results, &result->in_source);
    count(source, 1);
}

static void leave_source(struct result *result)
{
    count(result->source, -1);
    list_remove(&result->in_source);
    count(result->source, 1);
    result->source = NULL;
}

static void drop(struct file *file)
{
    file_unload(file);
    if (file->result)
        leave_source(file->result);
    for (struct name *name; (name = list_first(&file->names, struct name, in_file));)
        name_free(name);
    count(file, -1);
    map_remove(&file->catalog->files, &file->by_id);
    list_remove(&file->in_dataset);
    dataset_unref(file->dataset);
    file->dataset = NULL;
    file->catalog->events->file_dropped(file);
    file_unref(file);
}

void file_drop(struct file *file)
{
    if (file_is_dropped(file))
        return;
    list_for_each (result, &file->results, struct result, in_source)
        drop(result->file);
    drop(file);
}

void file_outdate(struct file *file)
{
    /* If `file` was dropped, the catalog may hold the same version again as another struct. */
    struct file *current = file_find(file->catalog, &file->at.version.id);

    file->was_outdated = true;
    file->fingerprint = 0;
    disk_remove(file->catalog->disk, &file->at.version);
    if (!current || !file_version_equal(&current->at.version, &file->at.version))
        return;
    file->catalog->counters.changes++;
    current->was_outdated = true;
    list_for_each (result, &current->results, struct result, in_source)
        disk_remove(file->catalog->disk, &result->file->at.version);
    file_drop(current);
}

void file_set_table_size(struct file *file, uint64_t size)
{
    count(file, -1);
    file->footprint -= segment_table_bound(file->table_size ? file->table_size : USUAL_TABLE_SIZE);
    file->footprint += segment_table_bound(size);
    file->table_size = size;
    count(file, 1);
}

void file_set_filling(struct file *file, bool is_filling)
{
    count(file, -1);
    file->is_filling = is_filling;
    count(file, 1);
}

void file_add_pins(struct file *file, int pins)
{
    count(file, -1);
    file->pins += (unsigned)pins;
    count(file, 1);
}

void file_move(struct file *file, struct dataset *dataset)
{
    struct dataset *old = file->dataset;

    count(file, -1);
    file->dataset = dataset_ref(dataset);
    count(file, 1);
    list_remove(&file->in_dataset);
    list_append(&dataset->files, &file->in_dataset);
    if (file->segment)
        cache_segment_move(file->segment, dataset);
    dataset_unref(old);
}
