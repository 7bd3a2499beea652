/*
 * The interface of the source layer. It presents all sources, NFS or local, as one tree of absolute
 * paths.
 *
 * Every name in a path is looked up with the requester's credentials. This layer resolves links and
 * "..", including those that lead into a source from outside. A path that ends outside every source
 * fails with -EXDEV. Paths to resolve or list, and absolute links, mean what they do in the
 * requester's mounts (mount_view.h).
 *
 * Calls are made on the loop thread and never block. Each request's `done` runs on that thread
 * exactly once, and never inside the call. Until then, the caller must not touch the request or
 * anything that it points to. Lost connections are retried, and the caller does not see that. A
 * request fails with -EHOSTDOWN only when its source has been silent for `timeout` seconds. The
 * silence may have begun before the request was made.
 */
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "daemon/base/inbox.h"
#include "daemon/base/priority.h"
#include "proto/attributes.h"
#include "proto/version.h"

struct identity {
    uid_t uid;
    gid_t gid;
    size_t group_count;
    gid_t *groups;
    struct mount_view *view; /* NULL if it has the daemon's mounts */
};

enum { SOURCE_HANDLE_SIZE = 64 };

/*
 * This and a path are enough to read a file. It can be copied, and is valid until sources_free().
 */
struct source_file {
    struct file_version version;
    struct file_attributes attributes;
    struct source *source;
    gid_t group;                /* always sent, if the requester has more than NFS's 16 groups */
    bool lists_with_attributes; /* a listing of a directory here costs no call for each entry */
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
    char *name;        /* in a listing only */
    char *path;        /* the daemon's, with links resolved; NULL if it was not found */
    char *client_path; /* the same in the requester's mounts, if that differs; else NULL */
    char *reason;      /* explains `status` if strerror() does not; else NULL */
    int status;        /* 0 if the requester can reach it and read it */
    enum source_kind kind;
    bool is_link;
    bool awaits_client; /* -ESTALE, until the client has confirmed a mount (mount_view.h) */
    bool is_unlisted;   /* see source_resolve.check_names */
    struct source_file file;
};

/* True if the status says nothing about the path, because the source gave no answer. */
static inline bool source_is_outage(int status)
{
    return status == -EHOSTDOWN || status == -ECANCELED;
}

static inline const char *source_entry_client_path(const struct source_entry *entry)
{
    return entry->client_path ? entry->client_path : entry->path;
}

/*
 * A directory that the same requester has resolved before. A request that starts here does not look
 * up the names above it again, so it does not notice if they have changed.
 */
struct source_directory {
    char *path; /* as resolved, in the requester's mounts */
    struct source_file file;
};

/*
 * Limits the calls of a request. All paced requests to one source share one budget, and urgent ones
 * get three quarters of it.
 */
struct source_pace {
    unsigned calls_per_second; /* 0 is no limit */
    enum priority priority;

    bool was_delayed; /* set if a call had to wait for the limit */
};

/* Resolves many paths at once. A directory that several of them pass through is looked up once. */
struct source_resolve {
    const struct identity *as;
    const char *const *paths;
    size_t count;
    /*
     * If set, `is_unlisted` marks each path that the requester could not discover by listing
     * directories, starting from the deepest directory that holds all the paths. The paths must
     * already be resolved.
     */
    bool check_names;
    bool skips_access; /* if true, a status of 0 does not mean that a file is readable */
    const struct source_directory *start; /* for the paths that are under it; or NULL */
    struct source_pace pace;
    double timeout;
    void (*done)(struct source_resolve *request);

    struct source_entry *entries; /* one for each path, for the caller to free */
};

/* Lists a directory, without "." and "..", sorted by name, and follows the links in it. */
struct source_list {
    const struct identity *as;
    const char *path;
    const struct source_directory *known; /* what `path` leads to, or NULL */
    struct source_pace pace;
    bool check_access; /* if false, a status of 0 does not mean that a file is readable */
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
 * Reads the whole of a range of one version, over several connections in parallel. It fails with
 * -ESTALE if the file is no longer that version. The caller must already have checked that `as` may
 * read the file. Urgent reads go first, but background reads keep a quarter of the capacity.
 */
struct source_read {
    const struct identity *as;
    const char *path; /* the daemon's, as resolved */
    const struct source_file *file;
    uint64_t offset;
    uint64_t length;
    void *buffer;
    enum priority priority;
    struct source_pace pace;
    bool uses_page_cache; /* through the kernel: set it only if the caller keeps no copy */
    double timeout;
    void (*done)(struct source_read *request);

    int status;
};

struct sources_options {
    const char *const *specs; /* "PREFIX" or "PREFIX=URL"; none means every network mount */
    size_t spec_count;
    unsigned connections;
};

struct sources;

/* Does not wait for any server. */
int sources_new(struct event_base *loop, struct inbox *inbox, const struct sources_options *options,
                struct sources **sources, struct error *error);

/* Fails every current and future request with -ECANCELED. Their `done` is posted to the inbox. */
void sources_stop(struct sources *sources);
void sources_free(struct sources *sources);

/*
 * Declares a copy that an earlier daemon stored, so that its file keeps that id (old_ids.h).
 * Returns false if the copy must not be used, because its id may belong to another file. Call it
 * only before the first request.
 */
bool sources_inherit(struct sources *sources, const struct file_version *version, const char *path);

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
