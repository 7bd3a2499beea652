/* A selection is the targets of a request: files, directories, datasets and decoders. A path also
 * covers the results of its files. It matches files. */
#pragma once

#include "daemon/cache/catalog/file.h"
#include "daemon/cache/jobs/failures.h"

struct target {
    char *typed; /* as the request had it */
    char *path;  /* the caller's, in normal form; for a dataset, its first root */
    struct dataset *dataset;

    /* After selection_resolve(). */
    int status;
    char *reason;
    char *resolved;

    /* Counts of the files under it, kept by the request that uses the selection. */
    uint64_t matched;
    uint64_t pinned;  /* and so left alone */
    uint64_t foreign; /* another user's, and so left alone */

    struct target_key {
        struct map_link link;
        struct target *target;
        const char *text;
    } keys[2];
};

struct selection {
    struct principal *as;
    struct target *targets;
    size_t count;
    bool is_everything; /* no target was given; its one target, "/", matches all */
    bool has_datasets;

    /* Private. */
    struct map keys;
    struct source_resolve resolve;
    const char **paths;
    void (*done)(struct selection *selection);
};

/*
 * Copies `targets`. With none, it selects everything. `cwd` may be NULL. The caller clears the
 * selection, even after a failure.
 */
int selection_init(struct selection *selection, struct principal *as,
                   const struct string_list *targets, const char *cwd, struct error *error);
void selection_clear(struct selection *selection);

/* Resolves links in the targets, so that they also match files cached under the resolved path. */
void selection_resolve(struct selection *selection, void (*done)(struct selection *selection));

/*
 * Each returns the target that covers its argument, or NULL. Nothing outside the caller's mounts is
 * covered. A path is the daemon's, or that of the principal who is given with it.
 */
struct target *selection_match_path(const struct selection *selection, const char *path);
struct target *selection_match_path_of(const struct selection *selection,
                                       const struct principal *principal, const char *path);
struct target *selection_match_copy(const struct selection *selection,
                                    const char *path); /* on disk */
struct target *selection_match_decoder(const struct selection *selection, const char *name,
                                       size_t length);
struct target *selection_match_file(const struct selection *selection, const struct file *file);

/* What to call a target in a message. */
const char *target_label(const struct target *target);

/* Adds one failure that says that `count` files under the target are `what`, unless that is 0. */
void target_report_files(const struct target *target, uint64_t count, int status, const char *what,
                         struct failures *failures);

/* Adds a failure for each target that could not be resolved, and that matched nothing. */
void selection_report_missing(const struct selection *selection, struct failures *failures);

/*
 * The caller's path of `file` in a new string, if a target names its dataset and that is the
 * caller's own; or else NULL. The file is counted in that target's `matched`.
 */
char *selection_name_in_dataset(const struct selection *selection, const struct file *file);
