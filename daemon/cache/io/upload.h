/* The daemon's own copy of the bytes that a client sends for a result. It is on the heap. */
#pragma once

#include "daemon/base/waiter.h"
#include "daemon/cache/io/io.h"

struct upload {
    uint64_t size;
    uint64_t received;
    uint64_t checksum; /* of the bytes received */
    char *bytes;

    /* Private. */
    struct io *io;
    unsigned references;
    struct heap_claim request;
    struct heap_claim kept;
    struct task copying;
    const void *piece;
    size_t piece_size;
    struct waiter *waiter;
};

struct upload *upload_new(struct io *io, uint64_t size);

/*
 * Copies the next piece, which must fit, and wakes the waiter with 0 or -ENOMEM. The first call
 * waits until the budget has room for the whole upload.
 */
void upload_append(struct upload *upload, const void *piece, size_t size, struct waiter *waiter);

struct upload *upload_ref(struct upload *upload);
void upload_unref(struct upload *upload);
