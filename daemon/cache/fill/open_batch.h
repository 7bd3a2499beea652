/*
 * What happens on a miss. For each path that a client opens:
 *
 * - A resident file is answered with its location, after getting a grant if one is needed.
 * - Another file is filled while the client waits, if it is small, cannot be read by rows, or is
 *   wanted whole.
 * - Any file that the client still cannot map is answered with its table. The client then asks for
 *   the rows that it needs (read_batch.h).
 */
#pragma once

#include "daemon/cache/catalog/client.h"
#include "daemon/cache/fill/scheduler.h"
#include "daemon/cache/freshness/lookup.h"

struct open_result {
    int status;
    const char *reason; /* for a failure; NULL if the status explains it */
    struct file_version version;
    uint64_t location; /* or 0, and then there is a table, except with `no_fill` */

    /* The table lies in one of the two, and the caller releases that one. */
    const struct table *table;
    struct segment *table_segment;
    struct heap_table *heap_table;
};

struct open_batch {
    struct client *client;
    const char *const *paths;
    size_t count;
    bool wants_whole;     /* most of each file will be read */
    bool wants_table;     /* even for a file that could be mapped */
    bool maps_standalone; /* if false, a file in a standalone segment gets its table */
    bool must_check;      /* ask the source about trusted names too */
    bool mapped_only;     /* fetch nothing: a file that cannot be mapped is -ENODATA */
    bool no_fill;         /* cache and parse nothing: a file that cannot be mapped gets no table */
    void (*done)(struct open_batch *batch); /* never inside the call */

    struct open_result *results; /* one for each path, until open_batch_clear() */

    /* Private. */
    struct fill_scheduler *scheduler;
    struct lookup lookup;
    struct open_item *items;
    size_t unfinished;
    uint64_t parsed_bytes;
};

void open_batch_start(struct fill_scheduler *scheduler, struct sweeps *sweeps,
                      struct open_batch *batch);
void open_batch_clear(struct open_batch *batch);
