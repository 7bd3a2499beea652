/*
 * The directories that one client seems to have in common with the daemon's sources, at another
 * path or through another mount. mount_view.h has the terms. The caller holds the router's lock.
 *
 *   due ──the two stat()s agree──> confirmed ──the daemon finds another inode there──> due
 *    └───they differ──> refused ──a path needs it, after a pause──> due
 */
#pragma once

#include "daemon/source/mount_view.h"
#include "daemon/source/resolve/router.h"

enum mount_match_state {
    MOUNT_MATCH_DUE,
    MOUNT_MATCH_CONFIRMED,
    MOUNT_MATCH_REFUSED,
};

struct mount_match {
    struct mount_question places;
    uint64_t client_mount; /* each identifies what is mounted at that path */
    uint64_t daemon_mount;

    enum mount_match_state state;
    uint64_t inode; /* once confirmed */
    int refusal;    /* the source's error, or -EXDEV if it has another directory */
    unsigned refusals;
    double refused_at;
};

struct mount_matches {
    struct mount_match *items;
    size_t count;
};

/* Removes those whose mounts have gone, and adds those that the two tables now suggest. */
void mount_matches_update(struct mount_matches *matches, const struct router *router,
                          const struct mount_table *client, const struct string_list *source_tops);

/* Copies the paths. Does nothing if it has a match of those places. */
void mount_matches_add(struct mount_matches *matches, const struct mount_match *match);
struct mount_match *mount_matches_find(const struct mount_matches *matches,
                                       const struct mount_question *places);
void mount_matches_clear(struct mount_matches *matches);

/*
 * The match for a client path, of which the first `length` bytes have no "..". It prefers one that
 * is confirmed. Sets `*daemon_path` to a new string, unless it returns NULL.
 */
struct mount_match *mount_matches_apply(const struct mount_matches *matches,
                                        const struct router *router,
                                        const struct mount_table *client, const char *path,
                                        size_t length, char **daemon_path);

void mount_match_judge(struct mount_match *match, const struct file_version *stated,
                       const struct source_entry *found);

/* A path needs a match that is refused. It becomes due, unless that happened only just now. */
void mount_match_retry(struct mount_match *match);

/* Replaces the directory `from` at the start of `path` with `to`. Returns a new string. */
char *mount_match_rebase(const char *path, const char *from, const char *to);
