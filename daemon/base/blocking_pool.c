#include "daemon/base/blocking_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/base/log.h"
#include "daemon/common/alloc.h"

enum { IDLE_SECONDS = 30 };

struct crew {
    const char *name;
    unsigned most_threads;
    struct inbox *inbox;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list queues[PRIORITY_COUNT];
    size_t queued;
    unsigned turn;
    unsigned threads;
    unsigned busy;
    bool ended; /* the last thread to leave frees the crew */
};

static void unlock_and_leave(struct crew *crew)
{
    bool last = crew->ended && !crew->threads;

    pthread_mutex_unlock(&crew->lock);
    if (last)
        free(crew);
}

static struct errand *next_errand(struct crew *crew)
{
    struct timespec limit;

    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += IDLE_SECONDS;
    while (!crew->queued && !crew->ended)
        if (pthread_cond_clockwait(&crew->changed, &crew->lock, CLOCK_MONOTONIC, &limit))
            break;
    if (!crew->queued)
        return NULL;

    enum priority priority = ++crew->turn % 4 != 0 ? PRIORITY_URGENT : PRIORITY_BACKGROUND;
    if (list_is_empty(&crew->queues[priority]))
        priority = priority == PRIORITY_URGENT ? PRIORITY_BACKGROUND : PRIORITY_URGENT;
    struct errand *errand = list_pop(&crew->queues[priority], struct errand, task.link);
    errand->queued = false;
    crew->queued--;
    return errand;
}

static void *work(void *argument)
{
    struct crew *crew = argument;

    pthread_setname_np(pthread_self(), crew->name);
    pthread_mutex_lock(&crew->lock);
    for (struct errand *errand; (errand = next_errand(crew));) {
        crew->busy++;
        pthread_mutex_unlock(&crew->lock);
        errand->run(errand);
        pthread_mutex_lock(&crew->lock);
        crew->busy--;
        if (errand->abandoned)
            errand->discard(errand);
        else
            inbox_post(crew->inbox, &errand->task);
    }
    crew->threads--;
    unlock_and_leave(crew);
    return NULL;
}

static void on_return(struct task *task)
{
    struct errand *errand = container_of(task, struct errand, task);

    if (!errand->abandoned)
        errand->done(errand);
    errand->discard(errand);
}

struct crew *crew_new(const char *name, unsigned most_threads, struct inbox *inbox)
{
    struct crew *crew = alloc_one(struct crew);

    crew->name = name;
    crew->most_threads = most_threads;
    crew->inbox = inbox;
    pthread_mutex_init(&crew->lock, NULL);
    pthread_cond_init(&crew->changed, NULL);
    list_init(&crew->queues[PRIORITY_BACKGROUND]);
    list_init(&crew->queues[PRIORITY_URGENT]);
    return crew;
}

void crew_free(struct crew *crew)
{
    pthread_mutex_lock(&crew->lock);
    crew->ended = true;
    pthread_cond_broadcast(&crew->changed);
    unlock_and_leave(crew);
}

/* If no thread can start, the errand waits as on a hung mount, and the next one tries again. */
static void add_thread(struct crew *crew)
{
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, work, crew);

    if (!cause) {
        pthread_detach(thread);
        crew->threads++;
    } else if (!crew->threads) {
        log_error("cannot start a %s thread: %s", crew->name, strerror(cause));
    }
}

void crew_submit(struct crew *crew, struct errand *errand)
{
    errand->task.done = on_return;
    errand->queued = true;
    pthread_mutex_lock(&crew->lock);
    list_append(&crew->queues[errand->priority], &errand->task.link);
    if (++crew->queued > crew->threads - crew->busy && crew->threads < crew->most_threads)
        add_thread(crew);
    pthread_cond_signal(&crew->changed);
    pthread_mutex_unlock(&crew->lock);
}

void crew_abandon(struct crew *crew, struct errand *errand)
{
    pthread_mutex_lock(&crew->lock);
    errand->abandoned = true;
    if (errand->queued) {
        list_remove(&errand->task.link);
        crew->queued--;
        errand->discard(errand);
    }
    pthread_mutex_unlock(&crew->lock);
}
