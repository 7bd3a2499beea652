#include "daemon/base/sliced_loop.h"

static void run_slice(struct task *task)
{
    struct sliced_loop *loop = container_of(task, struct sliced_loop, task);

    for (int i = 0; i < SLICE_ITEMS && loop->next < loop->count; i++)
        loop->step(loop, loop->next++);
    if (loop->next < loop->count)
        inbox_post(loop->inbox, task);
    else
        loop->done(loop);
}

void sliced_loop_start(struct sliced_loop *loop, struct inbox *inbox, size_t count,
                       void (*step)(struct sliced_loop *loop, size_t index),
                       void (*done)(struct sliced_loop *loop))
{
    *loop = (struct sliced_loop){
        .count = count, .step = step, .done = done, .inbox = inbox, .task.done = run_slice};
    inbox_post(inbox, &loop->task);
}
