#include "daemon/cache/io/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/io/fetch.h"
#include "daemon/common/alloc.h"

static const double OUTAGE_RETRY_SECONDS = 0.25;

struct transfer_piece {
    struct task task;
    struct transfer *transfer;
    struct fetch fetch;
};

static struct catalog *catalog_of(const struct transfer *transfer)
{
    return transfer->io->catalog;
}

static uint64_t size_of(const struct transfer *transfer)
{
    return file_size(transfer->access->file);
}

void transfer_begin(struct io *io, struct transfer *transfer)
{
    transfer->io = io;
    list_init(&transfer->stalled);
    transfer->unpopulated_bytes = size_of(transfer);
    transfer->io->unpopulated_bytes += transfer->unpopulated_bytes;
}

void transfer_end(struct transfer *transfer)
{
    transfer->io->unpopulated_bytes -= transfer->unpopulated_bytes;
}

static void on_fetched(struct fetch *fetch)
{
    struct transfer_piece *piece = container_of(fetch, struct transfer_piece, fetch);
    struct transfer *transfer = piece->transfer;
    int status = transfer->is_abandoned ? -ECANCELED : fetch->status;
    uint64_t length = fetch->length;

    if (status == -EHOSTDOWN) {
        list_append(&transfer->stalled, &piece->task.link);
        transfer->retry_at = clock_now() + OUTAGE_RETRY_SECONDS;
    } else {
        free(piece);
        transfer->in_flight -= length;
    }
    transfer->arrived(transfer, length, status);
}

/* Call it after populating. Until then, a standalone segment's bytes have no address. */
static void *destination(const struct transfer_piece *piece)
{
    return segment_at(piece->transfer->segment, piece->transfer->offset + piece->fetch.offset);
}

static void run_populate(struct task *task)
{
    struct transfer_piece *piece = container_of(task, struct transfer_piece, task);
    const struct transfer *transfer = piece->transfer;
    struct fetch *fetch = &piece->fetch;

    fetch->status =
        segment_populate(transfer->segment, transfer->offset + fetch->offset, fetch->length);
    if (fetch->status == 0 && transfer->memory)
        memcpy(destination(piece), (const char *)transfer->memory + fetch->offset, fetch->length);
}

static void on_populated(struct task *task)
{
    struct transfer_piece *piece = container_of(task, struct transfer_piece, task);
    struct transfer *transfer = piece->transfer;

    transfer->unpopulated_bytes -= piece->fetch.length;
    transfer->io->unpopulated_bytes -= piece->fetch.length;
    piece->fetch.priority = *transfer->priority;
    if (transfer->is_abandoned || transfer->memory || piece->fetch.status < 0) {
        on_fetched(&piece->fetch);
        return;
    }
    piece->fetch.buffer = destination(piece);
    fetch_start(transfer->io, &piece->fetch);
}

static void ask_for_piece(struct transfer *transfer, uint64_t length)
{
    struct transfer_piece *piece = alloc_one(struct transfer_piece);

    piece->transfer = transfer;
    piece->task = (struct task){.run = run_populate, .done = on_populated};
    piece->fetch = (struct fetch){
        .access = transfer->access,
        .offset = transfer->asked,
        .length = length,
        .done = on_fetched,
    };
    transfer->asked += length;
    transfer->in_flight += length;
    if (!transfer->memory && segment_is_prefaulted(transfer->offset, size_of(transfer)))
        inbox_post(catalog_of(transfer)->inbox, &piece->task);
    else
        pool_submit(catalog_of(transfer)->arena->pages, &piece->task, *transfer->priority);
}

bool transfer_is_all_asked(const struct transfer *transfer)
{
    return transfer->asked == size_of(transfer);
}

bool transfer_request_pieces(struct transfer *transfer, struct rate_limits limits)
{
    if (clock_now() < transfer->retry_at)
        return false;
    for (struct transfer_piece *piece;
         (piece = list_pop(&transfer->stalled, struct transfer_piece, task.link));)
        fetch_start(transfer->io, &piece->fetch);
    while (!transfer_is_all_asked(transfer)) {
        if (transfer->in_flight >= transfer->io->parallelism.bytes_per_file ||
            !rate_limits_are_ready(limits))
            return false;

        uint64_t length = rate_limits_trim(
            limits, MIN(size_of(transfer) - transfer->asked, PARALLELISM_PIECE_SIZE));
        rate_limits_spend(limits, length);
        ask_for_piece(transfer, length);
    }
    return true;
}

void transfer_abandon(struct transfer *transfer)
{
    transfer->is_abandoned = true;
    for (struct transfer_piece *piece;
         (piece = list_pop(&transfer->stalled, struct transfer_piece, task.link));) {
        transfer->in_flight -= piece->fetch.length;
        free(piece);
    }
}
