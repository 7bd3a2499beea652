/*
 * Identifies one version of one file at its source. Every path to that file gives the same value.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

struct file_id {
    uint64_t volume; /* the server and its file system, or the device */
    uint64_t inode;
};

struct file_version {
    struct file_id id;
    uint64_t size;
    int64_t mtime_ns;
    int64_t ctime_ns; /* shows a chmod, and a write after which mtime was set back */
};

static inline bool file_id_equal(const struct file_id *a, const struct file_id *b)
{
    return a->volume == b->volume && a->inode == b->inode;
}

static inline bool file_version_equal(const struct file_version *a, const struct file_version *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}
