/*
 * The disk tier: one checksummed copy per file version, in a directory private to the daemon.
 *
 * It knows versions, not names or permissions: the cache asks for a copy only after the source has
 * confirmed that version for that requester. Every block that a read touches is verified, and a
 * damaged copy is deleted. A full or failing disk turns the tier off and harms nothing else.
 *
 * Calls are made on the loop thread and never block. Each `done` runs there exactly once, and never
 * inside the call. Every function but disk_read() takes a NULL disk as a tier that is empty and
 * off.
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

/* Finds the copies that an earlier run left. Refuses, and leaves alone, a newer format. */
int disk_open(struct inbox *inbox, const struct disk_options *options, struct disk **disk,
              struct error *error);

/* Once nothing is in flight. It waits for its own deletions, and drains the inbox of them. */
void disk_close(struct disk *disk);

bool disk_has(const struct disk *disk, const struct file_version *version);

/* Any range, into any buffer. Nothing is copied if `buffer` and `offset` agree modulo 4 KiB. */
struct disk_read {
    const struct file_version *version;
    uint64_t offset;
    uint64_t length;
    void *buffer;
    void (*done)(struct disk_read *request);
    enum priority priority;

    int status; /* on any failure the buffer holds rubbish, and the source is the place to go */
};

void disk_read(struct disk *disk, struct disk_read *request);

/* A copy being written. It replaces any other version of that file, and exists once it is whole. */
struct disk_copy;

/*
 * Makes room by deleting copies that have gone unused for an hour, oldest first, so that a dataset
 * larger than the disk does not churn it. NULL if there is no room, if the tier is off, or if that
 * version is there or being written.
 */
struct disk_copy *disk_copy_begin(struct disk *disk, const struct file_version *version,
                                  const char *path, uid_t owner);

enum { DISK_PIECE_ALIGNMENT = 1 << 20 };

/* One at a time and in order. Each but the last is a multiple of DISK_PIECE_ALIGNMENT long. */
struct disk_write {
    const void *bytes;
    uint64_t length;
    void (*done)(struct disk_write *request);

    int status;
};

/* When the last piece is done without error, disk_has() is true. */
void disk_copy_append(struct disk_copy *copy, struct disk_write *request);

/* With no write in flight. Discards the copy unless it is whole. Takes NULL. */
void disk_copy_end(struct disk_copy *copy);

/* Deletes the copy of this version, if there is one. */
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
