#include "client/kernels/copy_pool.h"

#include <pthread.h>
#include <signal.h>
#include <stdbool.h>

/* Lives on its caller's stack, and is listed until that caller runs out of work. */
struct job {
    struct job *next;
    void (*work)(void *);
    void *argument;
    unsigned vacancies;
    unsigned working;
};

static struct copy_pool {
    pthread_mutex_t lock;
    pthread_cond_t posted;
    pthread_cond_t finished;
    struct job *jobs;
    unsigned size;
    unsigned wanted; /* by all the jobs that are running */
} pool;

/* A forked child has none of the helpers, and none of the callers that may have held the lock. */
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

static struct job *await_vacancy(void)
{
    for (;;) {
        for (struct job *job = pool.jobs; job; job = job->next)
            if (job->vacancies)
                return job;
        pthread_cond_wait(&pool.posted, &pool.lock);
    }
}

static void *help(void *unused)
{
    pthread_setname_np(pthread_self(), "fc-gather");
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        struct job *job = await_vacancy();

        job->vacancies--;
        job->working++;
        pthread_mutex_unlock(&pool.lock);
        job->work(job->argument);
        pthread_mutex_lock(&pool.lock);
        job->vacancies = 0;
        if (--job->working == 0)
            pthread_cond_broadcast(&pool.finished);
    }
    return NULL;
}

static bool hire(void)
{
    sigset_t all, saved;
    pthread_t thread;

    /* A thread inherits this mask, which leaves signals to the program's own threads. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &saved);
    bool hired = pthread_create(&thread, NULL, help, NULL) == 0;

    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    if (hired)
        pthread_detach(thread);
    return hired;
}

void copy_pool_run(void (*work)(void *), void *argument, unsigned helpers)
{
    struct job job = {.work = work, .argument = argument, .vacancies = helpers};

    pthread_mutex_lock(&pool.lock);
    pool.wanted += helpers;
    while (pool.size < pool.wanted && pool.size < COPY_POOL_MAX_HELPERS && hire())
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
