/* Copy-on-write maps of cached bytes, for results that are large and must be writable. */
#pragma once

#include "client/read/file.h"

enum {
    PRIVATE_MAX_COPY = 1 << 20 /* up to this size, copying is faster than mapping */
};

struct private_map {
    void *base;
    size_t size;
};

/* False if the caller should copy instead: the data is small, or too many private maps exist. */
bool private_map_is_worthwhile(const struct file *file, size_t length);

/*
 * Maps `length` bytes at `data`, which is in the file's segment, and returns their new address.
 * Returns NULL if the daemon is unavailable or has retired the segment. The caller then copies.
 */
char *private_map_open(struct private_map *map, const struct file *file, const char *data,
                       size_t length);
void private_map_close(const struct private_map *map);
