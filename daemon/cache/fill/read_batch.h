/*
 * Reading through: copies ranges of files that a client cannot map. They are fetched at the same
 * time, into one buffer. The files are then filled in the background, if they fit.
 */
#pragma once

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/scheduler.h"
#include "daemon/cache/freshness/lookup.h"
#include "daemon/cache/io/fetch.h"

struct read_range {
    size_t path; /* an index into the batch's paths */
    struct file_version version;
    uint64_t offset;
    uint64_t length;

    int status;        /* -ESTALE if the client must open the file again */
    const void *bytes; /* until read_batch_clear() */

    /* Private. */
    struct read_batch *batch;
    struct fill_waiter waiter;
    struct fetch fetch;
};

struct read_batch {
    struct client *client;
    const char *const *paths;
    size_t path_count;
    struct read_range *ranges;
    size_t range_count;
    bool no_fill;
    void (*done)(struct read_batch *batch); /* never inside the call */

    /* Private. */
    struct fill_scheduler *scheduler;
    struct lookup lookup;
    struct heap_claim claim;
    char *buffer;
    size_t unfinished;
};

void read_batch_start(struct fill_scheduler *scheduler, struct sweeps *sweeps,
                      struct read_batch *batch);

/* Frees the bytes and starts the fills. It does not use the client or the paths. */
void read_batch_clear(struct read_batch *batch);
