/*
 * Identifies one version of one file at its source. Every path to that file gives the same value.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/*
 * An inode number is not unique, even in one file system: a server may cut its numbers to 32 bits.
 * So `volume` is FILE_ID_TAG and a 48-bit hash of the file's handle and its server or device.
 *
 * In format 1 of segments and of the disk tier, `volume` stood only for the file system. A file
 * that was inherited from that format keeps its old id, which has no tag.
 */
struct file_id {
    uint64_t volume;
    uint64_t inode; /* as in stat() */
};

enum {
    FILE_ID_TAG = 0xfc02,
    FILE_ID_HASH_BITS = 48,
};

struct file_version {
    struct file_id id;
    uint64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns; /* shows a chmod, and a write after which mtime was set back */
};

static inline bool file_id_has_handle(const struct file_id *id)
{
    return id->volume >> FILE_ID_HASH_BITS == FILE_ID_TAG;
}

static inline bool file_id_equal(const struct file_id *a, const struct file_id *b)
{
    return a->volume == b->volume && a->inode == b->inode;
}

static inline bool file_version_equal(const struct file_version *a, const struct file_version *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}
