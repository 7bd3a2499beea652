/* What all NFS back ends share: the network threads, which send calls and receive replies. */
#pragma once

#include "daemon/base/loop_thread.h"

struct nfs_context {
    struct inbox *inbox;  /* of the sources' thread */
    unsigned connections; /* for each export */
    /* The first carries no reads, so that a lookup never waits while file bytes are copied. */
    struct loop_thread *threads;
    size_t thread_count;
};

/* `context` must be zeroed. If this fails, the caller still stops and clears it. */
int nfs_context_start(struct nfs_context *context, struct inbox *inbox, unsigned connections,
                      unsigned read_threads, struct error *error);

/* Ends the threads. Call it before freeing the back ends, and nfs_context_clear() after. */
void nfs_context_stop(struct nfs_context *context);
void nfs_context_clear(struct nfs_context *context);
