/* Paths as both sides spell and hash them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct path_hash {
    uint64_t low; /* never 0, which marks an empty slot of the index */
    uint64_t high;
};

/*
 * Rewrites an absolute path in its normal form: no empty or "." component and no trailing slash.
 * ".." stays, because only the source knows what it means after a link. Returns the new length.
 */
size_t path_normalize(char *path);

struct path_hash path_hash(const char *path, size_t length);

/* True if `path` is `top` or lies beneath it. Both are in normal form. */
bool path_is_under(const char *path, const char *top);

/* The length of the directory part of a path in normal form: 1 for "/a", 2 for "/a/b". */
size_t path_parent_length(const char *path);

/* Which of `count` shards a file is in. Only its name up to the first dot matters. */
uint32_t path_shard(const char *path, uint32_t count);
