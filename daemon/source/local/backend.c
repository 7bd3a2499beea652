#include "daemon/source/local/backend.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

#include "daemon/base/blocking_pool.h"
#include "daemon/common/alloc.h"
#include "daemon/source/local/credentials.h"
#include "daemon/source/local/syscalls.h"
#include "proto/clock.h"

/* How long a free thread may take to start a job. A newer job does not count as stuck. */
static const double START_SECONDS = 0.1;

/* Reads have their own queue and threads, so that a lookup or a listing never waits for a read. */
struct job_queue {
    struct blocking_pool *pool;
    struct list jobs;
    double last_progress_at;
    bool is_hung;
};

struct local_backend {
    struct backend backend;
    bool remote;
    struct health *health;
    struct job_queue queues[2];
};

/*
 * The state of the caller's buffer. A job cannot be abandoned while it is writing to that buffer.
 */
enum claim {
    CLAIM_OPEN,
    CLAIM_WRITING,
    CLAIM_REVOKED,
};

struct local_job {
    struct blocking_call blocking;

    /* Used by the sources' thread. */
    struct list link;
    struct local_backend *local;
    struct job_queue *queue;
    struct query *query;
    double submitted_at;

    /* Used by the pool's thread. */
    bool remote;
    struct identity as;
    char *path;
    struct source_read read;
    struct query answer;

    _Atomic double active_at; /* 0 until it starts */
    _Atomic enum claim claim;
};

static bool claim(struct local_job *job, enum claim wanted)
{
    enum claim open = CLAIM_OPEN;

    return atomic_compare_exchange_strong(&job->claim, &open, wanted);
}

/*
 * A read that may hang goes into `bounce` first. The kernel cannot be interrupted, and might write
 * to the caller's buffer after the job has been abandoned. A read that is not aligned to whole
 * blocks goes there too.
 */
static int read_slice(struct local_job *job, int fd, char **bounce, uint64_t at)
{
    char *place = (char *)job->read.buffer + at;
    uint64_t offset = job->read.offset + at;
    size_t size = MIN(job->read.length - at, SYSCALLS_MAX_READ);
    size_t lead = offset % SYSCALLS_BLOCK;
    bool in_place = !job->remote && ((uintptr_t)place | offset | size) % SYSCALLS_BLOCK == 0;
    int status = 0;

    if (!in_place) {
        /* No later slice is longer, and each has the same lead. */
        if (!*bounce)
            *bounce = aligned_alloc(SYSCALLS_BLOCK, roundup(lead + size, SYSCALLS_BLOCK));
        status = *bounce ? syscalls_read(fd, *bounce, lead + size, offset - lead) : -ENOMEM;
    }
    if (status)
        return status;
    if (!claim(job, CLAIM_WRITING))
        return -ECANCELED;
    if (in_place)
        status = syscalls_read(fd, place, size, offset);
    else
        memcpy(place, *bounce + lead, size);
    job->active_at = clock_now();
    job->claim = CLAIM_OPEN;
    return status;
}

static int run_read(struct local_job *job)
{
    int fd = syscalls_open_version(&job->answer);
    if (fd < 0)
        return fd;

    char *bounce = NULL;
    int status = syscalls_prepare_reads(fd, job->read.uses_page_cache);
    for (uint64_t at = 0; !status && at < job->read.length; at += SYSCALLS_MAX_READ)
        status = read_slice(job, fd, &bounce, at);
    if (!status)
        status = syscalls_check_version(fd, &job->answer);
    free(bounce);
    close(fd);
    return status;
}

/*
 * On a remote mount, describing each name costs a round trip. So this returns only the names, and
 * separate finds describe them in parallel.
 */
static int run_list(struct local_job *job)
{
    DIR *directory;
    int status = syscalls_open_directory(job->path, &directory);
    if (status)
        return status;

    while ((status = syscalls_list_next(directory, !job->remote, &job->answer)) > 0 &&
           job->claim != CLAIM_REVOKED)
        job->active_at = clock_now();
    closedir(directory);
    return status;
}

static void run(struct blocking_call *blocking)
{
    struct local_job *job = container_of(blocking, struct local_job, blocking);
    struct query *answer = &job->answer;

    job->active_at = clock_now();
    answer->status = credentials_assume(&job->as);
    if (answer->status)
        answer->reason = alloc_printf("the daemon runs as uid %u and may not act as uid %u, which "
                                      "takes CAP_SETUID and CAP_SETGID",
                                      geteuid(), job->as.uid);
    else if (answer->kind == QUERY_FIND)
        answer->status = syscalls_find(answer);
    else
        answer->status = answer->kind == QUERY_LIST ? run_list(job) : run_read(job);
}

static void discard(struct blocking_call *blocking)
{
    struct local_job *job = container_of(blocking, struct local_job, blocking);

    query_clear(&job->answer);
    free(job->as.groups);
    free(job->path);
    free(job);
}

/*
 * What a query usually costs a file server. Each open and each forced statx() is a GETATTR, and a
 * read has both.
 */
static unsigned count_calls(const struct query *query)
{
    if (query->kind == QUERY_READ)
        return 3 + (unsigned)(query->read->length >> 20);
    return query->check ? 2 : 1;
}

static void on_done(struct blocking_call *blocking)
{
    struct local_job *job = container_of(blocking, struct local_job, blocking);
    struct query *query = job->query;

    list_remove(&job->link);
    job->queue->last_progress_at = clock_now();
    job->queue->is_hung = false;
    health_set_up(job->local->health);

    if (query->kind == QUERY_FIND)
        query->node = job->answer.node;
    query->calls += count_calls(query);
    query->target = job->answer.target;
    query->listing = job->answer.listing;
    job->answer.target = NULL;
    job->answer.listing = (struct listing){0};
    query_finish(query, job->answer.status, job->answer.reason);
}

static void submit(struct backend *backend, struct query *query)
{
    struct local_backend *local = container_of(backend, struct local_backend, backend);
    struct local_job *job = alloc_one(struct local_job);

    *job = (struct local_job){
        .blocking = {.run = run, .done = on_done, .discard = discard},
        .local = local,
        .queue = &local->queues[query->kind == QUERY_READ],
        .query = query,
        .submitted_at = clock_now(),
        .remote = local->remote,
        .as = *query->as,
        .path = alloc_string(query->path),
        .answer = {.kind = query->kind,
                   .version = query->version,
                   .ignores_handles = query->ignores_handles,
                   .check = query->check && !query->checks_mount_point,
                   .accepts_cached = query->accepts_cached},
    };
    job->answer.path = job->path;
    job->as.groups = alloc_zeroed(job->as.group_count + 1, sizeof *job->as.groups);
    for (size_t i = 0; i < job->as.group_count; i++)
        job->as.groups[i] = query->as->groups[i];
    if (query->kind == QUERY_READ) {
        job->read = *query->read;
        job->blocking.priority = query->read->priority;
    }
    list_append(&job->queue->jobs, &job->link);
    blocking_pool_submit(job->queue->pool, &job->blocking);
}

static bool abandon(struct local_job *job, int status, const char *reason)
{
    if (!claim(job, CLAIM_REVOKED))
        return false;
    list_remove(&job->link);
    query_finish(job->query, status, reason);
    blocking_pool_abandon(job->queue->pool, &job->blocking);
    return true;
}

static double silent_since(const struct local_job *job, double now)
{
    const struct job_queue *queue = job->queue;

    if (job->active_at > 0)
        return job->active_at;
    if (queue->is_hung && now - job->submitted_at > START_SECONDS)
        return queue->last_progress_at;
    return MAX(queue->last_progress_at, job->submitted_at);
}

static void expire(struct local_backend *local, struct job_queue *queue)
{
    static const char cause[] = "the file system does not answer";
    double now = clock_now();

    list_for_each (job, &queue->jobs, struct local_job, link)
        queue->last_progress_at = MAX(queue->last_progress_at, job->active_at);
    list_for_each (job, &queue->jobs, struct local_job, link) {
        if (now - silent_since(job, now) < job->query->timeout || !abandon(job, -EHOSTDOWN, cause))
            continue;
        queue->is_hung = true;
        local->health->errors++;
        health_set_down(local->health, cause);
    }
}

static void tick(struct backend *backend)
{
    struct local_backend *local = container_of(backend, struct local_backend, backend);

    expire(local, &local->queues[false]);
    expire(local, &local->queues[true]);
}

/* A job that is writing to its caller's buffer cannot be abandoned, and is left to finish. */
static void stop(struct backend *backend)
{
    struct local_backend *local = container_of(backend, struct local_backend, backend);

    for (size_t i = 0; i < 2; i++)
        list_for_each (job, &local->queues[i].jobs, struct local_job, link)
            abandon(job, -ECANCELED, NULL);
}

static void free_backend(struct backend *backend)
{
    struct local_backend *local = container_of(backend, struct local_backend, backend);

    blocking_pool_free(local->queues[false].pool);
    blocking_pool_free(local->queues[true].pool);
    free(local);
}

static const struct backend_ops OPS = {
    .submit = submit, .tick = tick, .stop = stop, .free = free_backend};

struct backend *local_backend_new(struct inbox *inbox, const struct parallelism *parallelism,
                                  bool remote, struct health *health)
{
    struct local_backend *local = alloc_one(struct local_backend);
    unsigned threads = remote ? parallelism->remote_threads : parallelism->local_threads;

    local->backend.ops = &OPS;
    local->remote = remote;
    local->health = health;
    for (size_t i = 0; i < 2; i++) {
        local->queues[i].pool = blocking_pool_new(i ? "fc-read" : "fc-find", threads, inbox);
        list_init(&local->queues[i].jobs);
    }
    return &local->backend;
}
