/* Chooses among the files under a warm's targets. */
#pragma once

#include "daemon/common/string_list.h"
#include "proto/path.h"

struct filter {
    struct string_list include; /* globs; none means every file */
    struct string_list exclude;
    char *decoder; /* if not NULL, it chooses that decoder's results, and no files */
    uint32_t shard;
    uint32_t shard_count;
    enum shard_rule shard_rule;
};

#define FILTER_ALL ((struct filter){.shard_count = 1, .shard_rule = SHARD_BY_PREFIX})

struct filter filter_copy(const struct filter *filter);
void filter_clear(struct filter *filter);
bool filter_equal(const struct filter *a, const struct filter *b);

bool filter_takes_all(const struct filter *filter);

/*
 * `path` is the target `root` or lies under it. A glob may match the last component, the whole
 * path, or the part of the path after the root.
 */
bool filter_takes_file(const struct filter *filter, const char *root, const char *path);
bool filter_takes_directory(const struct filter *filter, const char *root, const char *path);

/* Whether a walk from `root` would take the file, and every directory on the way to it. */
bool filter_reaches_file(const struct filter *filter, const char *root, const char *path);
