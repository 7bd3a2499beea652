/*
 * One copy on disk: the file's bytes, then an 8-byte checksum for each 4 KiB of them, each part
 * padded to 4 KiB for O_DIRECT. A checksum is seeded with the version and the block's number, so a
 * block from another file or place fails too. That also makes fsync() needless: what a power cut
 * loses is found as damage.
 *
 * These calls block, and are for worker threads. A copy is named by a serial number.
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

/* Writing: takes all the space under a temporary name, fills it in order, and renames it. */
int disk_file_create(int directory, const struct disk_file *file);
int disk_file_append(int directory, const struct disk_file *file,
                     struct disk_file_progress *progress, const void *bytes, uint64_t length);
int disk_file_commit(int directory, const struct disk_file *file);

/* Under either name. */
void disk_file_delete(int directory, uint64_t serial);

enum disk_name {
    DISK_NAME_FOREIGN,
    DISK_NAME_WHOLE,
    DISK_NAME_PARTIAL,
};

enum disk_name disk_file_parse_name(const char *name, uint64_t *serial);
