#include "daemon/base/inbox.h"

#include <event2/event.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "proto/clock.h"

/* How long the loop may run tasks before it polls its sockets again. */
static const double TURN_SECONDS = 0.001;

struct inbox {
    struct event *event;
    int event_fd; /* readable while there are tasks */

    pthread_mutex_t lock;
    struct list tasks;
    bool signalled;
};

static bool run_one(struct inbox *inbox)
{
    pthread_mutex_lock(&inbox->lock);
    struct task *task = list_pop(&inbox->tasks, struct task, link);
    if (!task) {
        eventfd_read(inbox->event_fd, &(eventfd_t){0});
        inbox->signalled = false;
    }
    pthread_mutex_unlock(&inbox->lock);

    if (task)
        task->done(task);
    return task;
}

static void on_readable(evutil_socket_t fd, short events, void *inbox)
{
    double end = clock_now() + TURN_SECONDS;

    while (run_one(inbox) && clock_now() < end)
        continue;
}

int inbox_new(struct event_base *loop, struct inbox **inbox, struct error *error)
{
    int event_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (event_fd < 0)
        return error_from_errno(error, "cannot make an eventfd");

    struct inbox *new = alloc_one(struct inbox);
    new->event_fd = event_fd;
    new->event = alloc_check(event_new(loop, event_fd, EV_READ | EV_PERSIST, on_readable, new));
    pthread_mutex_init(&new->lock, NULL);
    list_init(&new->tasks);
    event_add(new->event, NULL);
    *inbox = new;
    return 0;
}

void inbox_free(struct inbox *inbox)
{
    if (!inbox)
        return;
    event_free(inbox->event);
    close(inbox->event_fd);
    free(inbox);
}

void inbox_post(struct inbox *inbox, struct task *task)
{
    pthread_mutex_lock(&inbox->lock);
    list_append(&inbox->tasks, &task->link);
    bool was_signalled = inbox->signalled;
    inbox->signalled = true;
    pthread_mutex_unlock(&inbox->lock);
    /*
     * Write after unlocking. Otherwise the woken thread could take our CPU, and then block on the
     * lock that we hold.
     */
    if (!was_signalled)
        eventfd_write(inbox->event_fd, 1);
}

bool inbox_drain(struct inbox *inbox)
{
    bool ran = false;

    while (run_one(inbox))
        ran = true;
    return ran;
}
