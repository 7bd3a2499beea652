#include <event2/event.h>
#include <semaphore.h>
#include <stdatomic.h>

#include "daemon/base/pool.h"
#include "tests/c/suite.h"

/* A task that signals when it has started, and then waits until the test releases it. */
struct job {
    struct task task;
    sem_t started;
    sem_t let_go;
};

static struct event_base *loop;
static struct inbox *inbox;
static struct pool *pool;
static struct job jobs[8];
static atomic_int start_count;
static int done_count;

static void run(struct task *task)
{
    struct job *job = container_of(task, struct job, task);

    start_count++;
    sem_post(&job->started);
    sem_wait(&job->let_go);
}

static void on_done(struct task *task)
{
    done_count++;
}

static void begin(unsigned threads, unsigned background_threads)
{
    struct error error;

    loop = event_base_new();
    ck_assert_int_eq(inbox_new(loop, &inbox, &error), 0);
    ck_assert_int_eq(
        pool_new((struct pool_options){"test", threads, background_threads}, inbox, &pool, &error),
        0);
    for (int i = 0; i < COUNT(jobs); i++) {
        jobs[i].task = (struct task){.run = run, .done = on_done};
        sem_init(&jobs[i].started, 0, 0);
        sem_init(&jobs[i].let_go, 0, 0);
    }
}

/* Returns how many tasks were run in all. */
static int end(void)
{
    for (int i = 0; i < COUNT(jobs); i++)
        sem_post(&jobs[i].let_go);
    pool_free(pool);
    inbox_drain(inbox);
    inbox_free(inbox);
    event_base_free(loop);
    return done_count;
}

static void submit(int first, int count, enum priority priority)
{
    for (int i = first; i < first + count; i++)
        pool_submit(pool, &jobs[i].task, priority);
}

static void expect_start(int job, int count_so_far)
{
    sem_wait(&jobs[job].started);
    ck_assert_int_eq(start_count, count_so_far);
}

START_TEST(background_tasks_leave_threads_for_urgent_ones)
{
    begin(4, 2);
    submit(0, 6, PRIORITY_BACKGROUND);
    sem_wait(&jobs[0].started);
    expect_start(1, 2);
    submit(6, 1, PRIORITY_URGENT);
    expect_start(6, 3);
    sem_post(&jobs[0].let_go);
    expect_start(2, 4);
    ck_assert_int_eq(end(), 7);
}
END_TEST

START_TEST(urgent_tasks_go_first_but_one_background_task_always_runs)
{
    begin(2, 2);
    submit(0, 4, PRIORITY_BACKGROUND);
    sem_wait(&jobs[0].started);
    expect_start(1, 2);
    submit(4, 2, PRIORITY_URGENT);
    sem_post(&jobs[0].let_go);
    expect_start(4, 3);
    sem_post(&jobs[1].let_go);
    expect_start(2, 4);
    ck_assert_int_eq(end(), 6);
}
END_TEST

Suite *test_suite(void)
{
    Suite *suite = suite_create("pool");
    TCase *tests = tcase_create("pool");

    tcase_add_test(tests, background_tasks_leave_threads_for_urgent_ones);
    tcase_add_test(tests, urgent_tasks_go_first_but_one_background_task_always_runs);
    suite_add_tcase(suite, tests);
    return suite;
}
