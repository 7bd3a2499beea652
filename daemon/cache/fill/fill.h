/*
 * A fill makes one file resident. A file has at most one fill, however many ask for it.
 *
 *   QUEUED ──> FETCHING ──> PARSING ──> PLACING ──> COMMITTING ──> ENDED
 *
 * If the source is down, the fill stays in FETCHING and tries again. Any other failure leads to
 * ENDED, once no worker or read is using the fill, and leaves a dead record in its segment.
 *
 * A fill goes back to QUEUED in two cases: its table does not fit in its segment, or somebody asks
 * for the file while the fill is being cancelled.
 */
#pragma once

#include "daemon/cache/fill/scheduler.h"
#include "daemon/cache/io/parse.h"
#include "daemon/cache/io/transfer.h"

enum fill_state {
    FILL_QUEUED,     /* waits for its turn, and for room for the file */
    FILL_FETCHING,   /* has a record in a segment, and is reading the bytes into it */
    FILL_PARSING,    /* a worker is making the table */
    FILL_PLACING,    /* waits for room for the table */
    FILL_COMMITTING, /* a worker is writing the table, and marking the record as complete */
    FILL_ENDED,
};

struct fill {
    struct list link; /* in one of the scheduler's lists, or in none */
    struct fill_scheduler *scheduler;
    struct file_access access;
    enum fill_state state;
    int status; /* the first failure, or 0 */
    struct list waiters;
    enum fill_reason reason;
    enum priority priority;
    bool continues_without_waiters;
    void *memory;                    /* from fill_from_memory(), or NULL */
    struct segment *memory_segment;  /* if not NULL, `memory` is in it and is not on the heap */
    const struct table *moved_table; /* lasts as long as `memory` */

    /* From FETCHING on. */
    struct fill_queue *queue; /* whose slot it holds, or NULL */
    struct cache_segment *segment;
    struct record *record;
    uint64_t offset;
    struct transfer transfer;
    struct parse parse;
    struct heap_table *parsed; /* from PLACING on, unless there is a `moved_table` */
    struct task commit;
    uint64_t table_offset;
};

void fill_request(struct fill_scheduler *scheduler, const struct file_access *access,
                  struct fill_waiter *waiter);

/* For a file that was read through. If RAM has no room for it, it goes to the disk tier. */
void fill_in_background(struct fill_scheduler *scheduler, const struct file_access *access);

/* For a repack. Takes `bytes`, a malloc()ed copy of the whole file that also holds `table`. */
void fill_from_memory(struct fill_scheduler *scheduler, const struct file_access *access,
                      void *bytes, const struct table *table, struct fill_waiter *waiter);

/* Unloads a resident file, and fills it again from its old record. That needs room for both. */
void fill_from_record(struct fill_scheduler *scheduler, const struct file_access *access,
                      struct fill_waiter *waiter);

/* Whether waiting for the file's fill is about as quick as fetching a part of the file again. */
bool fill_ends_soon(const struct file *file);

/* Cancels the file's fill, if the file was dropped or every waiter is abandoned. */
void fill_cancel_if_unwanted(struct file *file);

/* The rest is for the scheduler. Each of these four steps may end and free the fill. */
void fill_refuse(struct fill *fill);
void fill_begin(struct fill *fill);
void fill_request_pieces(struct fill *fill);
bool fill_place_table(struct fill *fill); /* false if it must wait for room */

/* Wakes the urgent waiters with -ENOSPC, and moves a queued fill to the background queue. */
void fill_demote(struct fill *fill);

/* The most bytes that it has in flight. That is also the guess at the size of its table. */
uint64_t fill_weight(const struct fill *fill);

/*
 * Rate limits protect the source from background work. So they do not apply if a client is blocked
 * on the fill, or if it reads from the disk tier.
 */
struct rate_limits fill_rate_limits(const struct fill *fill);
