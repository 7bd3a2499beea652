/*
 * One copy on disk: the file's bytes, then an 8-byte checksum for each 4 KiB of them. Each of the
 * two parts is padded to 4 KiB for O_DIRECT.
 *
 * A checksum is seeded with the file's version and the block's offset, so a block from another file
 * or another offset fails its check too. For the same reason no fsync() is needed: data that a
 * power failure loses is detected as damage.
 *
 * These calls block, and are for worker threads. A copy's file name is its serial number.
 */
#pragma once

#include <stdint.h>

#include "proto/version.h"

enum {
    DISK_BLOCK = 4096,
    DISK_BLOCK_SUMS = DISK_BLOCK / sizeof(uint64_t),
};

struct disk_file {
    uint64_t serial;
    struct file_version version;
};

/* The space that a copy of `size` bytes takes. */
uint64_t disk_file_size(uint64_t size);

/* -EBADMSG if the copy is damaged. */
int disk_file_read(int directory, const struct disk_file *file, uint64_t offset, uint64_t length,
                   void *buffer);

/* Starts zeroed. */
struct disk_file_progress {
    uint64_t written;
    uint64_t sums[DISK_BLOCK_SUMS]; /* the checksums' last block, while it is part full */
};

/*
 * To write a copy: create it, which allocates all its space under a temporary name; append its
 * bytes in order; and commit it, which renames it.
 */
int disk_file_create(int directory, const struct disk_file *file);
int disk_file_append(int directory, const struct disk_file *file,
                     struct disk_file_progress *progress, const void *bytes, uint64_t length);
int disk_file_commit(int directory, const struct disk_file *file);

/* Deletes the copy, whether it has its temporary name or its final one. */
void disk_file_delete(int directory, uint64_t serial);

enum disk_name {
    DISK_NAME_FOREIGN,
    DISK_NAME_WHOLE,
    DISK_NAME_PARTIAL,
};

enum disk_name disk_file_parse_name(const char *name, uint64_t *serial);
