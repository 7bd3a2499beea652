#include "tests/c/cache_rig.h"

#include <event2/event.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/pool.h"
#include "daemon/cache/fill/open_batch.h"
#include "daemon/common/host.h"

enum { MAX_SESSIONS = 4 };

static const int64_t TICK_NS = 100000000;

struct cache_rig rig;

static struct event_base *loop;
static struct inbox *inbox;
static struct client *sessions[MAX_SESSIONS];
static int session_count;
static int64_t now_ns;
static int64_t step_ns = 1;

/* The linker sends the daemon's calls of these three functions here (--wrap). */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time);
struct host_memory __wrap_host_memory(void);
void __wrap_pool_submit(struct pool *pool, struct task *task, enum priority priority);

/* Each reading is a little later than the last, so that events keep their order. */
int __wrap_clock_gettime(clockid_t clock, struct timespec *time)
{
    now_ns += step_ns;
    *time = (struct timespec){now_ns / 1000000000, now_ns % 1000000000};
    return 0;
}

struct host_memory __wrap_host_memory(void)
{
    uint64_t used = rig.cache->arena.used - rig.cache->io.unpopulated_bytes;

    return (struct host_memory){rig.host_memory, rig.host_memory - MIN(used, rig.host_memory), 0};
}

void __wrap_pool_submit(struct pool *pool, struct task *task, enum priority priority)
{
    task->run(task);
    inbox_post(inbox, task);
}

void rig_settle(void)
{
    do
        event_base_loop(loop, EVLOOP_NONBLOCK);
    while (inbox_drain(inbox));
}

/* The inbox runs tasks for up to a millisecond, so with this clock it stops after the first. */
void rig_turn(void)
{
    step_ns = 1000001;
    event_base_loop(loop, EVLOOP_ONCE | EVLOOP_NONBLOCK);
    step_ns = 1;
}

static void tick(void)
{
    now_ns += TICK_NS;
    event_get_callback(rig.cache->ticker)(-1, EV_TIMEOUT, rig.cache);
}

void rig_wait(double seconds)
{
    for (int64_t end = now_ns + (int64_t)(seconds * 1e9); now_ns < end;) {
        tick();
        rig_settle();
    }
}

struct client *rig_session(uid_t uid)
{
    const struct identity identity = {uid, uid, 0, &(gid_t){0}, NULL};
    struct client *client = client_new(&rig.cache->catalog, &identity, 0, NULL);
    struct error error;

    ck_assert_int_eq(client_begin_session(client, &error), 0);
    ck_assert_int_lt(session_count, MAX_SESSIONS);
    sessions[session_count++] = client;
    return client;
}

static void start(void)
{
    struct error error;

    now_ns = 1000000LL * 1000000000;
    rig = (struct cache_rig){.settings = {.capacity = 16 * MIB, .revalidate = 60},
                             .host_memory = 1024 * MIB};
    loop = event_base_new();
    ck_assert_int_eq(inbox_new(loop, &inbox, &error), 0);
    ck_assert_int_eq(cache_new(loop, inbox, &rig.settings, &rig.cache, &error), 0);
    event_del(rig.cache->ticker);
    rig.client = rig_session(1000);
}

static void stop(void)
{
    while (session_count) {
        client_leave(sessions[--session_count]);
        client_free(sessions[session_count]);
    }
    cache_stop(rig.cache);
    rig_wait(1);
    ck_assert(cache_is_quiet(rig.cache));
    cache_free(rig.cache);
    inbox_free(inbox);
    event_base_free(loop);
}

Suite *rig_suite(const char *name, const TTest *const *tests, int count)
{
    Suite *suite = suite_create(name);
    TCase *cases = tcase_create(name);

    tcase_add_checked_fixture(cases, start, stop);
    for (int i = 0; i < count; i++)
        tcase_add_test(cases, tests[i]);
    suite_add_tcase(suite, cases);
    return suite;
}

struct scripted_file *rig_files(const char *directory, int count, uint64_t size)
{
    struct scripted_file *first = NULL;
    char path[sizeof first->path];

    for (int i = 0; i < count; i++) {
        snprintf(path, sizeof path, "%s/%d", directory, i);

        struct scripted_file *file = scripted_file_new(path, size);
        first = first ? first : file;
    }
    return first;
}

static void on_opened(struct open_batch *batch)
{
    batch->done = NULL;
}

int rig_open_as(struct client *client, const struct scripted_file *file)
{
    const char *path = file->path;
    struct open_batch batch = {
        .client = client, .paths = &path, .count = 1, .wants_whole = true, .done = on_opened};

    open_batch_start(&rig.cache->scheduler, &rig.cache->sweeps, &batch);
    rig_settle();
    for (int ticks = 0; batch.done; ticks++) {
        ck_assert_msg(ticks < 100, "the open of %s does not end", path);
        rig_wait(0.1);
    }

    struct open_result result = batch.results[0];
    if (result.table_segment)
        segment_unref(result.table_segment);
    else
        heap_table_unref(result.heap_table);
    open_batch_clear(&batch);
    rig_settle();
    return result.status < 0 ? result.status : result.location != 0;
}

int rig_open(const struct scripted_file *file)
{
    return rig_open_as(rig.client, file);
}

void rig_view(const struct scripted_file *file, bool is_viewed)
{
    struct report_page *report = rig.client->report.base;

    report->viewed[rig_find(file)->segment->storage->id % REPORT_VIEW_SLOTS] = is_viewed;
}

struct job *rig_start_warm(const char *target, struct warm_options options)
{
    struct string_list targets = {0};
    const struct warm_request request = {.as = rig.client->principal,
                                         .targets = &targets,
                                         .filter = &FILTER_ALL,
                                         .options = options};
    struct error error;
    struct job *job;

    string_list_add(&targets, target);
    ck_assert_int_eq(warm_start(&rig.cache->jobs, &request, &job, &error), 0);
    string_list_clear(&targets);
    return job;
}

struct job *rig_warm(const char *target, struct warm_options options)
{
    struct job *job = rig_start_warm(target, options);

    rig_settle();
    return job;
}

static void ignore_lookup(struct lookup *lookup)
{
}

static void ignore_wake(struct task *task)
{
}

void rig_fill(const struct scripted_file *file, struct fill_waiter *waiter)
{
    const char *path = file->path;
    struct lookup lookup = {
        .as = rig.client->principal, .paths = &path, .count = 1, .done = ignore_lookup};

    lookup_start(&rig.cache->sweeps, &lookup);
    rig_settle();
    ck_assert_int_eq(lookup.results[0].status, 0);
    waiter->waiter = (struct waiter){.task.done = ignore_wake, .status = FILL_PENDING};
    fill_request(&rig.cache->scheduler, &lookup.results[0].access, waiter);
    lookup_clear(&lookup);
    rig_settle();
}

struct file *rig_find(const struct scripted_file *file)
{
    return file_find(&rig.cache->catalog, &file->at.version.id);
}

static bool has_same_bytes(const struct file *cached, const struct scripted_file *file)
{
    const uint8_t *bytes = segment_at(cached->segment->storage, file_record(cached)->bytes_offset);

    for (uint64_t i = 0; i < file_size(cached); i++)
        if (bytes[i] != scripted_file_byte(file, i))
            return false;
    return file_size(cached) == file->at.version.size;
}

int rig_count_resident(const struct scripted_file *files, int count)
{
    int resident = 0;

    for (int i = 0; i < count; i++) {
        const struct file *cached = rig_find(&files[i]);

        if (!cached || !cached->segment)
            continue;
        ck_assert_msg(has_same_bytes(cached, &files[i]), "%s has wrong bytes", files[i].path);
        resident++;
    }
    return resident;
}

bool rig_is_published(const struct client *client, const struct scripted_file *file)
{
    return index_page_find(client->principal->index.shm.base,
                           path_hash(file->path, strlen(file->path)));
}

bool rig_skips_large_pages(const char *suite)
{
    if (sysconf(_SC_PAGESIZE) == 4096)
        return false;
    printf("SKIPPED: one test of the %s suite is sized for pages of 4 KiB\n", suite);
    fflush(stdout);
    return true;
}
