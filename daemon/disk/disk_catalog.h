/*
 * The tier's directory, and its catalog. The catalog is a log with one record for each copy, so a
 * start reads one file and lists one directory, and need not open every copy. A copy exists only if
 * it is in both the catalog and the directory. So a deletion needs no record, and a crash leaves at
 * worst an extra file, which the next start deletes.
 *
 * The directory is DIR/featurecache-N, where N is the version of this whole format. Other programs
 * may use DIR too, so we change nothing else in it. These calls block.
 */
#pragma once

#include <sys/types.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/disk/disk_file.h"
#include "proto/error.h"

struct disk_entry {
    struct list link;
    struct map_link by_id;
    struct disk_file file;
    int64_t used_ns; /* wall time of the last read or write */
    uid_t owner;
    bool whole;
    char path[];
};

struct disk_entry *disk_entry_new(const struct disk_file *file, const char *path, uid_t owner);

/*
 * Creates any missing directories. Returns an fd of the private directory, locked, or a negative
 * errno.
 */
int disk_catalog_open(const char *path, struct error *error);

/*
 * Adds an entry to `copies` for each copy, in the catalog's order. Adds one to `leftovers` for each
 * of our files that is not a valid copy. Sets `next_serial` above that of every file and record.
 */
int disk_catalog_load(int directory, struct list *copies, struct list *leftovers,
                      uint64_t *next_serial);

/* From any thread. */
int disk_catalog_append(int directory, const struct disk_entry *entry);

/*
 * Replaces the log with only these entries. If that fails, the old log stays, and is still correct.
 */
void disk_catalog_rewrite(int directory, struct list *copies);
