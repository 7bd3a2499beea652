/*
 * The loop thread owns the inventory, and workers do all the disk I/O. Reads and writes have
 * separate pools, so that a read never waits behind a write.
 *
 * A copy's serial number is never reused. So a queued deletion cannot delete a later copy of the
 * same file, and a failed read cannot cause a later copy to be dropped.
 */
#include "daemon/disk/disk.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "daemon/base/log.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/disk_inventory.h"
#include "proto/clock.h"
#include "proto/table.h"
#include "proto/units.h"

enum {
    QUOTA_PAUSE_SECONDS = 10,
    MAX_FAILED_READS = 3, /* in a row: one bad sector is not a failing disk */
};

/*
 * Only six threads read for a warm. If all its pieces were read at once, the CPUs would wait for
 * the disk, and then the disk would wait for the CPUs.
 */
static const struct pool_options READERS = {
    .name = "disk-read", .threads = 16, .background_threads = 6};
static const struct pool_options WRITERS = {.name = "disk-write", .threads = 4};

struct disk {
    struct inbox *inbox;
    struct pool *readers;
    struct pool *writers;
    struct disk_inventory inventory;
    uint64_t read_bytes;
    uint64_t damaged;

    struct error fault; /* code 0 while there is none */
    bool off;
    double paused_until;
    unsigned failed_reads;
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

/* Faults. */

/* These errors do not mean that the disk or the copy is bad. */
static bool lacks_fds_or_memory(int status)
{
    return status == -EMFILE || status == -ENFILE || status == -ENOMEM;
}

static bool is_full(int status)
{
    return status == -ENOSPC || status == -EDQUOT;
}

/*
 * A full disk is still read, and takes new copies as soon as statvfs() shows space for them. That
 * call does not show a quota, so after EDQUOT we pause and then try again. Any other error turns
 * the tier off until the daemon restarts.
 */
static void turn_off(struct disk *disk, int status, const char *action)
{
    bool should_log = !disk->fault.code || !is_full(status);

    if (disk->off)
        return;
    disk->off = !is_full(status);
    if (status == -EDQUOT)
        disk->paused_until = clock_now() + QUOTA_PAUSE_SECONDS;
    error_set(&disk->fault, status, "cannot %s: %s", action, strerror(-status));
    if (should_log)
        log_warning("the disk tier %s: %s", disk->off ? "is off" : "takes no new copies",
                    disk->fault.text);
}

/* Reading. */

void disk_visit(const struct disk *disk,
                void (*visit)(void *context, const struct file_version *version, const char *path),
                void *context)
{
    if (disk)
        list_for_each (entry, &disk->inventory.copies, struct disk_entry, link)
            if (!disk_entry_is_table(entry))
                visit(context, &entry->file.version, entry->path);
}

bool disk_has(const struct disk *disk, const struct file_version *version)
{
    return disk && !disk->off && disk_inventory_find(&disk->inventory, version);
}

struct file_version disk_table_version(const struct file_version *file, uint64_t table_size)
{
    uint64_t seed = map_hash(FEATURECACHE_VERSION, sizeof FEATURECACHE_VERSION, TABLE_VERSION);
    uint64_t hash = map_hash(&file->id, sizeof file->id, seed);
    struct file_version table = *file;

    table.id.volume = (uint64_t)DISK_TABLE_TAG << DISK_TAG_SHIFT | hash >> (64 - DISK_TAG_SHIFT);
    table.size = table_size;
    table.mtime_ns ^= (int64_t)file->size; /* so that it still tells the file's versions apart */
    return table;
}

static struct disk_entry *find_table(const struct disk *disk, const struct file_version *file)
{
    struct file_version table = disk_table_version(file, 0);
    struct disk_entry *entry = disk_inventory_find_any_version(&disk->inventory, &table);

    table.size = entry ? entry->file.version.size : 0;
    return entry && file_version_equal(&entry->file.version, &table) ? entry : NULL;
}

bool disk_find_table(struct disk *disk, const struct file_version *file, struct file_version *table)
{
    const struct disk_entry *entry = disk && !disk->off ? find_table(disk, file) : NULL;
    struct disk_entry *copy = entry ? disk_inventory_find(&disk->inventory, file) : NULL;

    if (!copy)
        return false;
    disk_inventory_touch(&disk->inventory, copy);
    *table = entry->file.version;
    return true;
}

bool disk_find(const struct disk *disk, struct file_version *version)
{
    const struct disk_entry *entry =
        disk && !disk->off ? disk_inventory_find_any_version(&disk->inventory, version) : NULL;

    if (entry)
        *version = entry->file.version;
    return entry;
}

static void read_file(struct task *task)
{
    struct reading *reading = container_of(task, struct reading, task);
    struct disk_read *request = reading->request;

    request->status = disk_file_read(reading->disk->inventory.directory, &reading->file,
                                     request->offset, request->length, request->buffer);
}

static void handle_failed_read(struct disk *disk, const struct disk_file *file, int status)
{
    struct disk_entry *entry = disk_inventory_find(&disk->inventory, &file->version);

    if (lacks_fds_or_memory(status) || !entry || entry->file.serial != file->serial)
        return;
    log_warning("the disk copy of %s is dropped: %s", entry->path,
                status == -EBADMSG ? "it is damaged" : strerror(-status));
    disk_inventory_drop(&disk->inventory, entry);
    if (status == -EBADMSG)
        disk->damaged++;
    else if (status != -ENOENT && ++disk->failed_reads >= MAX_FAILED_READS)
        turn_off(disk, status, "read copies");
}

static void finish_read(struct task *task)
{
    struct reading *reading = container_of(task, struct reading, task);
    struct disk_read *request = reading->request;
    struct disk *disk = reading->disk;

    if (request->status) {
        handle_failed_read(disk, &reading->file, request->status);
    } else {
        disk->read_bytes += request->length;
        disk->failed_reads = 0;
    }
    free(reading);
    request->done(request);
}

void disk_read(struct disk *disk, struct disk_read *request)
{
    struct reading *reading = alloc_one(struct reading);
    struct disk_entry *entry = disk_inventory_find(&disk->inventory, request->version);
    uint64_t size = request->version->size;

    *reading = (struct reading){{.run = read_file, .done = finish_read}, disk, request, {0}};
    if (!entry || disk->off || request->offset > size || request->length > size - request->offset) {
        request->status = entry && !disk->off ? -ERANGE : -ENOENT;
        inbox_post(disk->inbox, &reading->task);
        return;
    }
    reading->file = entry->file;
    disk_inventory_touch(&disk->inventory, entry);
    pool_submit(disk->readers, &reading->task, request->priority);
}

/* Writing. */

struct disk_copy *disk_copy_begin(struct disk *disk, const struct file_version *version,
                                  const char *path, uid_t owner)
{
    if (!disk || disk->off || clock_now() < disk->paused_until)
        return NULL;

    struct disk_entry *entry = disk_inventory_admit(&disk->inventory, version, path, owner);
    if (!entry)
        return NULL;

    struct disk_copy *copy = alloc_one(struct disk_copy);
    copy->disk = disk;
    copy->entry = entry;
    return copy;
}

static void write_piece(struct task *task)
{
    struct disk_copy *copy = container_of(task, struct disk_copy, task);
    const struct disk_file *file = &copy->entry->file;
    int directory = copy->disk->inventory.directory;

    if (!copy->created) {
        copy->status = disk_file_create(directory, file);
        copy->created = true;
        disk_inventory_end_pending(&copy->disk->inventory, copy->entry);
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
        if (!lacks_fds_or_memory(copy->status) && copy->status != -EFBIG)
            turn_off(disk, copy->status, "write a copy");
    } else if (copy->progress.written == copy->entry->file.version.size) {
        disk_inventory_publish(&disk->inventory, copy->entry);
        disk_inventory_touch(&disk->inventory, copy->entry);
        copy->entry = NULL;
        if (!disk->off && clock_now() >= disk->paused_until)
            disk->fault.code = 0;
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
    pool_submit(copy->disk->writers, &copy->task, PRIORITY_URGENT);
}

void disk_copy_end(struct disk_copy *copy)
{
    if (copy && copy->entry) {
        if (!copy->created)
            disk_inventory_end_pending(&copy->disk->inventory, copy->entry);
        disk_inventory_drop(&copy->disk->inventory, copy->entry);
    }
    free(copy);
}

void disk_remove(struct disk *disk, const struct file_version *version)
{
    if (!disk)
        return;
    disk_inventory_drop(&disk->inventory, disk_inventory_find(&disk->inventory, version));
    disk_inventory_drop(&disk->inventory, find_table(disk, version));
}

uint64_t disk_remove_if(struct disk *disk,
                        bool (*chosen)(void *context, const char *path, uid_t owner), void *context)
{
    return disk ? disk_inventory_drop_if(&disk->inventory, chosen, context) : 0;
}

/* Opening and closing. */

static int read_limits(struct disk *disk, const struct disk_options *options, struct error *error)
{
    struct statvfs space;

    if (fstatvfs(disk->inventory.directory, &space) != 0)
        return error_from_errno(error, "cannot measure %s", options->directory);

    uint64_t size = space.f_blocks * space.f_frsize;
    disk->inventory.capacity = size;
    if (options->capacity &&
        units_parse_size(options->capacity, size, &disk->inventory.capacity, error))
        return error->code;
    return options->reserve
               ? units_parse_size(options->reserve, size, &disk->inventory.reserve, error)
               : 0;
}

static int start(struct disk *disk, const struct disk_options *options, struct error *error)
{
    disk->inventory.directory = disk_catalog_open(options->directory, error);
    if (disk->inventory.directory < 0 || read_limits(disk, options, error) ||
        pool_new(READERS, disk->inbox, &disk->readers, error) ||
        pool_new(WRITERS, disk->inbox, &disk->writers, error))
        return error->code;
    disk->inventory.deleters = disk->writers;

    int status = disk_inventory_load(&disk->inventory);
    if (status)
        error_set(error, status, "cannot read the catalog in %s: %s", options->directory,
                  strerror(-status));
    return status;
}

int disk_open(struct inbox *inbox, const struct disk_options *options, struct disk **disk,
              struct error *error)
{
    struct disk *new = alloc_one(struct disk);

    new->inbox = inbox;
    list_init(&new->inventory.copies);

    int status = start(new, options, &new->fault);
    new->off = status != 0;
    if (is_full(status) || status == -EIO || status == -EROFS) {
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
    pool_free(disk->readers);
    pool_free(disk->writers);
    if (disk->inventory.deleters)
        inbox_drain(disk->inbox);
    if (!disk->off)
        disk_catalog_rewrite(disk->inventory.directory, &disk->inventory.copies);
    disk_inventory_clear(&disk->inventory);
    if (disk->inventory.directory >= 0)
        close(disk->inventory.directory);
    free(disk);
}

struct disk_report disk_report(const struct disk *disk)
{
    if (!disk)
        return (struct disk_report){0};
    return (struct disk_report){
        .fault = disk->fault.code ? disk->fault.text : NULL,
        .capacity = disk->inventory.capacity,
        .used = disk->inventory.used,
        .files = disk->inventory.files,
        .read_bytes = disk->read_bytes,
        .damaged = disk->damaged,
    };
}
