#include "daemon/base/loop_thread.h"

#include <event2/event.h>
#include <signal.h>
#include <string.h>

#include "daemon/base/pool.h"

static void *run(void *argument)
{
    struct loop_thread *thread = argument;

    pool_renice_thread();
    event_base_dispatch(thread->loop);
    return NULL;
}

static void on_end(struct task *task)
{
    event_base_loopbreak(container_of(task, struct loop_thread, end)->loop);
}

int loop_thread_init(struct loop_thread *thread, struct error *error)
{
    thread->end.done = on_end;
    thread->loop = event_base_new();
    if (!thread->loop)
        return error_from_errno(error, "cannot make an event loop");
    return inbox_new(thread->loop, &thread->inbox, error);
}

int loop_thread_start(struct loop_thread *thread, const char *name, struct error *error)
{
    /*
     * The new thread blocks all signals. The main thread handles them, and libnfs 5 can raise
     * SIGPIPE.
     */
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&thread->id, NULL, run, thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return error_set(error, -cause, "cannot start a %s thread: %s", name, strerror(cause));
    pthread_setname_np(thread->id, name);
    thread->running = true;
    return 0;
}

void loop_thread_stop(struct loop_thread *thread)
{
    if (thread->running) {
        inbox_post(thread->inbox, &thread->end);
        pthread_join(thread->id, NULL);
        thread->running = false;
    }
    if (thread->inbox)
        inbox_drain(thread->inbox);
}

void loop_thread_clear(struct loop_thread *thread)
{
    inbox_free(thread->inbox);
    if (thread->loop)
        event_base_free(thread->loop);
}
