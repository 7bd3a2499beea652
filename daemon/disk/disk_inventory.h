/*
 * The disk tier's accounts: which copies there are, how recently each was used, and the space that
 * they take or soon will. It lives on the loop thread, and has a worker delete what it drops.
 */
#pragma once

#include "daemon/base/pool.h"
#include "daemon/disk/disk_catalog.h"

struct disk_inventory {
    /* Set once. */
    int directory;
    struct pool *deleters;
    uint64_t capacity;
    uint64_t reserve;

    /* Any thread. The free space that queued work will take or give, until statvfs() can see it. */
    _Atomic int64_t pending_space;

    struct map by_id;   /* whole copies, and those being written */
    struct list copies; /* the whole ones, least recently used first */
    uint64_t files;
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

void disk_inventory_touch(struct disk_inventory *inventory, struct disk_entry *entry);

/* An entry to write, or NULL, as disk_copy_begin() describes. It is then published or dropped. */
struct disk_entry *disk_inventory_admit(struct disk_inventory *inventory,
                                        const struct file_version *version, const char *path,
                                        uid_t owner);

/* From any thread, once for each admitted entry: its file has taken its space, or never will. */
void disk_inventory_end_pending(struct disk_inventory *inventory, const struct disk_entry *entry);

void disk_inventory_publish(struct disk_inventory *inventory, struct disk_entry *entry);

/* Takes NULL. */
void disk_inventory_drop(struct disk_inventory *inventory, struct disk_entry *entry);

uint64_t disk_inventory_drop_if(struct disk_inventory *inventory,
                                bool (*chosen)(void *context, const char *path, uid_t owner),
                                void *context);
