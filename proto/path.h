/* The normal form of a path and its hash, which the daemon and the clients must compute alike. */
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

/* The length of the part of a path in normal form that comes before any "..": 1 for "/../a". */
size_t path_length_before_dot_dot(const char *path);

/* The length of the directory part of a path in normal form: 1 for "/a", 2 for "/a/b". */
size_t path_parent_length(const char *path);

/* The part of a path that decides its shard. The examples are for "/data/a/train.01.npy". */
enum shard_rule {
    SHARD_BY_PREFIX, /* "train": the file's name up to its first dot */
    SHARD_BY_STEM,   /* "train.01": the file's name up to its last dot */
    SHARD_BY_FOLDER, /* "a": the name of the directory that holds the file */
};

#define SHARD_RULE_NAMES "prefix, stem or folder"

/* Returns the rule of that name, or -EINVAL. */
int shard_rule_named(const char *name);
const char *shard_rule_name(enum shard_rule rule);

/* Which of `count` shards a file is in. */
uint32_t path_shard(const char *path, enum shard_rule rule, uint32_t count);
