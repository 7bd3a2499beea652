#include "daemon/base/loop_thread.h"

#include <event2/event.h>
#include <signal.h>
#include <string.h>

#include "daemon/base/pool.h"

static void *run(void *argument)
{
    struct runner *runner = argument;

    pool_renice_thread();
    event_base_dispatch(runner->loop);
    return NULL;
}

static void on_end(struct task *task)
{
    event_base_loopbreak(container_of(task, struct runner, end)->loop);
}

int runner_init(struct runner *runner, struct error *error)
{
    runner->end.done = on_end;
    runner->loop = event_base_new();
    if (!runner->loop)
        return error_from_errno(error, "cannot make an event loop");
    return inbox_new(runner->loop, &runner->inbox, error);
}

int runner_start(struct runner *runner, const char *name, struct error *error)
{
    /* Signals are for the main thread, and libnfs 5 can raise SIGPIPE. */
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int cause = pthread_create(&runner->thread, NULL, run, runner);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (cause)
        return error_set(error, -cause, "cannot start a %s thread: %s", name, strerror(cause));
    pthread_setname_np(runner->thread, name);
    runner->running = true;
    return 0;
}

void runner_end(struct runner *runner)
{
    if (runner->running) {
        inbox_post(runner->inbox, &runner->end);
        pthread_join(runner->thread, NULL);
        runner->running = false;
    }
    if (runner->inbox)
        inbox_drain(runner->inbox);
}

void runner_clear(struct runner *runner)
{
    inbox_free(runner->inbox);
    if (runner->loop)
        event_base_free(runner->loop);
}
