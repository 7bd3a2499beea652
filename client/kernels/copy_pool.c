#include "client/kernels/copy_pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* A job is on its caller's stack. It stays in the list until the caller finds no more work. */
struct job {
    struct job *next;
    void (*work)(void *);
    void *argument;
    unsigned helpers_wanted;
    unsigned working;
};

static struct copy_pool {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    pthread_cond_t finished;
    struct job *jobs;
    unsigned size;
    unsigned wanted; /* the helpers that all running jobs have asked for */
} pool;

/* Also runs in a forked child, where the helpers and any thread that held the lock do not exist. */
static void reset(void)
{
    pool = (struct copy_pool){.lock = PTHREAD_MUTEX_INITIALIZER,
                              .posted = PTHREAD_COND_INITIALIZER,
                              .finished = PTHREAD_COND_INITIALIZER};
}

__attribute__((constructor)) static void initialize(void)
{
    reset();
    pthread_atfork(NULL, NULL, reset);
}

static struct job *await_job(void)
{
    for (;;) {
        for (struct job *job = pool.jobs; job; job = job->next)
            if (job->helpers_wanted)
                return job;
        pthread_cond_wait(&pool.posted, &pool.lock);
    }
}

static void *help(void *unused)
{
    pthread_setname_np(pthread_self(), "fc-gather");
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        struct job *job = await_job();

        job->helpers_wanted--;
        job->working++;
        pthread_mutex_unlock(&pool.lock);
        job->work(job->argument);
        pthread_mutex_lock(&pool.lock);
        job->helpers_wanted = 0;
        if (--job->working == 0)
            pthread_cond_broadcast(&pool.finished);
    }
    return NULL;
}

static bool start_helper(void)
{
    sigset_t all, saved;
    pthread_t thread;

    /* The new thread inherits this mask, so signals go only to the program's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    bool started = pthread_create(&thread, NULL, help, NULL) == 0;

    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (started)
        pthread_detach(thread);
    return started;
}

void copy_pool_run(void (*work)(void *), void *argument, unsigned helpers)
{
    struct job job = {.work = work, .argument = argument, .helpers_wanted = helpers};

    pthread_mutex_lock(&pool.lock);
    pool.wanted += helpers;
    while (pool.size < pool.wanted && pool.size < COPY_POOL_MAX_HELPERS && start_helper())
        pool.size++;
    job.next = pool.jobs;
    pool.jobs = &job;
    pthread_mutex_unlock(&pool.lock);
    for (unsigned i = 0; i < helpers; i++)
        pthread_cond_signal(&pool.posted);

    work(argument);

    pthread_mutex_lock(&pool.lock);
    struct job **link = &pool.jobs;

    while (*link != &job)
        link = &(*link)->next;
    *link = job.next;
    while (job.working)
        pthread_cond_wait(&pool.finished, &pool.lock);
    pool.wanted -= helpers;
    pthread_mutex_unlock(&pool.lock);
}
