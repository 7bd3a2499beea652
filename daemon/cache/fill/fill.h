/*
 * A fill makes one file resident. A file has at most one, however many ask for it.
 *
 *   waiting ──room──> fetching ──> parsing ──> parsed ──room──> committing ──> resident
 *
 * It waits in a queue (queue.h), and fetches by a transfer (transfer.h). An outage only delays it.
 * Any other failure ends it once its pieces are back, and leaves a dead record.
 */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/fill/room.h"
#include "daemon/cache/io/parse.h"
#include "daemon/cache/io/transfer.h"

enum fill_state {
    FILL_WAITING,
    FILL_FETCHING,
    FILL_WORKING, /* a worker has it: parsing or committing */
    FILL_PARSED,
};

struct fill {
    struct list link; /* in its queue, in `fetching` or in `parsed` */
    struct file_access access;
    enum fill_state state;
    int status;
    struct list waiters;
    enum room_claim claim;
    enum priority priority;
    bool continues_without_waiters; /* by fill_in_background() */
    void *memory;                   /* from fill_from_memory() */

    /* Once it has room. */
    struct fill_queue *queue;
    struct cache_segment *segment;
    struct record *record;
    uint64_t offset;
    struct transfer transfer;
    struct parse parse;
    struct task commit;
    uint64_t table_offset;
};

/* Woken with 0, -ENOSPC if there is no room, -ESTALE if the file was dropped, or a read's error. */
struct fill_waiter {
    struct waiter waiter;
    enum room_claim claim;
    enum priority priority;        /* an urgent waiter is woken by an outage too */
    bool is_abandoned;             /* set it, then call fill_cancel_if_unwanted() */
    struct rate_limit *rate_limit; /* or NULL */
    uint64_t *fetched;             /* or NULL; grows as pieces arrive */
};

/* The one whose rate_limit the work follows, or NULL if all are abandoned. */
struct fill_waiter *fill_waiters_fastest(const struct list *waiters);

void fill_request(const struct file_access *access, struct fill_waiter *waiter);

/* For a file that was read through: fills it in the background, to disk if RAM has no room. */
void fill_in_background(const struct file_access *access);

/* Takes `bytes`, a malloc()ed copy of the whole file. */
void fill_from_memory(const struct file_access *access, void *bytes, struct fill_waiter *waiter);

/* Whether waiting for the file is about as quick as fetching a part of it again. */
bool fill_ends_soon(const struct file *file);

/* Ends the file's fill, if it has one that nobody wants any more. */
void fill_cancel_if_unwanted(struct file *file);

/* The rest is for queue.c. Each of these four steps may end the fill. */
void fill_refuse(struct fill *fill);
void fill_begin(struct fill *fill);
void fill_request_pieces(struct fill *fill);
void fill_place_table(struct fill *fill);

/* Wakes the urgent waiters, and goes on for the others. */
void fill_wake_clients(struct fill *fill, int status);

/* What it counts for in its queue, and the guess at its table. */
uint64_t fill_weight(const struct fill *fill);

/* Rates spare the source, so they bind neither a blocked client nor a read of the disk tier. */
struct rate_limits fill_rate_limits(const struct fill *fill);
