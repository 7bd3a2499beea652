/* The targets of a control request (files, directories and datasets), and what falls under them. */
#pragma once

#include "daemon/cache/catalog/file.h"
#include "daemon/cache/jobs/failures.h"

struct target {
    char *typed; /* as the request had it */
    char *path;  /* absolute and in normal form; a dataset's first root */
    struct dataset *dataset;

    /* After selection_resolve(). */
    int status;
    char *reason;
    char *resolved;

    /* For the caller. */
    uint64_t matched;
    uint64_t pinned;
    uint64_t foreign;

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
    bool is_everything; /* then its one target stands for all */
    bool has_datasets;

    /* Private. */
    struct map keys;
    struct source_resolve resolve;
    const char **paths;
    void (*done)(struct selection *selection);
};

/* From a request's `targets` and `cwd`; none means everything. Clear it even after a failure. */
int selection_init(struct selection *selection, struct principal *as, const json_t *request,
                   struct error *error);
void selection_clear(struct selection *selection);

/* Follows links in the targets, so that they also match what was cached under another spelling. */
void selection_resolve(struct selection *selection, void (*done)(struct selection *selection));

/* Each returns the target that covers its argument, or NULL. */
struct target *selection_match_path(const struct selection *selection, const char *path);
struct target *selection_match_file(const struct selection *selection, const struct file *file);

/* What to call a target in a message. */
const char *target_label(const struct target *target);

/* Adds a failure for each target that could not be resolved, and that matched nothing. */
void selection_report_missing(const struct selection *selection, struct failures *failures);

/* A new array. A dataset stands for the files that it has; or, to someone else, its first root. */
json_t *selection_paths(const struct selection *selection);
