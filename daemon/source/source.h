/*
 * Where bytes come from: every source, NFS or directory, as one tree of absolute paths.
 *
 * Everything is done as the requester, along the whole path. Links and ".." are resolved here, also
 * those that lead into a source from outside; a path that ends outside them all is -EXDEV.
 *
 * Calls are made on the loop thread and never block. Each request's `done` runs there exactly once,
 * and never inside the call. Until then the request, and all it points to, belongs to this layer.
 * Lost connections are retried unseen. A request fails with -EHOSTDOWN only when its source has
 * been silent for `timeout` seconds, which may already be so when it is made.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"
#include "proto/version.h"

struct identity {
    uid_t uid;
    gid_t gid;
    size_t group_count;
    gid_t *groups;
};

enum { SOURCE_HANDLE_SIZE = 64 };

/* Enough, with its path, to read a file. A plain value, good until sources_free(). */
struct source_file {
    struct file_version version;
    struct source *source;
    gid_t group; /* sent first, for a requester with more groups than NFS carries */
    uint8_t handle_size;
    uint8_t handle[SOURCE_HANDLE_SIZE];
};

enum source_kind {
    SOURCE_FILE,
    SOURCE_DIRECTORY,
    SOURCE_OTHER,
};

/* What a path, or a name in a directory, leads to. */
struct source_entry {
    char *name;   /* in a listing only */
    char *path;   /* with links resolved; NULL if it leads nowhere */
    char *reason; /* with a status, where strerror() would not name the cause; else NULL */
    int status;   /* 0 if the requester can reach it and read it */
    enum source_kind kind;
    bool is_link;
    bool is_unlisted; /* see source_resolve.check_names */
    struct source_file file;
};

/* Finds many paths at once, sharing the walk to each directory. */
struct source_resolve {
    const struct identity *as;
    const char *const *paths;
    size_t count;
    /*
     * Marks each path that someone who knew only another of them could not learn by listing. They
     * must be resolved ones.
     */
    bool check_names;
    double timeout;
    void (*done)(struct source_resolve *request);

    struct source_entry *entries; /* one for each path, for the caller to free */
};

/* Lists a directory, without "." and "..", sorted by name, and follows the links in it. */
struct source_list {
    const struct identity *as;
    const char *path;
    bool check_access; /* without it, a status of 0 does not say that a file may be read */
    double timeout;
    void (*done)(struct source_list *request);

    struct error error;           /* code 0 on success; -ENOTDIR for a file */
    struct source_entry *entries; /* for the caller to free */
    size_t count;
};

/* Frees one entry's strings, so that a long listing can be freed in slices. */
void source_entry_clear(struct source_entry *entry);
void source_entries_free(struct source_entry *entries, size_t count);

/*
 * Reads a range of one version in full, striped over connections, or fails: with -ESTALE if the
 * file is no longer that version. The caller has established that `as` may read it.
 */
struct source_read {
    const struct identity *as;
    const char *path; /* as resolved */
    const struct source_file *file;
    uint64_t offset;
    uint64_t length;
    void *buffer;
    enum priority priority;
    double timeout;
    void (*done)(struct source_read *request);

    int status;
};

struct sources_options {
    const char *const *specs; /* "PREFIX" or "PREFIX=URL"; none means every NFS mount */
    size_t spec_count;
    unsigned connections;
};

struct sources;

/* Does not wait for any server. */
int sources_new(struct event_base *loop, struct inbox *inbox, const struct sources_options *options,
                struct sources **sources, struct error *error);

/* Fails every request, now and from now on, with -ECANCELED. Their `done` comes by the inbox. */
void sources_stop(struct sources *sources);
void sources_free(struct sources *sources);

void sources_resolve(struct sources *sources, struct source_resolve *request);
void sources_list(struct sources *sources, struct source_list *request);
void sources_read(struct sources *sources, struct source_read *request);

/* One source, for status and metrics. The strings last until the loop's next turn. */
struct source_report {
    const char *prefix;
    const char *method; /* "libnfs", "io_uring" or "pread" */
    const char *note;   /* why it is read through the kernel, or why it is down; or NULL */
    bool up;
    uint64_t bytes;  /* of files, read so far */
    uint64_t errors; /* lost connections, missed deadlines and failed reads */
};

/* Returns false once `position` is past the last source. */
bool sources_report(const struct sources *sources, size_t position, struct source_report *report);

/* The mounts that a process sees. In a container, the same path may mean another file. */
struct mount_table;

/* Reads /proc/PID/mountinfo. NULL, with errno set, if it cannot be seen from here. */
struct mount_table *mount_table_read(pid_t pid);
void mount_table_free(struct mount_table *table);

/* The same for processes that share a mount namespace and a root; never 0. */
uint64_t mount_table_id(const struct mount_table *table);

/* True if a resolved `path` means the same file in `theirs` as here, or if its source has a URL. */
bool sources_see_same_file(const struct sources *sources, const struct mount_table *theirs,
                           const char *path);
