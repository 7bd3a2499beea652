/*
 * A dataset is files that are used together: a warm's, or a directory's. It belongs to the user who
 * began it, and lasts for as long as a file, a segment or a job refers to it.
 */
#pragma once

#include <sys/types.h>

#include "daemon/cache/cache.h"

struct dataset {
    struct list link;
    struct cache *cache;
    unsigned references;
    char *name; /* a directory, if nobody named it */
    uid_t owner;
    uint32_t id;
    uint32_t mark; /* how clients report that they read it */

    bool warmed;
    char **roots; /* what was warmed, or else the directory */
    size_t root_count;
    bool is_partial; /* only some of the files under its roots were asked for */

    struct list files;
    struct list segments; /* oldest first */
    size_t segment_count;
    struct file_totals totals;
    unsigned jobs; /* that are warming it */
    double warm_began_at;
};

/* These two make the dataset if need be, and return a new reference. */
struct dataset *dataset_named(struct cache *cache, const char *name, uid_t owner);

/* The owner's warmed dataset that covers `path`; or else the one called by its directory. */
struct dataset *dataset_for(struct cache *cache, const char *path, bool is_directory, uid_t owner);

struct dataset *dataset_ref(struct dataset *dataset);
void dataset_unref(struct dataset *dataset);

/* Records that `path` was warmed into it. */
void dataset_add_root(struct dataset *dataset, const char *path);

void dataset_touch(struct dataset *dataset);
double dataset_idle_seconds(const struct dataset *dataset);

/* Being warmed, or read in the last `seconds` by a process that is still there. */
bool dataset_is_in_use(const struct dataset *dataset, double seconds);
