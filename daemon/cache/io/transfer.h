/*
 * A transfer moves a file's bytes into its record, in pieces. A worker allocates the pages of each
 * piece, and then the piece is read into them. A piece that fails because the source is down is
 * requested again later.
 */
#pragma once

#include "daemon/arena/segment.h"
#include "daemon/cache/catalog/file_access.h"
#include "daemon/cache/io/io.h"
#include "daemon/cache/io/rate_limit.h"

struct transfer {
    const struct file_access *access;
    struct segment *segment;
    uint64_t offset;               /* where the bytes go in the segment */
    const void *memory;            /* if not NULL, the bytes are copied from here and not fetched */
    const enum priority *priority; /* a pointer, because it may change during the transfer */
    /*
     * Called for each piece that ends. One that ends with -EHOSTDOWN still counts as in flight. The
     * callee may end the transfer.
     */
    void (*arrived)(struct transfer *transfer, uint64_t length, int status);

    uint64_t in_flight;

    /* Private. */
    struct io *io;
    uint64_t asked;
    uint64_t unpopulated_bytes;
    struct list stalled;
    double retry_at;
    bool is_abandoned;
};

/* Set the first group of fields, and zero the rest. End it once nothing is in flight. */
void transfer_begin(struct io *io, struct transfer *transfer);
void transfer_end(struct transfer *transfer);

/* Requests as many pieces as the window and the limits allow. Returns true if that was all. */
bool transfer_request_pieces(struct transfer *transfer, struct rate_limits limits);
bool transfer_is_all_asked(const struct transfer *transfer);

/* Frees the pieces that wait for the source to come back. The others end with -ECANCELED. */
void transfer_abandon(struct transfer *transfer);
