/*
 * The tier's directory, and its catalog: a log with one record for each copy, so that a start reads
 * one file and one listing instead of opening every copy. A copy exists if it is in both. Deleting
 * one therefore needs no record, and a crash at any point leaves at worst a file to sweep up.
 *
 * The directory is DIR/featurecache-N, where N is the version of this whole format. DIR itself may
 * be shared with others, so we never change it. These calls block.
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

/* Makes what is missing, and returns the private directory, locked, or a negative errno. */
int disk_catalog_open(const char *path, struct error *error);

/*
 * Adds an entry to `copies` for each copy, in the catalog's order, and one to `leftovers` for each
 * other file of ours. `next_serial` is one that no file or record has.
 */
int disk_catalog_load(int directory, struct list *copies, struct list *leftovers,
                      uint64_t *next_serial);

/* From any thread. */
int disk_catalog_append(int directory, const struct disk_entry *entry);

/* Replaces the log with just these entries. If it cannot, the old log stays, and is still right. */
void disk_catalog_rewrite(int directory, struct list *copies);
