#include "daemon/cache/jobs/verify.h"

#include <errno.h>
#include <stdlib.h>

#include "daemon/cache/catalog/file_scan.h"
#include "daemon/cache/catalog/name.h"
#include "daemon/cache/io/compare.h"
#include "daemon/common/alloc.h"

enum { MAX_IN_FLIGHT = 32 };

struct verify {
    struct job *job;
    struct selection selection;
    struct file **files;

    size_t count;
    size_t next;
    size_t in_flight;
    struct file_scan scan;
    struct sliced_loop skipping;
};

struct verify_item {
    struct verify *verify;
    struct source_resolve resolve;
    const char *path;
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

static void end_item(struct verify_item *item, int status, const char *reason)
{
    struct verify *verify = item->verify;
    struct job *job = verify->job;

    if (status < 0) {
        failures_add(&job->failures, item->path, status, reason);
    } else {
        job->progress.done_files++;
        job->progress.done_bytes += file_size(item->compare.access.file);
        job->progress.fetched_bytes = job->progress.done_bytes;
    }
    file_access_clear(&item->compare.access);
    free(item);
    verify->in_flight--;
    go_on(verify);
}

static void on_compared(struct compare *compare)
{
    end_item(container_of(compare, struct verify_item, compare), compare->status,
             compare->status == -ESTALE ? "it differs from the source, and has been dropped"
                                        : NULL);
}

static void on_resolved(struct source_resolve *resolve)
{
    struct verify_item *item = container_of(resolve, struct verify_item, resolve);
    struct source_entry *entry = resolve->entries;
    struct file *file = item->compare.access.file;

    if (entry->status == 0 && file_version_equal(&entry->file.version, &file->at.version)) {
        file->at = entry->file;
        compare_start(item->verify->job->jobs->scheduler->io, &item->compare);
    } else if (entry->status == 0 || entry->status == -ENOENT) {
        file_outdate(file);
        end_item(item, -ESTALE, "it has changed or gone at the source, and has been dropped");
    } else {
        end_item(item, entry->status, entry->reason);
    }
    source_entries_free(entry, 1);
}

static void begin_item(struct verify *verify, const struct name *name)
{
    struct verify_item *item = alloc_one(struct verify_item);

    item->verify = verify;
    item->compare.access = name_access(name);
    item->compare.done = on_compared;
    item->path = item->compare.access.path;
    item->resolve = (struct source_resolve){
        .as = &item->compare.access.as->identity,
        .paths = &item->path,
        .count = 1,
        .timeout = TIMEOUT_LONG,
        .done = on_resolved,
    };
    verify->in_flight++;
    sources_resolve(verify->job->jobs->catalog->sources, &item->resolve);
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
    while (verify->next < verify->count && verify->in_flight < MAX_IN_FLIGHT &&
           !verify->job->is_cancelled) {
        struct file *file = verify->files[verify->next++];
        const struct name *name = name_for(verify->selection.as, file);

        if (name)
            begin_item(verify, name);
        file_unref(file);
    }
    /* Files are left over only if the job was cancelled. */
    if (!verify->in_flight)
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
