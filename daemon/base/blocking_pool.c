#include "daemon/base/blocking_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "daemon/base/log.h"
#include "daemon/common/alloc.h"

enum { IDLE_SECONDS = 30 };

struct blocking_pool {
    const char *name;
    unsigned max_threads;
    struct inbox *inbox;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list queues[PRIORITY_COUNT];
    size_t queued;
    unsigned turn;
    unsigned threads;
    unsigned busy;
    bool ended; /* the last thread to exit frees the pool */
};

static void unlock_and_free_if_unused(struct blocking_pool *pool)
{
    bool last = pool->ended && !pool->threads;

    pthread_mutex_unlock(&pool->lock);
    if (last)
        free(pool);
}

static struct blocking_call *next_call(struct blocking_pool *pool)
{
    struct timespec limit;

    clock_gettime(CLOCK_MONOTONIC, &limit);
    limit.tv_sec += IDLE_SECONDS;
    while (!pool->queued && !pool->ended)
        if (pthread_cond_clockwait(&pool->changed, &pool->lock, CLOCK_MONOTONIC, &limit))
            break;
    if (!pool->queued)
        return NULL;

    enum priority priority = ++pool->turn % 4 != 0 ? PRIORITY_URGENT : PRIORITY_BACKGROUND;
    if (list_is_empty(&pool->queues[priority]))
        priority = priority == PRIORITY_URGENT ? PRIORITY_BACKGROUND : PRIORITY_URGENT;
    struct blocking_call *call = list_pop(&pool->queues[priority], struct blocking_call, task.link);
    call->queued = false;
    pool->queued--;
    return call;
}

static void *work(void *argument)
{
    struct blocking_pool *pool = argument;

    pthread_setname_np(pthread_self(), pool->name);
    pthread_mutex_lock(&pool->lock);
    for (struct blocking_call *call; (call = next_call(pool));) {
        pool->busy++;
        pthread_mutex_unlock(&pool->lock);
        call->run(call);
        pthread_mutex_lock(&pool->lock);
        pool->busy--;
        if (call->abandoned)
            call->discard(call);
        else
            inbox_post(pool->inbox, &call->task);
    }
    pool->threads--;
    unlock_and_free_if_unused(pool);
    return NULL;
}

static void on_return(struct task *task)
{
    struct blocking_call *call = container_of(task, struct blocking_call, task);

    if (!call->abandoned)
        call->done(call);
    call->discard(call);
}

struct blocking_pool *blocking_pool_new(const char *name, unsigned max_threads, struct inbox *inbox)
{
    struct blocking_pool *pool = alloc_one(struct blocking_pool);

    pool->name = name;
    pool->max_threads = max_threads;
    pool->inbox = inbox;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    list_init(&pool->queues[PRIORITY_BACKGROUND]);
    list_init(&pool->queues[PRIORITY_URGENT]);
    return pool;
}

void blocking_pool_free(struct blocking_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    pool->ended = true;
    pthread_cond_broadcast(&pool->changed);
    unlock_and_free_if_unused(pool);
}

/*
 * If no thread can be started, the call stays in the queue, as it would on a hung mount. The next
 * submission tries again.
 */
static void add_thread(struct blocking_pool *pool)
{
    pthread_t thread;
    int cause = pthread_create(&thread, NULL, work, pool);

    if (!cause) {
        pthread_detach(thread);
        pool->threads++;
    } else if (!pool->threads) {
        log_error("cannot start a %s thread: %s", pool->name, strerror(cause));
    }
}

void blocking_pool_submit(struct blocking_pool *pool, struct blocking_call *call)
{
    call->task.done = on_return;
    call->queued = true;
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->queues[call->priority], &call->task.link);
    if (++pool->queued > pool->threads - pool->busy && pool->threads < pool->max_threads)
        add_thread(pool);
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

void blocking_pool_abandon(struct blocking_pool *pool, struct blocking_call *call)
{
    pthread_mutex_lock(&pool->lock);
    call->abandoned = true;
    if (call->queued) {
        list_remove(&call->task.link);
        pool->queued--;
        call->discard(call);
    }
    pthread_mutex_unlock(&pool->lock);
}
