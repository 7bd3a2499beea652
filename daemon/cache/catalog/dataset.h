/*
 * A dataset is files that are used together: those of a warm, or of a directory. It belongs to the
 * user who began it, and lasts for as long as a file, a segment or a job refers to it.
 *
 * Results (result.h) have datasets of their own, and so segments of their own. Such a dataset has
 * its decoder's name, which is not unique, and the roots of its sources' dataset.
 */
#pragma once

#include <sys/types.h>

#include "daemon/cache/catalog/catalog.h"
#include "daemon/common/string_list.h"

struct dataset {
    struct list link;
    struct catalog *catalog;
    unsigned references;
    char *name; /* a directory, if nobody named it */
    char *tag;  /* of its first result, or NULL if it holds files */
    uid_t owner;
    uint32_t id;
    uint32_t mark; /* the flag that a client sets in its report page when it reads the dataset */

    bool warmed;
    struct string_list roots; /* the daemon's paths of what was warmed, or else of the directory */
    bool is_partial;          /* only some of the files under its roots were asked for */

    struct list files;
    struct list segments; /* oldest first */
    size_t segment_count;
    uint32_t retired_with_views; /* the id of the last such segment, or 0 */
    struct file_totals totals;
    unsigned jobs; /* that are warming it */
    double warm_began_at;
};

/* These two make the dataset if need be, and return a new reference. */
struct dataset *dataset_named(struct catalog *catalog, const char *name, uid_t owner);

/* The owner's warmed dataset that covers `path`, or else the one named after its directory. */
struct dataset *dataset_for(struct catalog *catalog, const char *path, bool is_directory,
                            uid_t owner);

/* Each returns a new reference: to a dataset that has no roots yet, or to the one that suits. */
struct dataset *dataset_new_for_results(struct catalog *catalog, const char *tag, uid_t owner);
struct dataset *dataset_for_results(const struct dataset *sources, const char *tag, uid_t owner);

struct dataset *dataset_ref(struct dataset *dataset);
void dataset_unref(struct dataset *dataset);

/* Records that `path` was warmed into it. */
void dataset_add_root(struct dataset *dataset, const char *path);

/* Between these calls the dataset counts as in use. They take and release a reference. */
void dataset_begin_warm(struct dataset *dataset, double began_at);
void dataset_end_warm(struct dataset *dataset);

void dataset_touch(struct dataset *dataset);
double dataset_idle_seconds(const struct dataset *dataset);

/* The same, but a read of the results of its files counts too. */
double dataset_unneeded_seconds(const struct dataset *dataset);

/* Whether it is being warmed, or was read in the last `seconds` by a client that is connected. */
bool dataset_is_in_use(const struct dataset *dataset, double seconds);
