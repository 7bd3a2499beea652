/*
 * A fill makes one file resident. A file has at most one, however many ask for it.
 *
 *   waiting ──room──> fetching ──> parsing ──> parsed ──room──> committing ──> resident
 *
 * Fetching goes by pieces: a worker gives each its pages, and then it is read into place. A piece
 * that meets an outage is asked for again later. Any other failure ends the fill once its pieces
 * are back, and leaves a dead record.
 */
#pragma once

#include "daemon/cache/room.h"
#include "daemon/cache/waiter.h"

/* Woken with 0, -ENOSPC if there is no room, -ESTALE if the file was dropped, or a read's error. */
struct fill_waiter {
    struct waiter waiter;
    enum room_claim claim;
    bool is_urgent;    /* a client is blocked: it goes first, and is woken by an outage too */
    bool is_abandoned; /* set it, then call fill_reconsider() */
    struct pace *pace; /* or NULL */
    uint64_t *fetched; /* or NULL; grows as pieces arrive */
};

/* The one whose pace the work follows, or NULL if all are abandoned. */
struct fill_waiter *fill_waiters_quickest(const struct list *waiters);

void fill_request(const struct ticket *ticket, struct fill_waiter *waiter);

/* For a file that was read through: fills it in the background, to disk if RAM has no room. */
void fill_behind(const struct ticket *ticket);

/* Takes `bytes`, a malloc()ed copy of the whole file. */
void fill_from_memory(const struct ticket *ticket, void *bytes, struct fill_waiter *waiter);

/* Whether waiting for the file is about as quick as fetching a part of it again. */
bool fill_is_imminent(const struct file *file);

/* Ends the file's fill, if it has one that nobody wants any more. */
void fill_reconsider(struct file *file);

/* Call when there may be room, or the pace may allow more. */
void fills_pump(struct cache *cache);
