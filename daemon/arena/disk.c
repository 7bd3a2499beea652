/*
 * The loop thread keeps the list of copies and the accounts. Workers do all that touches the disk:
 * readers in one pool, so that a row never queues behind a warm, and writers in another.
 *
 * A copy's serial number is never reused, so a deletion that is still queued cannot hit a later
 * copy of the same file, and a read that fails cannot condemn one.
 */
#include "daemon/arena/disk.h"

#include <assert.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/arena/disk_catalog.h"
#include "daemon/base/alloc.h"
#include "daemon/base/log.h"
#include "daemon/base/pool.h"
#include "proto/clock.h"
#include "proto/units.h"

enum {
    READER_THREADS = 16,
    WRITER_THREADS = 4,
    IDLE_SECONDS = 3600,
    FULL_PAUSE_SECONDS = 60,
    MOST_FAILED_READS = 3, /* in a row: one bad sector is not a failing disk */
};

struct disk {
    /* Set once. */
    struct inbox *inbox;
    struct pool *readers;
    struct pool *writers;
    int directory;
    uint64_t reserve;

    /* Any thread. The free space that queued work will take or give, once statvfs() can see it. */
    _Atomic int64_t pending_space;

    /* The loop thread. */
    struct map by_id;   /* whole copies, and those being written */
    struct list copies; /* the whole ones, least recently used first */
    uint64_t next_serial;
    uint64_t writing_bytes;
    struct disk_report report;
    struct error fault;
    bool off;
    double paused_until;
    unsigned failed_reads;
};

struct deletion {
    struct task task;
    struct disk *disk;
    struct list entries;
};

struct reading {
    struct task task;
    struct disk *disk;
    struct disk_read *request;
    struct disk_file file;
};

struct disk_copy {
    struct task task;
    struct disk *disk;
    struct disk_entry *entry; /* NULL once it is whole */
    struct disk_write *request;
    bool created;
    int status;
    struct disk_file_progress progress;
};

static int64_t space_of(const struct disk_entry *entry)
{
    return (int64_t)disk_file_size(entry->file.version.size);
}

static uint64_t hash_of(const struct file_id *id)
{
    return map_hash(id, sizeof *id, 0);
}

/* The one whole copy of that file, whatever its version, or one being written of this version. */
static struct disk_entry *find(const struct disk *disk, const struct file_version *version,
                               bool whole)
{
    for (struct map_link *link = map_first(&disk->by_id, hash_of(&version->id)); link;
         link = map_next(link)) {
        struct disk_entry *entry = container_of(link, struct disk_entry, by_id);

        if (entry->whole == whole && file_id_equal(&entry->file.version.id, &version->id) &&
            (whole || file_version_equal(&entry->file.version, version)))
            return entry;
    }
    return NULL;
}

static struct disk_entry *find_version(const struct disk *disk, const struct file_version *version)
{
    struct disk_entry *entry = disk ? find(disk, version, true) : NULL;

    return entry && file_version_equal(&entry->file.version, version) ? entry : NULL;
}

/* Deleting. */

static void delete_files(struct task *task)
{
    struct deletion *deletion = container_of(task, struct deletion, task);

    for (struct disk_entry *entry;
         (entry = list_pop(&deletion->entries, struct disk_entry, link));) {
        disk_file_delete(deletion->disk->directory, entry->file.serial);
        deletion->disk->pending_space -= space_of(entry);
        free(entry);
    }
}

static void free_deletion(struct task *task)
{
    free(container_of(task, struct deletion, task));
}

/* Takes the entries, whose space has been added to `pending_space`. */
static void delete_later(struct disk *disk, struct list *entries)
{
    if (list_is_empty(entries))
        return;

    struct deletion *deletion = alloc_one(struct deletion);
    deletion->task = (struct task){.run = delete_files, .done = free_deletion};
    deletion->disk = disk;
    list_init(&deletion->entries);
    list_splice(&deletion->entries, entries);
    pool_submit(disk->writers, &deletion->task);
}

static void condemn(struct disk *disk, struct disk_entry *entry, struct list *condemned)
{
    if (entry->whole) {
        disk->report.used -= (uint64_t)space_of(entry);
        disk->report.files--;
    }
    disk->pending_space += space_of(entry);
    map_remove(&disk->by_id, &entry->by_id);
    list_remove(&entry->link);
    list_append(condemned, &entry->link);
}

/* Takes NULL. */
static void drop(struct disk *disk, struct disk_entry *entry)
{
    struct list condemned;

    list_init(&condemned);
    if (entry)
        condemn(disk, entry, &condemned);
    delete_later(disk, &condemned);
}

void disk_remove(struct disk *disk, const struct file_version *version)
{
    drop(disk, find_version(disk, version));
}

uint64_t disk_remove_if(struct disk *disk,
                        bool (*chosen)(void *context, const char *path, uid_t owner), void *context)
{
    struct list condemned;
    uint64_t bytes = 0;

    if (!disk)
        return 0;
    list_init(&condemned);
    list_for_each (entry, &disk->copies, struct disk_entry, link) {
        if (chosen(context, entry->path, entry->owner)) {
            bytes += entry->file.version.size;
            condemn(disk, entry, &condemned);
        }
    }
    delete_later(disk, &condemned);
    return bytes;
}

/* Faults. */

/* These say nothing about the disk or the copy. */
static bool is_shortage(int status)
{
    return status == -EMFILE || status == -ENFILE || status == -ENOMEM;
}

static bool is_full(int status)
{
    return status == -ENOSPC || status == -EDQUOT;
}

/* A full disk stops writing for a while, and its copies are still read. Any other fault is final.
 */
static void turn_off(struct disk *disk, int status, const char *action)
{
    if (disk->off)
        return;
    disk->off = !is_full(status);
    disk->paused_until = clock_now() + FULL_PAUSE_SECONDS;
    error_set(&disk->fault, status, "cannot %s: %s", action, strerror(-status));
    if (disk->off || !disk->report.fault)
        log_warning("the disk tier %s: %s", disk->off ? "is off" : "takes no new copies",
                    disk->fault.text);
    disk->report.fault = disk->fault.text;
}

/* Reading. */

bool disk_has(const struct disk *disk, const struct file_version *version)
{
    return find_version(disk, version) && !disk->off;
}

static void read_file(struct task *task)
{
    struct reading *reading = container_of(task, struct reading, task);
    struct disk_read *request = reading->request;

    request->status = disk_file_read(reading->disk->directory, &reading->file, request->offset,
                                     request->length, request->buffer);
}

static void judge_read(struct disk *disk, const struct disk_file *file, int status)
{
    struct disk_entry *entry = find_version(disk, &file->version);

    if (is_shortage(status) || !entry || entry->file.serial != file->serial)
        return;
    log_warning("the disk copy of %s is dropped: %s", entry->path,
                status == -EBADMSG ? "it is damaged" : strerror(-status));
    drop(disk, entry);
    if (status == -EBADMSG)
        disk->report.damaged++;
    else if (status != -ENOENT && ++disk->failed_reads >= MOST_FAILED_READS)
        turn_off(disk, status, "read copies");
}

static void finish_read(struct task *task)
{
    struct reading *reading = container_of(task, struct reading, task);
    struct disk_read *request = reading->request;
    struct disk *disk = reading->disk;

    if (request->status) {
        judge_read(disk, &reading->file, request->status);
    } else {
        disk->report.read_bytes += request->length;
        disk->failed_reads = 0;
    }
    free(reading);
    request->done(request);
}

void disk_read(struct disk *disk, struct disk_read *request)
{
    struct reading *reading = alloc_one(struct reading);
    struct disk_entry *entry = find_version(disk, request->version);
    uint64_t size = request->version->size;

    *reading = (struct reading){{.run = read_file, .done = finish_read}, disk, request, {0}};
    if (!entry || disk->off || request->offset > size || request->length > size - request->offset) {
        request->status = entry && !disk->off ? -ERANGE : -ENOENT;
        inbox_post(disk->inbox, &reading->task);
        return;
    }
    reading->file = entry->file;
    entry->used_ns = clock_wall_ns();
    list_remove(&entry->link);
    list_append(&disk->copies, &entry->link);
    pool_submit(disk->readers, &reading->task);
}

/* Writing. */

static void publish(struct disk *disk, struct disk_entry *entry)
{
    drop(disk, find(disk, &entry->file.version, true));
    entry->whole = true;
    list_append(&disk->copies, &entry->link);
    disk->report.used += (uint64_t)space_of(entry);
    disk->report.files++;
}

/* How much more may be stored. Negative when there is already too much. */
static int64_t room(const struct disk *disk)
{
    int64_t allowed = (int64_t)(disk->report.capacity - disk->report.used - disk->writing_bytes);
    struct statvfs space;

    /* A local file system answers from its counters, without touching the disk. */
    if (fstatvfs(disk->directory, &space) != 0)
        return 0;

    int64_t free_space =
        (int64_t)(space.f_bavail * space.f_frsize - disk->reserve) + disk->pending_space;
    return free_space < allowed ? free_space : allowed;
}

/* Returns how much of `wanted` it could not free from copies last used before `before_ns`. */
static int64_t free_oldest(struct disk *disk, int64_t wanted, int64_t before_ns)
{
    struct list condemned;

    list_init(&condemned);
    list_for_each (entry, &disk->copies, struct disk_entry, link) {
        if (wanted <= 0 || entry->used_ns >= before_ns)
            break;
        wanted -= space_of(entry);
        condemn(disk, entry, &condemned);
    }
    delete_later(disk, &condemned);
    return wanted;
}

struct disk_copy *disk_copy_begin(struct disk *disk, const struct file_version *version,
                                  const char *path, uid_t owner)
{
    if (!disk || disk->off || clock_now() < disk->paused_until ||
        version->size > disk->report.capacity || find_version(disk, version) ||
        find(disk, version, false))
        return NULL;
    drop(disk, find(disk, version, true));

    int64_t space = (int64_t)disk_file_size(version->size);
    int64_t lacking = space - room(disk);
    if (lacking > (int64_t)disk->report.used ||
        free_oldest(disk, lacking, clock_wall_ns() - IDLE_SECONDS * 1000000000LL) > 0)
        return NULL;

    struct disk_copy *copy = alloc_one(struct disk_copy);
    copy->disk = disk;
    copy->entry = disk_entry_new(&(struct disk_file){disk->next_serial++, *version}, path, owner);
    map_insert(&disk->by_id, &copy->entry->by_id, hash_of(&version->id));
    disk->writing_bytes += (uint64_t)space;
    disk->pending_space -= space;
    return copy;
}

static void write_piece(struct task *task)
{
    struct disk_copy *copy = container_of(task, struct disk_copy, task);
    const struct disk_file *file = &copy->entry->file;
    int directory = copy->disk->directory;

    if (!copy->created) {
        copy->status = disk_file_create(directory, file);
        copy->created = true;
        copy->disk->pending_space += space_of(copy->entry);
    }
    if (!copy->status)
        copy->status = disk_file_append(directory, file, &copy->progress, copy->request->bytes,
                                        copy->request->length);
    if (copy->status || copy->progress.written < file->version.size)
        return;
    copy->status = disk_catalog_append(directory, copy->entry);
    if (!copy->status)
        copy->status = disk_file_commit(directory, file);
}

static void finish_piece(struct task *task)
{
    struct disk_copy *copy = container_of(task, struct disk_copy, task);
    struct disk *disk = copy->disk;

    if (copy->status) {
        if (!is_shortage(copy->status) && copy->status != -EFBIG)
            turn_off(disk, copy->status, "write a copy");
    } else if (copy->progress.written == copy->entry->file.version.size) {
        disk->writing_bytes -= (uint64_t)space_of(copy->entry);
        copy->entry->used_ns = clock_wall_ns();
        publish(disk, copy->entry);
        copy->entry = NULL;
        if (!disk->off && clock_now() >= disk->paused_until)
            disk->report.fault = NULL;
    }
    copy->request->status = copy->status;
    copy->request->done(copy->request);
}

void disk_copy_append(struct disk_copy *copy, struct disk_write *request)
{
    assert(copy->entry);
    assert(copy->status ||
           (copy->progress.written % DISK_PIECE_ALIGNMENT == 0 &&
            request->length <= copy->entry->file.version.size - copy->progress.written));
    copy->request = request;
    copy->task = (struct task){.run = write_piece, .done = finish_piece};
    pool_submit(copy->disk->writers, &copy->task);
}

void disk_copy_end(struct disk_copy *copy)
{
    if (copy && copy->entry) {
        copy->disk->writing_bytes -= (uint64_t)space_of(copy->entry);
        if (!copy->created)
            copy->disk->pending_space += space_of(copy->entry);
        drop(copy->disk, copy->entry);
    }
    free(copy);
}

/* Opening and closing. */

static int read_limits(struct disk *disk, const struct disk_options *options, struct error *error)
{
    struct statvfs space;

    if (fstatvfs(disk->directory, &space) != 0)
        return error_from_errno(error, "cannot measure %s", options->directory);

    uint64_t size = space.f_blocks * space.f_frsize;
    disk->report.capacity = size;
    if (options->capacity &&
        units_parse_size(options->capacity, size, &disk->report.capacity, error))
        return error->code;
    return options->reserve ? units_parse_size(options->reserve, size, &disk->reserve, error) : 0;
}

static int recover(struct disk *disk, const char *path, struct error *error)
{
    struct list found, leftovers;

    list_init(&found);
    list_init(&leftovers);
    int status = disk_catalog_load(disk->directory, &found, &leftovers, &disk->next_serial);
    if (status)
        return error_set(error, status, "cannot read the catalog in %s: %s", path,
                         strerror(-status));
    for (struct disk_entry *entry; (entry = list_pop(&found, struct disk_entry, link));) {
        map_insert(&disk->by_id, &entry->by_id, hash_of(&entry->file.version.id));
        publish(disk, entry);
    }
    delete_later(disk, &leftovers);
    free_oldest(disk, (int64_t)(disk->report.used - disk->report.capacity), INT64_MAX);
    return 0;
}

static int start(struct disk *disk, const struct disk_options *options, struct error *error)
{
    disk->directory = disk_catalog_open(options->directory, error);
    if (disk->directory < 0 || read_limits(disk, options, error) ||
        pool_new("disk-read", READER_THREADS, disk->inbox, &disk->readers, error) ||
        pool_new("disk-write", WRITER_THREADS, disk->inbox, &disk->writers, error))
        return error->code;
    return recover(disk, options->directory, error);
}

int disk_open(struct inbox *inbox, const struct disk_options *options, struct disk **disk,
              struct error *error)
{
    struct disk *new = alloc_one(struct disk);

    new->inbox = inbox;
    list_init(&new->copies);

    int status = start(new, options, &new->fault);
    new->off = status != 0;
    if (is_full(status) || status == -EIO || status == -EROFS) {
        new->report.fault = new->fault.text;
        log_warning("the disk tier is off: %s", new->fault.text);
    } else if (status) {
        *error = new->fault;
        disk_close(new);
        return status;
    }
    *disk = new;
    return 0;
}

void disk_close(struct disk *disk)
{
    if (!disk)
        return;
    assert(!disk->writing_bytes);
    pool_free(disk->readers);
    pool_free(disk->writers);
    if (disk->next_serial) /* nothing was deleted unless the catalog was loaded */
        inbox_drain(disk->inbox);
    if (!disk->off)
        disk_catalog_rewrite(disk->directory, &disk->copies);
    for (struct disk_entry *entry; (entry = list_pop(&disk->copies, struct disk_entry, link));) {
        map_remove(&disk->by_id, &entry->by_id);
        free(entry);
    }
    if (disk->directory >= 0)
        close(disk->directory);
    free(disk);
}

struct disk_report disk_report(const struct disk *disk)
{
    return disk ? disk->report : (struct disk_report){0};
}
