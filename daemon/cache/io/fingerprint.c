#include "daemon/cache/io/fingerprint.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/disk/checksum.h"

enum { PIECE_SIZE = 1 << 20 };

static void finish(struct fingerprint *fingerprint, int status)
{
    free(fingerprint->fetch.buffer);
    heap_claim_release(&fingerprint->claim);
    fingerprint->status = status;
    fingerprint->done(fingerprint);
}

static void fetch_piece(struct fingerprint *fingerprint, uint64_t offset)
{
    fingerprint->fetch.offset = offset;
    fingerprint->fetch.length = MIN(file_size(fingerprint->access->file) - offset, PIECE_SIZE);
    fetch_start(fingerprint->io, &fingerprint->fetch);
}

static void on_fetched(struct fetch *fetch)
{
    struct fingerprint *fingerprint = container_of(fetch, struct fingerprint, fetch);
    uint64_t end = fetch->offset + fetch->length;

    if (fetch->status == 0)
        fingerprint->value = checksum_of(fetch->buffer, fetch->length, fingerprint->value) | 1;
    if (fetch->status == 0 && end < file_size(fetch->access->file))
        fetch_piece(fingerprint, end);
    else
        finish(fingerprint, fetch->status);
}

static void on_claimed(struct task *task)
{
    struct fingerprint *fingerprint = container_of(task, struct fingerprint, claim.waiter.task);
    const struct heap_claim *claim = &fingerprint->claim;

    fingerprint->fetch = (struct fetch){
        .access = fingerprint->access,
        .buffer = claim->waiter.status == 0 ? malloc(claim->bytes) : NULL,
        .source_only = fingerprint->source_only,
        .done = on_fetched,
    };
    if (fingerprint->fetch.buffer)
        fetch_piece(fingerprint, 0);
    else
        finish(fingerprint, -ENOMEM);
}

void fingerprint_start(struct io *io, struct fingerprint *fingerprint)
{
    fingerprint->io = io;
    fingerprint->value = 0;
    fingerprint->claim = (struct heap_claim){.waiter.task.done = on_claimed};
    heap_claim_request(&io->heap, &fingerprint->claim,
                       MIN(file_size(fingerprint->access->file), PIECE_SIZE) + 1, 0);
}
