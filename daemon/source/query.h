/*
 * What a back end is asked: to find one name, list one directory or read one range. It never
 * follows a link; a cursor does that for all of them. All of this happens on the sources' thread.
 */
#pragma once

#include "daemon/source/source.h"

/* A shorter silence is not an outage, however impatient the request. */
static const double QUERY_MIN_TIMEOUT = 1;

enum node_kind {
    NODE_UNKNOWN,
    NODE_FILE,
    NODE_DIRECTORY,
    NODE_LINK,
    NODE_OTHER,
};

/* What a name is. */
struct node {
    enum node_kind kind;
    bool unlinked;
    bool checked; /* whether the requester may read it, and search it too if it is a directory */
    int access;   /* the answer: 0, or why not */
    struct source_file file;
};

/* True if the bytes of `node` are those of `version`. */
bool node_is_version(const struct node *node, const struct file_version *version);

/* False if a find has more to tell. */
bool node_is_complete(const struct node *node, bool check);

struct listing {
    struct listing_item {
        char *name;
        struct node node; /* as much of it as came for free */
    } *items;
    size_t count;
};

/* Returns the new item's node, or NULL for ".", ".." and what cannot be a name. */
struct node *listing_add(struct listing *listing, const char *name);

/* Also drops repeats, which a directory that changes meanwhile can give. */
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
    const char *path; /* with no link before its last name, which may be "." */
    bool check;       /* asks for node.access */
    void (*done)(struct query *query);

    const struct node *parent;      /* FIND: NULL at the source's top */
    struct node node;               /* FIND: what is known, then the answer. LIST: the directory */
    char *target;                   /* FIND: of a link */
    struct listing listing;         /* LIST */
    const struct source_read *read; /* READ */

    int status;
    char *reason; /* for `status`, or else for node.access */

    /* Between route.c and the back ends. */
    struct task task;
    struct inbox *inbox;
    struct source *source;
    bool checks_mount_point; /* only asks whether the requester can reach a mount point */
    bool accepts_cached;     /* the kernel's cached attributes will do */
    bool needs_fallback;     /* the failure is libnfs's, and the kernel may do better */
};

/* Hands the query back, on a later turn. `reason` may be NULL, and is copied. */
void query_finish(struct query *query, int status, const char *reason);

/* Frees the answer. */
void query_clear(struct query *query);
