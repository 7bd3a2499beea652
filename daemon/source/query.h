/*
 * A query is what a back end is asked to do: find one name, list one directory or read one range. A
 * back end never follows a link. resolve/cursor.c does that for all back ends. Queries are
 * submitted and finished on the sources' thread.
 */
#pragma once

#include "daemon/source/source.h"

/* In seconds. A shorter silence is never an outage, even if the request's timeout is shorter. */
static const double QUERY_MIN_TIMEOUT = 1;

enum node_kind {
    NODE_UNKNOWN,
    NODE_FILE,
    NODE_DIRECTORY,
    NODE_LINK,
    NODE_OTHER,
};

/* What is known about one name. */
struct node {
    enum node_kind kind;
    bool unlinked;
    bool checked;         /* `access` has been filled in */
    int access;           /* 0 if the requester may read it (and search a directory), else -errno */
    uint64_t file_system; /* the device, or the server and its fsid */
    struct source_file file;
};

/*
 * Completes the id, after the inode number is set. `handle` is any bytes that differ for every
 * other file of its `issuer`, which is a device or a server.
 */
void node_identify(struct node *node, uint64_t issuer, const void *handle, size_t size);

/* True if the bytes of `node` are those of `version`. */
bool node_is_version(const struct node *node, const struct file_version *version);

/* False if a find is still needed: for the kind, for a link's target, or for the access check. */
bool node_is_complete(const struct node *node, bool check);

struct listing {
    struct listing_item {
        char *name;
        struct node node; /* whatever the listing itself told about it */
    } *items;
    size_t count;
};

/*
 * Returns the new item's node. Returns NULL for ".", "..", and a name that is empty or has a slash.
 */
struct node *listing_add(struct listing *listing, const char *name);

/* Also removes duplicates, which can appear if the directory changes while it is listed. */
void listing_sort(struct listing *listing);
void listing_clear(struct listing *listing);

enum query_kind {
    QUERY_FIND,
    QUERY_LIST,
    QUERY_READ,
};

struct query {
    enum query_kind kind;
    const struct identity *as;
    double timeout;
    const char *path;         /* only its last name may be a link, or "." */
    bool check;               /* asks for node.access */
    struct source_pace *pace; /* the request's; NULL for no limit */
    void (*done)(struct query *query);

    const struct node *parent;      /* FIND: NULL at the source's top */
    struct node node;               /* FIND: what is known, then the answer. LIST: the directory */
    char *target;                   /* FIND: of a link */
    struct listing listing;         /* LIST */
    const struct source_read *read; /* READ */
    struct file_version version;    /* READ: with the id that the back end gives the file */

    int status;
    unsigned calls; /* that the back end made to the source */
    char *reason;   /* for `status`, or else for node.access */

    /* Between route.c and the back ends. */
    struct task task;
    struct inbox *inbox;
    struct source *source;
    bool checks_mount_point; /* only check that the requester can reach the mount point */
    bool accepts_cached;     /* the kernel's cached attributes are good enough */
    bool ignores_handles;    /* the kernel's handles on this mount do not last */
    bool needs_fallback;     /* libnfs failed in a way that the kernel's mount may not */
};

/*
 * Posts the query back to its sender, so `done` never runs inside this call. `reason` is copied,
 * and may be NULL.
 */
void query_finish(struct query *query, int status, const char *reason);

/* Frees the answer. */
void query_clear(struct query *query);
