#include "daemon/cache/jobs/verify.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/catalog/file_scan.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/io/compare.h"
#include "daemon/common/alloc.h"

enum {
    MAX_IN_FLIGHT = 32,
    BATCH_FILES = 1024, /* resolved together, so that each directory is looked up once */
};

struct verify {
    struct job *job;
    struct selection selection;
    struct file **files;

    size_t count;
    size_t next;
    size_t in_flight;
    struct file_scan scan;
    struct sliced_loop skipping;

    /* The files that are being resolved, or wait to be compared. All have one principal. */
    struct file_access batch[BATCH_FILES];
    const char *paths[BATCH_FILES];
    struct identity as; /* the batch's, without its mounts, since the paths are the daemon's */
    struct source_resolve resolve;
    size_t batch_next;
    bool is_resolving;
};

struct verify_item {
    struct verify *verify;
    struct compare compare;
};

/* The caller's name for the file. If there is none, any name that the caller may manage. */
static const struct name *name_for(const struct principal *as, const struct file *file)
{
    const struct name *found = NULL;

    list_for_each (name, &file->names, struct name, in_file)
        if (name->folder->principal == as ||
            (!found && principal_may_manage(as, name->folder->principal->identity.uid)))
            found = name;
    return found;
}

static void go_on(struct verify *verify);

static void report(struct verify *verify, const char *daemon_path, int status, const char *reason)
{
    char *path = mount_view_client_path(verify->selection.as->identity.view, daemon_path);

    failures_add(&verify->job->failures, path ? path : verify->job->name, status, reason);
    free(path);
}

static void on_compared(struct compare *compare)
{
    struct verify_item *item = container_of(compare, struct verify_item, compare);
    struct verify *verify = item->verify;
    struct job *job = verify->job;

    if (compare->status < 0) {
        report(verify, compare->access.path, compare->status,
               compare->status == -ESTALE ? "it differs from the source, and has been dropped"
                                          : NULL);
    } else {
        job->progress.done_files++;
        job->progress.done_bytes += file_size(compare->access.file);
        job->progress.fetched_bytes = job->progress.done_bytes;
    }
    file_access_clear(&compare->access);
    free(item);
    verify->in_flight--;
    go_on(verify);
}

static void check_file(struct verify *verify, const struct file_access *access,
                       const struct source_entry *entry)
{
    struct job *job = verify->job;
    struct file *file = access->file;

    if (entry->status == 0 && file_version_equal(&entry->file.version, &file->at.version)) {
        struct verify_item *item = alloc_one(struct verify_item);

        file->at = entry->file;
        item->verify = verify;
        item->compare.access = file_access_copy(access);
        item->compare.done = on_compared;
        verify->in_flight++;
        compare_start(job->jobs->scheduler->io, &item->compare);
    } else if (entry->status == 0 || entry->status == -ENOENT) {
        file_outdate(file);
        report(verify, access->path, -ESTALE,
               "it has changed or gone at the source, and has been dropped");
    } else {
        report(verify, access->path, entry->status, entry->reason);
    }
}

/* Returns true once the whole batch has been taken. */
static bool check_batch(struct verify *verify)
{
    struct source_resolve *resolve = &verify->resolve;

    for (; verify->batch_next < resolve->count; verify->batch_next++) {
        struct file_access *access = &verify->batch[verify->batch_next];

        if (verify->in_flight == MAX_IN_FLIGHT)
            return false;
        if (!verify->job->is_cancelled)
            check_file(verify, access, &resolve->entries[verify->batch_next]);
        file_access_clear(access);
    }
    source_entries_free(resolve->entries, resolve->count);
    *resolve = (struct source_resolve){0};
    verify->batch_next = 0;
    return true;
}

static void on_resolved(struct source_resolve *resolve)
{
    struct verify *verify = container_of(resolve, struct verify, resolve);

    verify->is_resolving = false;
    go_on(verify);
}

static void resolve_next_batch(struct verify *verify)
{
    size_t count = 0;

    for (; verify->next < verify->count && count < BATCH_FILES; verify->next++) {
        struct file *file = verify->files[verify->next];
        const struct name *name = name_for(verify->selection.as, file);

        if (name && count && name->folder->principal != verify->batch->as)
            break;
        if (name) {
            verify->batch[count] = name_access(name);
            verify->paths[count] = verify->batch[count].path;
            count++;
        }
        file_unref(file);
    }
    if (!count)
        return;
    verify->is_resolving = true;
    verify->as = verify->batch->as->identity;
    verify->as.view = NULL;
    verify->resolve = (struct source_resolve){
        .as = &verify->as,
        .paths = verify->paths,
        .count = count,
        .timeout = TIMEOUT_LONG,
        .done = on_resolved,
    };
    sources_resolve(verify->job->jobs->catalog->sources, &verify->resolve);
}

static void skip_file(struct sliced_loop *loop, size_t index)
{
    struct verify *verify = container_of(loop, struct verify, skipping);

    file_unref(verify->files[verify->next++]);
}

static void finish(struct sliced_loop *loop)
{
    struct verify *verify = container_of(loop, struct verify, skipping);

    job_end(verify->job);
    selection_clear(&verify->selection);
    free(verify->files);
    free(verify);
}

static void go_on(struct verify *verify)
{
    if (verify->is_resolving || !check_batch(verify))
        return;
    if (!verify->job->is_cancelled)
        resolve_next_batch(verify);
    /* Files are left over only if the job was cancelled. */
    if (!verify->in_flight && !verify->is_resolving)
        sliced_loop_start(&verify->skipping, verify->job->jobs->catalog->inbox,
                          verify->count - verify->next, skip_file, finish);
}

static void choose(struct file_scan *scan, struct file *file)
{
    struct verify *verify = container_of(scan, struct verify, scan);

    struct target *target = selection_match_file(&verify->selection, file);

    if (target && compare_is_possible(file) && name_for(verify->selection.as, file)) {
        target->matched++;
        verify->job->progress.files++;
        verify->job->progress.bytes += file_size(file);
        verify->files = alloc_grow(verify->files, verify->count, sizeof(struct file *));
        verify->files[verify->count++] = file_ref(file);
    }
}

static void on_chosen(struct file_scan *scan)
{
    struct verify *verify = container_of(scan, struct verify, scan);

    selection_report_missing(&verify->selection, &verify->job->failures);
    verify->job->state = JOB_WORKING;
    go_on(verify);
}

int verify_start(struct jobs *jobs, struct selection *selection, struct job **job,
                 struct error *error)
{
    if (job_begin(jobs, selection, NULL, job, error) < 0)
        return error->code;

    struct verify *verify = alloc_one(struct verify);
    verify->job = *job;
    verify->selection = *selection;
    *selection = (struct selection){0};
    verify->job->targets = &verify->selection;
    file_scan_start(&verify->scan, jobs->catalog, choose, on_chosen);
    return 0;
}
