/*
 * The disk tier's index in memory: which copies exist, when each was last used, and how much space
 * they take or soon will. It is used on the loop thread. A worker deletes the files of the copies
 * that it drops.
 */
#pragma once

#include "daemon/base/pool.h"
#include "daemon/disk/disk_catalog.h"

/* The top bits of `id.volume`, in the version under which a table is stored. */
enum { DISK_TABLE_TAG = 0xfc7a, DISK_TAG_SHIFT = 48 };

static inline bool disk_entry_is_table(const struct disk_entry *entry)
{
    return entry->file.version.id.volume >> DISK_TAG_SHIFT == DISK_TABLE_TAG;
}

struct disk_inventory {
    /* Set once. */
    int directory;
    struct pool *deleters;
    uint64_t capacity;
    uint64_t reserve;

    /*
     * The change in free space that queued work will cause, and that statvfs() does not show yet.
     * Any thread may update it.
     */
    _Atomic int64_t pending_space;

    struct map by_id;   /* whole copies, and those being written */
    struct list copies; /* the whole ones, least recently used first */
    uint64_t files;     /* without the tables */
    uint64_t used;
    uint64_t writing;
    uint64_t next_serial;
};

/* Takes over what an earlier run left, and trims it to the capacity. It blocks. */
int disk_inventory_load(struct disk_inventory *inventory);

/* Forgets every copy, and deletes none. */
void disk_inventory_clear(struct disk_inventory *inventory);

/* The whole copy of this version, or NULL. */
struct disk_entry *disk_inventory_find(const struct disk_inventory *inventory,
                                       const struct file_version *version);

/* The whole copy with this version's id, or NULL. */
struct disk_entry *disk_inventory_find_any_version(const struct disk_inventory *inventory,
                                                   const struct file_version *version);

void disk_inventory_touch(struct disk_inventory *inventory, struct disk_entry *entry);

/*
 * Returns an entry to write, or NULL, as disk_copy_begin() describes. The caller must later publish
 * it or drop it.
 */
struct disk_entry *disk_inventory_admit(struct disk_inventory *inventory,
                                        const struct file_version *version, const char *path,
                                        uid_t owner);

/*
 * Call it once for each admitted entry, from any thread: when its file has been allocated, or when
 * it is certain that it never will be.
 */
void disk_inventory_end_pending(struct disk_inventory *inventory, const struct disk_entry *entry);

void disk_inventory_publish(struct disk_inventory *inventory, struct disk_entry *entry);

/* Removes the entry, and queues the deletion of its file. Accepts NULL. */
void disk_inventory_drop(struct disk_inventory *inventory, struct disk_entry *entry);

uint64_t disk_inventory_drop_if(struct disk_inventory *inventory,
                                bool (*chosen)(void *context, const char *path, uid_t owner),
                                void *context);
