/*
 * Keeps a file's table in the disk tier, beside the copy of its bytes. Reading that table is much
 * cheaper than reading and parsing a file that has no rows.
 */
#pragma once

#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/catalog/heap_table.h"
#include "daemon/cache/io/io.h"
#include "daemon/disk/disk.h"

struct disk_table_load {
    void (*done)(struct disk_table_load *load); /* never inside the call */

    struct heap_table *table; /* for the caller to release; NULL if it could not be read */

    /* Private. */
    struct disk *disk;
    struct file_version version;
    struct heap_claim claim;
    struct disk_read read;
};

/* Returns false, and does nothing, unless the tier has both the file and its table. */
bool disk_table_load(struct io *io, const struct file *file, struct disk_table_load *load);

struct disk_table_save {
    const struct file_access *access;
    const void *bytes; /* the whole file, or NULL if the caller does not have it */
    const struct table *table;
    void (*done)(struct disk_table_save *save); /* never inside the call */

    /* Private. */
    struct disk_copy *copy;
    struct disk_write write;
};

/* Writes the bytes, unless the tier has them, and the table. Returns false if it takes neither. */
bool disk_table_save(struct disk_table_save *save);
