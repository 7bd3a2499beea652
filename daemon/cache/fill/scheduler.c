#include "daemon/cache/fill/scheduler.h"

#include "daemon/cache/fill/fill.h"
#include "daemon/cache/fill/repack.h"

enum { MAX_ADMISSIONS_PER_TURN = 64 };

void scheduler_enqueue(struct fill *fill)
{
    struct fill_scheduler *scheduler = fill->scheduler;
    struct list *waiting = &scheduler->queues[fill->priority].waiting;

    list_remove(&fill->link);
    /* A repack's fill goes to the front, because the others may be waiting for the repack to end.
     */
    list_append(fill->memory ? waiting->next : waiting, &fill->link);
    scheduler_wake(scheduler);
}

static void take_slot(struct fill_queue *queue, struct fill *fill)
{
    fill->queue = queue;
    queue->admitted_bytes += fill_weight(fill);
    queue->admitted_count++;
}

void scheduler_release_slot(struct fill *fill)
{
    if (!fill->queue)
        return;
    fill->queue->admitted_bytes -= fill_weight(fill);
    fill->queue->admitted_count--;
    fill->queue = NULL;
}

/* Starts or refuses the fill. Returns false if it must wait instead. */
static bool admit(struct fill_scheduler *scheduler, struct fill_queue *queue, struct fill *fill)
{
    enum admission admission =
        admission_make_room_for_file(scheduler->room, fill->access.file, fill->reason);

    if (admission == ADMIT_LATER) {
        repack_start_next(scheduler);
        return false;
    }
    if (fill->priority == PRIORITY_URGENT)
        scheduler->blocked_since = 0;
    if (admission == ADMIT_NEVER) {
        fill_refuse(fill);
        return true;
    }
    /* A repack gives back as much memory as it takes. */
    if (!fill->memory &&
        !memory_gauge_take_for_arena(&scheduler->io->gauge, fill->access.file->footprint))
        return false;
    if (!cache_segment_prepare(&fill->access))
        return false;
    take_slot(queue, fill);
    fill_begin(fill);
    return true;
}

/*
 * The room that an urgent fill waits for may be held for hours, by a slow warm or by a fill whose
 * source is down. So after a timeout its clients read through, and it moves to the other queue.
 */
static bool demote_if_overdue(struct fill_scheduler *scheduler, struct fill *fill)
{
    if (fill->priority == PRIORITY_BACKGROUND || fill->memory)
        return false;
    if (scheduler->blocked_since == 0)
        scheduler->blocked_since = clock_now();
    if (clock_now() - scheduler->blocked_since < TIMEOUT_SHORT)
        return false;
    fill_demote(fill);
    return true;
}

static void admit_from(struct fill_scheduler *scheduler, struct fill_queue *queue)
{
    const struct parallelism *limits = &scheduler->io->parallelism;

    /* Each admission wakes the scheduler again, so the rest of the queue gets a later turn. */
    for (int i = 0; i < MAX_ADMISSIONS_PER_TURN; i++) {
        struct fill *fill = list_first(&queue->waiting, struct fill, link);
        bool is_full = queue->admitted_bytes >= limits->bytes_in_flight ||
                       queue->admitted_count >= limits->files_in_flight;

        if (!fill || (is_full && !fill->memory) ||
            !rate_limit_is_ready(fill_rate_limits(fill).daemon))
            return;
        if (!admit(scheduler, queue, fill) && !demote_if_overdue(scheduler, fill))
            return;
    }
}

static void dispatch(struct task *task)
{
    struct fill_scheduler *scheduler = container_of(task, struct fill_scheduler, dispatch);

    scheduler->is_dispatch_posted = false;
    list_for_each (fill, &scheduler->placing, struct fill, link)
        if (!fill_place_table(fill))
            repack_start_next(scheduler);
    list_for_each (fill, &scheduler->fetching, struct fill, link)
        fill_request_pieces(fill);
    admit_from(scheduler, &scheduler->queues[PRIORITY_URGENT]);
    admit_from(scheduler, &scheduler->queues[PRIORITY_BACKGROUND]);
}

void scheduler_wake(struct fill_scheduler *scheduler)
{
    if (scheduler->is_dispatch_posted)
        return;
    scheduler->is_dispatch_posted = true;
    inbox_post(scheduler->catalog->inbox, &scheduler->dispatch);
}

void scheduler_init(struct fill_scheduler *scheduler)
{
    list_init(&scheduler->queues[PRIORITY_URGENT].waiting);
    list_init(&scheduler->queues[PRIORITY_BACKGROUND].waiting);
    list_init(&scheduler->fetching);
    list_init(&scheduler->placing);
    scheduler->dispatch.done = dispatch;
}
