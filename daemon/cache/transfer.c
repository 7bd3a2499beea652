#include "daemon/cache/transfer.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/fetch.h"
#include "daemon/common/alloc.h"

enum { PIECE_SIZE = 8 << 20 };

static const double OUTAGE_RETRY_SECONDS = 0.25;

struct piece {
    struct task task;
    struct transfer *transfer;
    struct fetch fetch;
};

static struct cache *cache_of(const struct transfer *transfer)
{
    return transfer->ticket->as->cache;
}

static uint64_t size_of(const struct transfer *transfer)
{
    return file_size(transfer->ticket->file);
}

void transfer_begin(struct transfer *transfer)
{
    list_init(&transfer->stalled);
    transfer->unfilled = size_of(transfer);
    cache_of(transfer)->unfilled += transfer->unfilled;
}

void transfer_end(struct transfer *transfer)
{
    cache_of(transfer)->unfilled -= transfer->unfilled;
}

static void on_fetched(struct fetch *fetch)
{
    struct piece *piece = container_of(fetch, struct piece, fetch);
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

static void run_populate(struct task *task)
{
    struct piece *piece = container_of(task, struct piece, task);
    const struct transfer *transfer = piece->transfer;
    struct fetch *fetch = &piece->fetch;

    fetch->status =
        segment_populate(transfer->segment, transfer->offset + fetch->offset, fetch->length);
    if (fetch->status == 0 && transfer->memory)
        memcpy(fetch->buffer, (const char *)transfer->memory + fetch->offset, fetch->length);
}

static void on_populated(struct task *task)
{
    struct piece *piece = container_of(task, struct piece, task);
    struct transfer *transfer = piece->transfer;

    transfer->unfilled -= piece->fetch.length;
    cache_of(transfer)->unfilled -= piece->fetch.length;
    piece->fetch.priority = *transfer->priority;
    if (transfer->is_abandoned || transfer->memory || piece->fetch.status < 0)
        on_fetched(&piece->fetch);
    else
        fetch_start(&piece->fetch);
}

static void ask_for_piece(struct transfer *transfer, uint64_t length)
{
    struct piece *piece = alloc_one(struct piece);

    piece->transfer = transfer;
    piece->task = (struct task){.run = run_populate, .done = on_populated};
    piece->fetch = (struct fetch){
        .ticket = transfer->ticket,
        .offset = transfer->asked,
        .length = length,
        .buffer = segment_at(transfer->segment, transfer->offset + transfer->asked),
        .done = on_fetched,
    };
    transfer->asked += length;
    transfer->in_flight += length;
    if (!transfer->memory && segment_is_prefaulted(transfer->offset, size_of(transfer)))
        inbox_post(cache_of(transfer)->inbox, &piece->task);
    else
        pool_submit(cache_of(transfer)->arena.pages, &piece->task, *transfer->priority);
}

bool transfer_is_all_asked(const struct transfer *transfer)
{
    return transfer->asked == size_of(transfer);
}

bool transfer_feed(struct transfer *transfer, struct paces paces)
{
    if (clock_now() < transfer->retry_at)
        return false;
    for (struct piece *piece; (piece = list_pop(&transfer->stalled, struct piece, task.link));)
        fetch_start(&piece->fetch);
    while (!transfer_is_all_asked(transfer)) {
        if (transfer->in_flight >= TRANSFER_WINDOW || !paces_are_ready(paces))
            return false;

        uint64_t length = paces_trim(paces, MIN(size_of(transfer) - transfer->asked, PIECE_SIZE));
        paces_spend(paces, length);
        ask_for_piece(transfer, length);
    }
    return true;
}

void transfer_abandon(struct transfer *transfer)
{
    transfer->is_abandoned = true;
    for (struct piece *piece; (piece = list_pop(&transfer->stalled, struct piece, task.link));) {
        transfer->in_flight -= piece->fetch.length;
        free(piece);
    }
}
