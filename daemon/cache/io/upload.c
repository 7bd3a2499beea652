#include "daemon/cache/io/upload.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/common/alloc.h"
#include "daemon/disk/checksum.h"
#include "proto/buffer.h"

struct upload *upload_new(struct io *io, uint64_t size)
{
    struct upload *upload = alloc_one(struct upload);

    upload->io = io;
    upload->size = size;
    upload->references = 1;
    return upload;
}

static void run_copy(struct task *task)
{
    struct upload *upload = container_of(task, struct upload, copying);

    if (!upload->received)
        upload->bytes = buffer_allocate(upload->size);
    if (!upload->bytes)
        return;
    memcpy(upload->bytes + upload->received, upload->piece, upload->piece_size);
    upload->checksum = checksum_of(upload->piece, upload->piece_size, upload->checksum);
    upload->received += upload->piece_size;
}

static void on_copied(struct task *task)
{
    struct upload *upload = container_of(task, struct upload, copying);

    waiter_wake(upload->io->catalog->inbox, upload->waiter, upload->bytes ? 0 : -ENOMEM);
}

static void begin_copy(struct upload *upload)
{
    upload->copying = (struct task){.run = run_copy, .done = on_copied};
    pool_submit(upload->io->catalog->arena->pages, &upload->copying, PRIORITY_URGENT);
}

static void on_reserved(struct task *task)
{
    struct upload *upload = container_of(task, struct upload, request.waiter.task);

    if (upload->request.waiter.status < 0) {
        waiter_wake(upload->io->catalog->inbox, upload->waiter, -ENOMEM);
        return;
    }
    /* It waits for the client, and for the claims of parsers. */
    heap_claim_keep(&upload->request, upload->request.bytes, &upload->kept);
    heap_claim_release(&upload->request);
    begin_copy(upload);
}

void upload_append(struct upload *upload, const void *piece, size_t size, struct waiter *waiter)
{
    upload->piece = piece;
    upload->piece_size = size;
    upload->waiter = waiter;
    if (upload->received) {
        begin_copy(upload);
        return;
    }
    upload->request.waiter.task.done = on_reserved;
    heap_claim_request(&upload->io->heap, &upload->request, upload->size, 0);
}

struct upload *upload_ref(struct upload *upload)
{
    upload->references++;
    return upload;
}

void upload_unref(struct upload *upload)
{
    if (!upload || --upload->references)
        return;
    free(upload->bytes);
    heap_claim_release(&upload->kept);
    free(upload);
}
