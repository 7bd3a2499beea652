/*
 * A transfer moves a file's bytes into its record, by pieces: a worker gives each piece its pages,
 * and then it is read into place. A piece that meets an outage is asked for again later.
 */
#pragma once

#include "daemon/arena/segment.h"
#include "daemon/cache/catalog/file.h"

/* The most that one transfer has in flight. */
enum { TRANSFER_WINDOW = 64 << 20 };

struct transfer {
    const struct file_access *access;
    struct segment *segment;
    uint64_t offset;               /* where the bytes go in the segment */
    const void *memory;            /* a copy of the file to take them from, or NULL */
    const enum priority *priority; /* which may change on the way */
    /* For each piece that is back. One with -EHOSTDOWN stays in flight. May end the transfer. */
    void (*arrived)(struct transfer *transfer, uint64_t length, int status);

    uint64_t in_flight;

    /* Private. */
    uint64_t asked;
    uint64_t unpopulated_bytes;
    struct list stalled;
    double retry_at;
    bool is_abandoned;
};

/* Set the first group of fields, and zero the rest. End it once nothing is in flight. */
void transfer_begin(struct transfer *transfer);
void transfer_end(struct transfer *transfer);

/* Asks for as many pieces as the window and the limits allow. Returns true if none is left. */
bool transfer_request_pieces(struct transfer *transfer, struct rate_limits limits);
bool transfer_is_all_asked(const struct transfer *transfer);

/* Forgets the pieces that met an outage. The others arrive with -ECANCELED. */
void transfer_abandon(struct transfer *transfer);
