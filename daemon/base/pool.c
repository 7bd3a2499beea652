#include "daemon/base/pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/alloc.h"

/* Enough that the loop takes a CPU from a worker at once. On Linux, each thread has its own. */
enum { NICENESS = 5 };

struct pool {
    struct inbox *inbox;
    pthread_t *threads;
    unsigned thread_count;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list tasks;
    unsigned sleepers;
    bool waking; /* one of them is on its way */
    bool ending;
};

/*
 * Waking a thread costs more than a small task does, so they are woken one at a time: each wakes
 * the next if it leaves tasks behind. No task waits for another while a thread sleeps.
 */
static void unlock_and_wake(struct pool *pool)
{
    bool wakes = pool->sleepers && !pool->waking && !list_is_empty(&pool->tasks);

    pool->waking |= wakes;
    pthread_mutex_unlock(&pool->lock);
    if (wakes)
        pthread_cond_signal(&pool->changed);
}

static struct task *next_task(struct pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    while (list_is_empty(&pool->tasks) && !pool->ending) {
        pool->sleepers++;
        pthread_cond_wait(&pool->changed, &pool->lock);
        pool->sleepers--;
        pool->waking = false;
    }
    struct task *task = list_pop(&pool->tasks, struct task, link);
    unlock_and_wake(pool);
    return task;
}

static void *work(void *argument)
{
    struct pool *pool = argument;

    (void)!nice(NICENESS);
    for (struct task *task; (task = next_task(pool));) {
        task->run(task);
        inbox_post(pool->inbox, task);
    }
    return NULL;
}

int pool_new(const char *name, unsigned threads, struct inbox *inbox, struct pool **pool,
             struct error *error)
{
    struct pool *new = alloc_one(struct pool);

    new->inbox = inbox;
    new->threads = alloc_zeroed(threads, sizeof *new->threads);
    pthread_mutex_init(&new->lock, NULL);
    pthread_cond_init(&new->changed, NULL);
    list_init(&new->tasks);
    for (; new->thread_count < threads; new->thread_count++) {
        int cause = pthread_create(&new->threads[new->thread_count], NULL, work, new);

        if (cause) {
            pool_free(new);
            return error_set(error, -cause, "cannot start a %s thread: %s", name, strerror(cause));
        }
        pthread_setname_np(new->threads[new->thread_count], name);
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

void pool_submit(struct pool *pool, struct task *task)
{
    pthread_mutex_lock(&pool->lock);
    list_append(&pool->tasks, &task->link);
    unlock_and_wake(pool);
}
