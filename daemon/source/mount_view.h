/*
 * A mount view is what one client's mounts show of the daemon's sources. A container may have a
 * source at a path of its own, may have only a part of it, and may have other files at the daemon's
 * path. So there are two kinds of path: a *client path* is what a process would give to open(), and
 * a *daemon path* is where the daemon finds the same file. On the host they are equal.
 *
 * The two mount tables only suggest which directories are the same. Each such *match* is used once
 * the client's own stat() of its directory agrees with the daemon's.
 *
 * A view that is NULL, or has no table, has the daemon's mounts.
 */
#pragma once

#include <jansson.h>

#include "daemon/common/string_list.h"
#include "daemon/source/source.h"

/* It has no table yet. */
struct mount_view *sources_new_view(struct sources *sources);

/*
 * Reads the mounts of a process, and follows their changes from now on. That keeps its mount
 * namespace alive. Returns NULL, with errno set, if they cannot be seen from here.
 */
struct mount_view *sources_watch_mounts(struct sources *sources, pid_t pid);
void mount_view_unwatch(struct mount_view *view);
void mount_view_free(struct mount_view *view);

/* Moves the table and the watch of `newer` to `view`, which keeps its matches. Frees `newer`. */
void mount_view_replace(struct mount_view *view, struct mount_view *newer);

/* Whether both are watching one mount namespace, from one root directory. */
bool mount_views_watch_same_mounts(struct mount_view *a, struct mount_view *b);

enum { MOUNT_VIEW_EMPTY = 1 }; /* the id of a view with no mounts */

/*
 * An id that outlasts the watch, and is never 0. The kernel gives the numbers of a namespace that
 * has ended to the next one, so the id of a confined view covers all of its mounts. With
 * `is_strict`, any other id covers the root mount's device and options.
 */
uint64_t mount_view_id(struct mount_view *view, bool is_strict);

/*
 * A view is confined if it has another root directory than the daemon, or differs in any source.
 * This is 0 if it is not, and is otherwise equal for views with the same sources at the same paths.
 */
uint64_t mount_view_confinement(struct mount_view *view);

/* These two return a malloc()ed path, or NULL if there is none. They follow no link. */
char *mount_view_daemon_path(struct mount_view *view, const char *client_path);
char *mount_view_client_path(struct mount_view *view, const char *daemon_path);

/* Adds every client path of `daemon_path`, since a volume may be mounted twice. */
void mount_view_add_client_paths(struct mount_view *view, const char *daemon_path,
                                 struct string_list *paths);

/* Adds the client path of each part of the daemon's directory that the client has mounted. */
void mount_view_add_mounted_parts(struct mount_view *view, const char *directory,
                                  struct string_list *paths);

/* A match that is waiting for the client's stat(). */
struct mount_question {
    char *client_path;
    char *daemon_path;
    bool needs_times; /* false on one device, where the inode number is enough */
};

/* Call it only for a client that can answer. Returns the count, and an array if that is not 0. */
size_t mount_view_ask(struct mount_view *view, struct mount_question **questions);
void mount_questions_free(struct mount_question *questions, size_t count);

/* `found` is the source's answer about the daemon path. Returns whether the two agree. */
bool mount_view_confirm(struct mount_view *view, const struct mount_question *question,
                        const struct file_version *stated, const struct source_entry *found);

/* For the saved state, because a pin or a segment may outlast its pod. NULL unless confined. */
json_t *mount_view_save(struct mount_view *view);
void mount_view_restore(struct mount_view *view, const json_t *saved);
