/* Copy-on-write maps of cached bytes, for results that are large and must be writable. */
#pragma once

#include "client/read/file.h"

enum {
    PRIVATE_MAX_COPY = 1 << 20, /* up to this size, copying is faster than mapping */
    PRIVATE_MAX_LIVE = 16000,   /* a quarter of the default vm.max_map_count */
};

struct private_map {
    void *base;
    size_t size;
    struct mapping *segment; /* a reference, because this map keeps the segment in RAM too */
};

/* Whether the process has PRIVATE_MAX_LIVE private maps. The caller should then copy instead. */
bool private_map_is_at_limit(void);

/*
 * Maps `length` bytes at `data`, which is in the file's segment, and returns their new address.
 * Returns NULL if the daemon is unavailable or has retired the segment. The caller then copies.
 */
char *private_map_open(struct private_map *map, const struct file *file, const char *data,
                       size_t length);
void private_map_close(const struct private_map *map);
