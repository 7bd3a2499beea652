#include "daemon/cache/fill/whole_open.h"

#include <errno.h>

#include "daemon/cache/fill/fill.h"

/* A fill that had already begun, a move, and a fetch if the move finds no room. Then one spare. */
enum { MAX_WAITS = 4 };

static void step(struct whole_open *open);

static void on_woken(struct task *task)
{
    struct whole_open *open = container_of(task, struct whole_open, waiter.waiter.task);
    int status = open->waiter.waiter.status;

    if (status == -ENOMEM || (status == -ENOSPC && !open->waits_for_copy))
        open->done(open, 0);
    else if (status < 0 && status != -ENOSPC && status != -ECANCELED)
        open->done(open, status);
    else
        step(open);
}

/*
 * Makes room for a second copy of a resident file. If there can be none, it unloads the file, which
 * must then be fetched again into the room that it leaves.
 */
static void make_room_to_move(struct room *room, struct file *file)
{
    /* The reference keeps admission from evicting this segment. */
    struct cache_segment *segment = cache_segment_ref(file->segment);

    if (admission_make_room_for_file(room, file, FILL_FOR_MISS) == ADMIT_NEVER) {
        file_unload(file);
        repack_queue_add(room->repacks, segment);
    }
    cache_segment_unref(segment);
}

static void wait_for_fill(struct whole_open *open)
{
    struct fill_scheduler *scheduler = open->scheduler;
    struct file *file = open->access->file;

    open->waiter = (struct fill_waiter){.waiter.task.done = on_woken, .priority = PRIORITY_URGENT};
    if (file->segment)
        make_room_to_move(scheduler->room, file);
    if (file->segment)
        fill_from_record(scheduler, open->access, &open->waiter);
    else
        fill_request(scheduler, open->access, &open->waiter);
    open->waits_for_copy = file->fill && file->fill->memory;
    open->was_fetched |= !open->waits_for_copy;
}

static bool is_in_place(const struct file *file)
{
    return file->segment && (file->segment->storage->standalone || !file_gets_standalone(file));
}

static void step(struct whole_open *open)
{
    const struct file *file = open->access->file;

    if (file_is_dropped(file)) {
        open->done(open, -ESTALE);
        return;
    }
    client_touch(open->client, file->dataset->mark);
    if (!is_in_place(file) && open->waits++ < MAX_WAITS) {
        wait_for_fill(open);
        return;
    }
    /* A file that is not resident counts as a miss later, when its bytes are read. */
    if (open->was_fetched && file->segment)
        client_count_miss(open->client);
    open->done(open, 0);
}

void whole_open_start(struct fill_scheduler *scheduler, struct whole_open *open)
{
    open->scheduler = scheduler;
    file_want_standalone(open->access->file);
    step(open);
}
