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

enum {
    LOCAL_THREADS = 8,
    REMOTE_THREADS = 32,
};

/* A job that a free thread has had no time to pick up is not stuck. */
static const double PICK_UP_SECONDS = 0.1;

/* Reads have one lane and the rest another, so that a lookup never waits for a read. */
struct lane {
    struct crew *crew;
    struct list jobs;
    double heard_at;
    bool hung;
};

struct directory {
    struct backend backend;
    bool remote;
    struct health *health;
    struct lane lanes[2];
};

/* Who has the caller's buffer. A job cannot be abandoned while it writes there. */
enum claim {
    CLAIM_OPEN,
    CLAIM_WRITING,
    CLAIM_REVOKED,
};

struct job {
    struct errand errand;

    /* The sources' thread's. */
    struct list link;
    struct directory *directory;
    struct lane *lane;
    struct query *query;
    double submitted_at;

    /* The crew's. */
    bool remote;
    struct identity as;
    char *path;
    struct source_read read;
    struct file_version version;
    struct query answer;

    _Atomic double active_at; /* 0 until it starts */
    _Atomic enum claim claim;
};

static bool claim(struct job *job, enum claim wanted)
{
    enum claim open = CLAIM_OPEN;

    return atomic_compare_exchange_strong(&job->claim, &open, wanted);
}

/* A read that may hang goes by way of `bounce`, since the kernel cannot be made to let go. */
static int read_slice(struct job *job, int fd, char *bounce, uint64_t at)
{
    char *place = (char *)job->read.buffer + at;
    size_t size = MIN(job->read.length - at, KERNEL_LARGEST_READ);
    int status = bounce ? kernel_read(fd, bounce, size, job->read.offset + at) : 0;

    if (status)
        return status;
    if (!claim(job, CLAIM_WRITING))
        return -ECANCELED;
    if (bounce)
        memcpy(place, bounce, size);
    else
        status = kernel_read(fd, place, size, job->read.offset + at);
    job->active_at = clock_now();
    job->claim = CLAIM_OPEN;
    return status;
}

static int run_read(struct job *job)
{
    int fd = kernel_open_version(job->path, &job->version);
    if (fd < 0)
        return fd;

    char *bounce = job->remote ? malloc(MIN(job->read.length + 1, KERNEL_LARGEST_READ)) : NULL;
    int status = job->remote && !bounce ? -ENOMEM : 0;
    for (uint64_t at = 0; !status && at < job->read.length; at += KERNEL_LARGEST_READ)
        status = read_slice(job, fd, bounce, at);
    if (!status)
        status = kernel_check_version(fd, &job->version);
    free(bounce);
    close(fd);
    return status;
}

/* Where each name costs a round trip, they are left for finds, which run side by side. */
static int run_list(struct job *job)
{
    DIR *directory;
    int status = kernel_open_directory(job->path, &directory);
    if (status)
        return status;

    while ((status = kernel_list_next(directory, !job->remote, &job->answer)) > 0 &&
           job->claim != CLAIM_REVOKED)
        job->active_at = clock_now();
    closedir(directory);
    return status;
}

static void run(struct errand *errand)
{
    struct job *job = container_of(errand, struct job, errand);
    struct query *answer = &job->answer;

    job->active_at = clock_now();
    answer->status = credentials_assume(&job->as);
    if (answer->status)
        answer->reason = alloc_printf("the daemon runs as uid %u and may not act as uid %u, which "
                                      "takes CAP_SETUID and CAP_SETGID",
                                      geteuid(), job->as.uid);
    else if (answer->kind == QUERY_FIND)
        answer->status = kernel_find(job->path, answer);
    else
        answer->status = answer->kind == QUERY_LIST ? run_list(job) : run_read(job);
}

static void discard(struct errand *errand)
{
    struct job *job = container_of(errand, struct job, errand);

    query_clear(&job->answer);
    free(job->as.groups);
    free(job->path);
    free(job);
}

static void on_done(struct errand *errand)
{
    struct job *job = container_of(errand, struct job, errand);
    struct query *query = job->query;

    list_remove(&job->link);
    job->lane->heard_at = clock_now();
    job->lane->hung = false;
    health_set_up(job->directory->health);

    if (query->kind == QUERY_FIND)
        query->node = job->answer.node;
    query->target = job->answer.target;
    query->listing = job->answer.listing;
    job->answer.target = NULL;
    job->answer.listing = (struct listing){0};
    query_finish(query, job->answer.status, job->answer.reason);
}

static void submit(struct backend *backend, struct query *query)
{
    struct directory *directory = container_of(backend, struct directory, backend);
    struct job *job = alloc_one(struct job);

    *job = (struct job){
        .errand = {.run = run, .done = on_done, .discard = discard},
        .directory = directory,
        .lane = &directory->lanes[query->kind == QUERY_READ],
        .query = query,
        .submitted_at = clock_now(),
        .remote = directory->remote,
        .as = *query->as,
        .path = alloc_string(query->path),
        .answer = {.kind = query->kind,
                   .check = query->check && !query->at_gate,
                   .may_lag = query->may_lag},
    };
    job->as.groups = alloc_zeroed(job->as.group_count + 1, sizeof *job->as.groups);
    for (size_t i = 0; i < job->as.group_count; i++)
        job->as.groups[i] = query->as->groups[i];
    if (query->kind == QUERY_READ) {
        job->read = *query->read;
        job->version = query->read->file->version;
        job->errand.priority = query->read->priority;
    }
    list_append(&job->lane->jobs, &job->link);
    crew_submit(job->lane->crew, &job->errand);
}

static bool abandon(struct job *job, int status, const char *reason)
{
    if (!claim(job, CLAIM_REVOKED))
        return false;
    list_remove(&job->link);
    query_finish(job->query, status, reason);
    crew_abandon(job->lane->crew, &job->errand);
    return true;
}

static double silent_since(const struct job *job, double now)
{
    const struct lane *lane = job->lane;

    if (job->active_at > 0)
        return job->active_at;
    if (lane->hung && now - job->submitted_at > PICK_UP_SECONDS)
        return lane->heard_at;
    return MAX(lane->heard_at, job->submitted_at);
}

static void expire(struct directory *directory, struct lane *lane)
{
    static const char cause[] = "the file system does not answer";
    double now = clock_now();

    list_for_each (job, &lane->jobs, struct job, link)
        lane->heard_at = MAX(lane->heard_at, job->active_at);
    list_for_each (job, &lane->jobs, struct job, link) {
        if (now - silent_since(job, now) < job->query->timeout || !abandon(job, -EHOSTDOWN, cause))
            continue;
        lane->hung = true;
        directory->health->errors++;
        health_set_down(directory->health, cause);
    }
}

static void tick(struct backend *backend)
{
    struct directory *directory = container_of(backend, struct directory, backend);

    expire(directory, &directory->lanes[false]);
    expire(directory, &directory->lanes[true]);
}

/* A job that is writing to its caller's buffer finishes by itself. */
static void stop(struct backend *backend)
{
    struct directory *directory = container_of(backend, struct directory, backend);

    for (size_t i = 0; i < 2; i++)
        list_for_each (job, &directory->lanes[i].jobs, struct job, link)
            abandon(job, -ECANCELED, NULL);
}

static void directory_free(struct backend *backend)
{
    struct directory *directory = container_of(backend, struct directory, backend);

    crew_free(directory->lanes[false].crew);
    crew_free(directory->lanes[true].crew);
    free(directory);
}

struct backend *directory_new(struct inbox *inbox, bool remote, struct health *health)
{
    struct directory *directory = alloc_one(struct directory);

    directory->backend = (struct backend){submit, tick, stop, directory_free};
    directory->remote = remote;
    directory->health = health;
    for (size_t i = 0; i < 2; i++) {
        directory->lanes[i].crew =
            crew_new(i ? "fc-read" : "fc-find", remote ? REMOTE_THREADS : LOCAL_THREADS, inbox);
        list_init(&directory->lanes[i].jobs);
    }
    return &directory->backend;
}
