#include "daemon/cache/fill/share.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/base/sliced_loop.h"
#include "daemon/cache/catalog/grant.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/cache/fill/repack.h"
#include "daemon/common/alloc.h"

/*
 * Closing a segment after every file would make many tiny ones. So once a dataset has this many
 * segments, its open one is closed for sharing only when it is half full, or after this long
 * without a new file.
 */
enum { MANY_SEGMENTS = 64 };
static const double QUIET_SECONDS = 1;

/* After a denial, the source is not asked again for this long. */
static const double DENIAL_SECONDS = 30;

/* Bounds the number of open segments, and how often users' permissions can make a file move. */
enum { MAX_RESTRICTION = 8 };

struct share_check {
    struct repack_queue *repacks;
    struct grant *grant;
    struct cache_segment *segment;
    struct string_list paths; /* the principal's, of the files that are under its mounts */
    struct file **files;      /* references: one for each path, and then the other files */
    size_t file_count;
    struct source_resolve resolve;
    struct sliced_loop answers;
};

static bool was_readable(const struct share_check *check, size_t index)
{
    if (index >= check->paths.count)
        return false;

    const struct source_entry *entry = &check->resolve.entries[index];
    const struct file *file = check->files[index];

    /* For a result, it is the source that must be readable. */
    if (file->result)
        file = file->result->source;
    return file && entry->status == 0 && !entry->is_unlisted &&
           file_version_equal(&entry->file.version, &file->at.version);
}

/* An outage says nothing about who may read a file. */
static bool was_refused(const struct share_check *check, size_t index)
{
    int status = index < check->paths.count ? check->resolve.entries[index].status : -EXDEV;

    return !was_readable(check, index) && !source_is_outage(status);
}

static void separate_refused_files(const struct share_check *check)
{
    struct cache_segment *segment = check->segment;

    /* A standalone file has no neighbours, and a repack would copy it while descriptors hold it. */
    if (segment->restriction == MAX_RESTRICTION || segment->storage->standalone)
        return;
    for (size_t i = 0; i < check->file_count; i++) {
        if (was_refused(check, i)) {
            check->files[i]->restriction = segment->restriction + 1;
            repack_queue_add(check->repacks, segment);
        }
    }
}

static void decide(struct sliced_loop *loop)
{
    struct share_check *check = container_of(loop, struct share_check, answers);
    struct cache_segment *segment = check->segment;
    struct principal *principal = check->grant->principal;
    bool is_outdated =
        segment->dead_count || check->grant->asked_at < principal->catalog->refreshed_at;
    size_t readable = 0;

    for (size_t i = 0; i < check->file_count; i++)
        readable += was_readable(check, i);
    grant_decide(segment, check->grant, !is_outdated && readable == check->file_count);
    /* An outdated check must not count as a denial. */
    if (is_outdated)
        grant_revoke(segment, principal);
    else if (readable)
        separate_refused_files(check);
    for (size_t i = 0; i < check->file_count; i++)
        file_unref(check->files[i]);
    source_entries_free(check->resolve.entries, check->resolve.count);
    string_list_clear(&check->paths);
    free(check->files);
    free(check);
    cache_segment_unref(segment);
}

/* The principal gets a name for each file, so that a sweep notices if it loses access to one. */
static void learn_name(struct sliced_loop *loop, size_t index)
{
    struct share_check *check = container_of(loop, struct share_check, answers);

    name_learn(check->grant->principal, check->paths.items[index], &check->resolve.entries[index],
               check->grant->asked_at, NULL);
}

static void on_resolved(struct source_resolve *resolve)
{
    struct share_check *check = container_of(resolve, struct share_check, resolve);

    sliced_loop_start(&check->answers, check->grant->principal->catalog->inbox, resolve->count,
                      learn_name, decide);
}

static void list_files(struct share_check *check, const struct principal *principal)
{
    list_for_each (file, &check->segment->files, struct file, in_segment)
        check->file_count++;
    check->files = alloc_zeroed(check->file_count, sizeof(struct file *));

    size_t unmounted = check->file_count;
    list_for_each (file, &check->segment->files, struct file, in_segment) {
        char *ours = result_path_source(file->path);
        char *theirs = mount_view_client_path(principal->identity.view, ours);

        check->files[theirs ? check->paths.count : --unmounted] = file_ref(file);
        if (theirs)
            string_list_add(&check->paths, theirs);
        free(theirs);
        free(ours);
    }
}

static struct grant *begin_check(struct repack_queue *repacks, struct cache_segment *segment,
                                 struct principal *principal)
{
    struct share_check *check = alloc_one(struct share_check);

    check->repacks = repacks;
    check->grant = grant_new(segment, principal);
    check->segment = cache_segment_ref(segment);
    list_files(check, principal);
    check->resolve = (struct source_resolve){
        .as = &principal->identity,
        .paths = string_list_items(&check->paths),
        .count = check->paths.count,
        .check_names = true, /* each record reveals its file's path */
        .timeout = TIMEOUT_SHORT,
        .done = on_resolved,
    };
    sources_resolve(principal->catalog->sources, &check->resolve);
    return check->grant;
}

static bool may_close(const struct cache_segment *segment)
{
    return !segment->fills &&
           (!segment->is_open || segment->dataset->segment_count < MANY_SEGMENTS ||
            2 * segment->storage->end > segment->limit ||
            clock_now() - segment->filled_at > QUIET_SECONDS);
}

static bool is_recent_denial(const struct grant *grant)
{
    return grant->state == GRANT_DENIED && grant->generation == grant->principal->generation &&
           clock_now() - grant->asked_at < DENIAL_SECONDS;
}

static bool await_repack(struct fill_scheduler *scheduler, struct waiter *waiter)
{
    if (waiter)
        repack_wait(scheduler, waiter);
    return true;
}

bool share_request(struct fill_scheduler *scheduler, struct cache_segment *segment,
                   struct principal *principal, struct waiter *waiter)
{
    struct grant *grant = grant_find(segment, principal);

    if (grant && is_recent_denial(grant))
        return !list_is_empty(&segment->in_queue) && await_repack(scheduler, waiter);
    if (!grant || grant->state != GRANT_CHECKING) {
        grant_revoke(segment, principal);
        if (!may_close(segment))
            return false;
        cache_segment_close(segment);
        if (segment->dead_count) {
            repack_queue_add(scheduler->room->repacks, segment);
            return await_repack(scheduler, waiter);
        }
        grant = begin_check(scheduler->room->repacks, segment, principal);
    }
    if (waiter)
        list_append(&grant->waiters, &waiter->task.link);
    return true;
}

void share_note_read(struct fill_scheduler *scheduler, struct client *client,
                     const struct file *file)
{
    if (!file->segment)
        return;
    client->copies++;
    if (!grant_allows(file->segment, client->principal))
        share_request(scheduler, file->segment, client->principal, NULL);
}
