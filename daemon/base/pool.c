#include "daemon/base/pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "proto/cpus.h"

/*
 * High enough that the loop thread preempts a worker at once. On Linux, nice() affects only the
 * calling thread.
 */
enum { NICENESS = 5 };

struct pool {
    struct inbox *inbox;
    pthread_t *threads;
    unsigned thread_count;
    unsigned background_threads;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list queues[PRIORITY_COUNT];
    unsigned background_running;
    unsigned sleepers;
    bool waking; /* a sleeper has been signalled, and has not run yet */
    bool ending;
};

/* The queue that a free thread should take from, or NULL. */
static struct list *next_queue(struct pool *pool)
{
    struct list *urgent = &pool->queues[PRIORITY_URGENT];
    struct list *background = &pool->queues[PRIORITY_BACKGROUND];
    bool background_may_start =
        !list_is_empty(background) && pool->background_running < pool->background_threads;

    if (list_is_empty(urgent))
        return background_may_start ? background : NULL;
    return background_may_start && !pool->background_running ? background : urgent;
}

/*
 * Waking a thread costs more than running a small task, so threads are woken one at a time. A
 * thread that takes a task wakes the next thread if more tasks are waiting. So a task that is
 * allowed to run never waits while all the free threads sleep.
 */
static void unlock_and_wake(struct pool *pool)
{
    bool wakes = pool->sleepers && !pool->waking && next_queue(pool);

    pool->waking |= wakes;
    pthread_mutex_unlock(&pool->lock);
    if (wakes)
        pthread_cond_signal(&pool->changed);
}

/*
 * On entry, `*priority` is that of the thread's previous task. On return, it is that of the new
 * one.
 */
static struct task *next_task(struct pool *pool, enum priority *priority)
{
    struct list *queue;

    pthread_mutex_lock(&pool->lock);
    pool->background_running -= *priority == PRIORITY_BACKGROUND;
    while (!(queue = next_queue(pool)) && !pool->ending) {
        pool->sleepers++;
        pthread_cond_wait(&pool->changed, &pool->lock);
        pool->sleepers--;
        pool->waking = false;
    }
    struct task *task = queue ? list_pop(queue, struct task, link) : NULL;
    *priority = queue == &pool->queues[PRIORITY_BACKGROUND] ? PRIORITY_BACKGROUND : PRIORITY_URGENT;
    pool->background_running += *priority == PRIORITY_BACKGROUND;
    unlock_and_wake(pool);
    return task;
}

void pool_renice_thread(void)
{
    (void)!nice(NICENESS);
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    enum priority priority = PRIORITY_URGENT;

    pool_renice_thread();
    for (struct task *task; (task = next_task(pool, &priority));) {
        task->run(task);
        inbox_post(pool->inbox, task);
    }
    return NULL;
}

int pool_new(struct pool_options options, struct inbox *inbox, struct pool **pool,
             struct error *error)
{
    struct pool *new = alloc_one(struct pool);

    new->inbox = inbox;
    new->threads = alloc_zeroed(options.threads, sizeof *new->threads);
    new->background_threads =
        options.background_threads ? options.background_threads : cpus_usable();
    pthread_mutex_init(&new->lock, NULL);
    pthread_cond_init(&new->changed, NULL);
    list_init(&new->queues[PRIORITY_URGENT]);
    list_init(&new->queues[PRIORITY_BACKGROUND]);
    for (; new->thread_count < options.threads; new->thread_count++) {
        int cause = pthread_create(&new->threads[new->thread_count], NULL, work, new);

        if (cause) {
            pool_free(new);
            return error_set(error, -cause, "cannot start a %s thread: %s", options.name,
                             strerror(cause));
        }
        pthread_setname_np(new->threads[new->thread_count], options.name);
    }
    *pool = new;
    return 0;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->ending = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->thread_count; i++)
        pthread_join(pool->threads[i], NULL);
    free(pool->threads);
    free(pool);
}

void pool_submit(struct pool *pool, struct task *task, enum priority priority)
{
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->queues[priority], &task->link);
    unlock_and_wake(pool);
}
