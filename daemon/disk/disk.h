/*
 * The disk tier: one checksummed copy of each file version, in a directory that only the daemon can
 * enter.
 *
 * It knows nothing about permissions, and finds copies by version. The cache asks for a copy only
 * after the source has confirmed that version for that requester. Every block that is read is
 * verified, and a damaged copy is deleted. A full disk takes no copies until it has space again. A
 * failing disk turns the tier off. Neither affects anything else.
 *
 * Calls are made on the loop thread and never block. Each `done` runs on that thread exactly once,
 * and never inside the call. Every function except disk_read() accepts a NULL disk, which behaves
 * as a tier that is empty and off.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"
#include "proto/version.h"

struct disk;

struct disk_options {
    const char *directory;
    const char *capacity; /* a size, or a percentage of the file system; NULL for no limit */
    const char *reserve;  /* the same: free space to leave */
};

/*
 * Finds the copies that an earlier run left. If they have a newer format, it fails and changes
 * nothing.
 */
int disk_open(struct inbox *inbox, const struct disk_options *options, struct disk **disk,
              struct error *error);

/*
 * Call it when no read or write is in flight. It waits for queued deletions, and drains the inbox.
 */
void disk_close(struct disk *disk);

/* Calls `visit` for each whole copy of a file's bytes. */
void disk_visit(const struct disk *disk,
                void (*visit)(void *context, const struct file_version *version, const char *path),
                void *context);

bool disk_has(const struct disk *disk, const struct file_version *version);

/* Looks for a copy of any version that has this `id`, and fills in the rest of its version. */
bool disk_find(const struct disk *disk, struct file_version *version);

/*
 * A file's table is stored as one more copy, under a version that is derived from the file's. That
 * version also depends on the daemon's own, so a table is read only by the parsers that made it.
 */
struct file_version disk_table_version(const struct file_version *file, uint64_t table_size);

/*
 * False unless the file's bytes are stored too, because checks against the source compare only
 * those. It counts as a use of them.
 */
bool disk_find_table(struct disk *disk, const struct file_version *file,
                     struct file_version *table);

/*
 * Reads any range into any buffer. It avoids an extra copy if `buffer` and `offset` are equal
 * modulo 4 KiB.
 */
struct disk_read {
    const struct file_version *version;
    uint64_t offset;
    uint64_t length;
    void *buffer;
    void (*done)(struct disk_read *request);
    enum priority priority;

    int status; /* on failure the buffer's contents are undefined: read from the source */
};

void disk_read(struct disk *disk, struct disk_read *request);

/*
 * A copy that is being written. It replaces any other version of that file. It can be read only
 * when it is complete.
 */
struct disk_copy;

/*
 * Makes space by deleting copies that have not been used for an hour, oldest first. Newer copies
 * are kept, so that a dataset larger than the disk does not keep replacing its own copies. Returns
 * NULL if there is no space, if the tier is off, or if that version is stored or being written.
 */
struct disk_copy *disk_copy_begin(struct disk *disk, const struct file_version *version,
                                  const char *path, uid_t owner);

enum { DISK_PIECE_ALIGNMENT = 1 << 20 };

/*
 * One piece of a copy. Write the pieces in order, one at a time. The length of each, except the
 * last, is a multiple of DISK_PIECE_ALIGNMENT.
 */
struct disk_write {
    const void *bytes;
    uint64_t length;
    void (*done)(struct disk_write *request);

    int status;
};

/* When the last piece is done without error, disk_has() is true. */
void disk_copy_append(struct disk_copy *copy, struct disk_write *request);

/* Call it when no write is in flight. Deletes the copy if it is not complete. Accepts NULL. */
void disk_copy_end(struct disk_copy *copy);

/* Deletes the copy of this version and its table, if they are there. */
void disk_remove(struct disk *disk, const struct file_version *version);

/* Deletes each copy that `chosen` accepts, and returns their bytes. */
uint64_t disk_remove_if(struct disk *disk,
                        bool (*chosen)(void *context, const char *path, uid_t owner),
                        void *context);

struct disk_report {
    const char *fault; /* why the tier turned itself off, or NULL */
    uint64_t capacity;
    uint64_t used;
    uint64_t files;
    uint64_t read_bytes;
    uint64_t damaged; /* copies that failed their checksum */
};

struct disk_report disk_report(const struct disk *disk);
