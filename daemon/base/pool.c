#include "daemon/base/pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "proto/cpus.h"

/* Enough that the loop takes a CPU from a worker at once. On Linux, each thread has its own. */
enum { NICENESS = 5 };

struct pool {
    struct inbox *inbox;
    pthread_t *threads;
    unsigned thread_count;
    unsigned bulk_threads;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct list tasks;
    struct list bulk_tasks;
    unsigned bulk_running;
    unsigned sleepers;
    bool waking; /* one of them is on its way */
    bool ending;
};

/* The queue that a free thread should take from, or NULL. */
static struct list *next_queue(struct pool *pool)
{
    bool has_bulk = !list_is_empty(&pool->bulk_tasks) && pool->bulk_running < pool->bulk_threads;

    if (list_is_empty(&pool->tasks))
        return has_bulk ? &pool->bulk_tasks : NULL;
    return has_bulk && !pool->bulk_running ? &pool->bulk_tasks : &pool->tasks;
}

/*
 * Waking a thread costs more than a small task does, so they are woken one at a time: each wakes
 * the next if it leaves tasks behind. No task that may run waits while a thread sleeps.
 */
static void unlock_and_wake(struct pool *pool)
{
    bool wakes = pool->sleepers && !pool->waking && next_queue(pool);

    pool->waking |= wakes;
    pthread_mutex_unlock(&pool->lock);
    if (wakes)
        pthread_cond_signal(&pool->changed);
}

/* `is_bulk` comes in for the thread's last task, and goes out for this one. */
static struct task *next_task(struct pool *pool, bool *is_bulk)
{
    struct list *queue;

    pthread_mutex_lock(&pool->lock);
    pool->bulk_running -= *is_bulk;
    while (!(queue = next_queue(pool)) && !pool->ending) {
        pool->sleepers++;
        pthread_cond_wait(&pool->changed, &pool->lock);
        pool->sleepers--;
        pool->waking = false;
    }
    struct task *task = queue ? list_pop(queue, struct task, link) : NULL;
    *is_bulk = queue == &pool->bulk_tasks;
    pool->bulk_running += *is_bulk;
    unlock_and_wake(pool);
    return task;
}

void pool_give_way(void)
{
    (void)!nice(NICENESS);
}

static void *work(void *argument)
{
    struct pool *pool = argument;
    bool is_bulk = false;

    pool_give_way();
    for (struct task *task; (task = next_task(pool, &is_bulk));) {
        task->run(task);
        inbox_post(pool->inbox, task);
    }
    return NULL;
}

int pool_new(struct pool_shape shape, struct inbox *inbox, struct pool **pool, struct error *error)
{
    struct pool *new = alloc_one(struct pool);

    new->inbox = inbox;
    new->threads = alloc_zeroed(shape.threads, sizeof *new->threads);
    new->bulk_threads = shape.bulk_threads ? shape.bulk_threads : cpus_usable();
    pthread_mutex_init(&new->lock, NULL);
    pthread_cond_init(&new->changed, NULL);
    list_init(&new->tasks);
    list_init(&new->bulk_tasks);
    for (; new->thread_count < shape.threads; new->thread_count++) {
        int cause = pthread_create(&new->threads[new->thread_count], NULL, work, new);

        if (cause) {
            pool_free(new);
            return error_set(error, -cause, "cannot start a %s thread: %s", shape.name,
                             strerror(cause));
        }
        pthread_setname_np(new->threads[new->thread_count], shape.name);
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

void pool_submit_as(struct pool *pool, struct task *task, bool is_bulk)
{
    pthread_mutex_lock(&pool->lock);
    list_append(is_bulk ? &pool->bulk_tasks : &pool->tasks, &task->link);
    unlock_and_wake(pool);
}

void pool_submit(struct pool *pool, struct task *task)
{
    pool_submit_as(pool, task, false);
}
