#include "daemon/base/ring.h"

#include <assert.h>
#include <errno.h>
#include <liburing.h>
#include <pthread.h>
#include <unistd.h>

static _Thread_local struct io_uring ring;
static _Thread_local enum { RING_UNTRIED, RING_READY, RING_ABSENT } state;
static pthread_key_t thread_end;

static void end_ring(void *unused)
{
    if (state == RING_READY)
        io_uring_queue_exit(&ring);
    state = RING_ABSENT;
}

static void make_key(void)
{
    pthread_key_create(&thread_end, end_ring);
}

/* Before Linux 5.6 a ring has neither IORING_OP_READ nor this feature. */
static bool open_ring(void)
{
    if (io_uring_queue_init(RING_DEPTH, &ring, 0) != 0)
        return false;
    if (ring.features & IORING_FEAT_RW_CUR_POS)
        return true;
    io_uring_queue_exit(&ring);
    return false;
}

bool ring_is_available(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (state == RING_UNTRIED) {
        state = open_ring() ? RING_READY : RING_ABSENT;
        pthread_once(&once, make_key);
        pthread_setspecific(thread_end, &ring);
    }
    return state == RING_READY;
}

void ring_add(struct ring_batch *batch, void *memory, uint64_t offset, size_t length)
{
    if (!length)
        return;
    assert(batch->count < RING_DEPTH);
    batch->ranges[batch->count++] = (struct ring_range){memory, offset, length};
}

static void advance(struct ring_range *range, size_t bytes)
{
    range->memory += bytes;
    range->offset += bytes;
    range->length -= bytes;
}

/* Transfers what it can. A range that fails, or is incomplete, stays in the batch. */
static void run_on_ring(int fd, struct ring_batch *batch, bool writing)
{
    for (struct ring_range *range = batch->ranges; range < batch->ranges + batch->count; range++) {
        struct io_uring_sqe *entry = io_uring_get_sqe(&ring);

        if (writing)
            io_uring_prep_write(entry, fd, range->memory, (unsigned)range->length, range->offset);
        else
            io_uring_prep_read(entry, fd, range->memory, (unsigned)range->length, range->offset);
        io_uring_sqe_set_data(entry, range);
    }

    int submitted = io_uring_submit_and_wait(&ring, (unsigned)batch->count);
    /*
     * The kernel may use the memory until we have seen every completion, so we keep waiting even
     * after an error.
     */
    for (int waiting = submitted; waiting > 0;) {
        struct io_uring_cqe *completion;

        if (io_uring_wait_cqe(&ring, &completion) != 0)
            continue;
        if (completion->res > 0)
            advance(io_uring_cqe_get_data(completion), (size_t)completion->res);
        io_uring_cqe_seen(&ring, completion);
        waiting--;
    }
    /* The next batch would run the entries that were not submitted, so stop using this ring. */
    if (submitted != (int)batch->count)
        end_ring(NULL);
}

static int run(int fd, struct ring_batch *batch, bool writing)
{
    /* A single range gains nothing from io_uring, which might pass it to another thread. */
    if (batch->count > 1 && ring_is_available())
        run_on_ring(fd, batch, writing);
    for (struct ring_range *range = batch->ranges; range < batch->ranges + batch->count; range++) {
        while (range->length) {
            ssize_t moved = writing ? pwrite(fd, range->memory, range->length, (off_t)range->offset)
                                    : pread(fd, range->memory, range->length, (off_t)range->offset);

            if (moved > 0)
                advance(range, (size_t)moved);
            else if (moved == 0 || errno != EINTR)
                return moved ? -errno : -ENODATA;
        }
    }
    return 0;
}

int ring_read(int fd, struct ring_batch *batch)
{
    return run(fd, batch, false);
}

int ring_write(int fd, struct ring_batch *batch)
{
    return run(fd, batch, true);
}
