#include "daemon/cache/io/disk_table.h"

#include <stdlib.h>

static void end_load(struct disk_table_load *load)
{
    heap_claim_release(&load->claim);
    load->done(load);
}

static void on_read(struct disk_read *read)
{
    struct disk_table_load *load = container_of(read, struct disk_table_load, read);

    if (read->status == 0)
        load->table = heap_table_new(read->buffer, &load->claim);
    else
        free(read->buffer);
    end_load(load);
}

static void on_claimed(struct task *task)
{
    struct disk_table_load *load = container_of(task, struct disk_table_load, claim.waiter.task);

    load->read = (struct disk_read){
        .version = &load->version,
        .length = load->version.size,
        .buffer = load->claim.waiter.status == 0 ? malloc(load->version.size) : NULL,
        .done = on_read,
        .priority = PRIORITY_URGENT,
    };
    if (load->read.buffer)
        disk_read(load->disk, &load->read);
    else
        end_load(load);
}

bool disk_table_load(struct io *io, const struct file *file, struct disk_table_load *load)
{
    load->disk = io->catalog->disk;
    if (!disk_find_table(load->disk, &file->at.version, &load->version))
        return false;
    load->claim.waiter.task.done = on_claimed;
    heap_claim_request(&io->heap, &load->claim, load->version.size, 0);
    return true;
}

static bool write_copy(struct disk_table_save *save, const struct file_version *version,
                       const void *bytes, void (*done)(struct disk_write *write))
{
    const struct file_access *access = save->access;

    if (file_is_dropped(access->file))
        return false;
    save->copy = disk_copy_begin(access->file->catalog->disk, version, access->path,
                                 access->as->identity.uid);
    if (!save->copy)
        return false;
    save->write = (struct disk_write){bytes, version->size, done, 0};
    disk_copy_append(save->copy, &save->write);
    return true;
}

/* A file that was dropped during the write may have been found out of date, or evicted. */
static void end_copy(struct disk_table_save *save)
{
    const struct file *file = save->access->file;

    disk_copy_end(save->copy);
    if (file_is_dropped(file) && !file->catalog->stopping)
        disk_remove(file->catalog->disk, &file->at.version);
}

static void on_table_written(struct disk_write *write)
{
    struct disk_table_save *save = container_of(write, struct disk_table_save, write);

    end_copy(save);
    save->done(save);
}

static bool write_table(struct disk_table_save *save)
{
    const struct file *file = save->access->file;
    struct file_version version = disk_table_version(&file->at.version, save->table->size);

    return disk_has(file->catalog->disk, &file->at.version) &&
           write_copy(save, &version, save->table, on_table_written);
}

static void on_bytes_written(struct disk_write *write)
{
    struct disk_table_save *save = container_of(write, struct disk_table_save, write);

    end_copy(save);
    if (!write_table(save))
        save->done(save);
}

bool disk_table_save(struct disk_table_save *save)
{
    const struct file_version *version = &save->access->file->at.version;

    return (save->bytes && write_copy(save, version, save->bytes, on_bytes_written)) ||
           write_table(save);
}
