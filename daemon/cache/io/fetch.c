#include "daemon/cache/io/fetch.h"

#include <errno.h>
#include <string.h>

#include "daemon/base/pool.h"
#include "daemon/cache/catalog/cache_segment.h"
#include "daemon/cache/catalog/result.h"
#include "daemon/cache/io/upload.h"

static struct catalog *catalog_of(const struct fetch *fetch)
{
    return fetch->io->catalog;
}

static void count_latency(struct latency_histogram *histogram, double seconds)
{
    int bucket = 0;

    while (bucket < LATENCY_BUCKETS && seconds > LATENCY_BASE * (1 << bucket))
        bucket++;
    histogram->buckets[bucket]++;
    histogram->sum += seconds;
}

static void on_source_read(struct source_read *request)
{
    struct fetch *fetch = container_of(request, struct fetch, source);

    fetch->status = request->status;
    fetch->came_from_source = true;
    /* The path existed when it was checked, so a missing file is a changed file. */
    if (fetch->status == -ENOENT)
        fetch->status = -ESTALE;
    if (fetch->status == -ESTALE)
        file_outdate(fetch->access->file);
    if (fetch->status == 0)
        count_latency(&fetch->io->source_latency, clock_now() - fetch->asked_at);
    fetch->done(fetch);
}

static void on_copied(struct task *task)
{
    struct fetch *fetch = container_of(task, struct fetch, ram.task);

    segment_unref(fetch->ram.segment);
    upload_unref(fetch->ram.upload);
    fetch->done(fetch);
}

static void end_now(struct fetch *fetch, int status)
{
    fetch->status = status;
    fetch->ram.task.done = on_copied;
    fetch->ram.segment = NULL;
    fetch->ram.upload = NULL;
    inbox_post(catalog_of(fetch)->inbox, &fetch->ram.task);
}

static void read_source(struct fetch *fetch)
{
    if (fetch->access->file->result) {
        end_now(fetch, -ESTALE);
        return;
    }
    /* The file is from the last daemon, and its source has been down ever since. */
    if (!fetch->at.source) {
        end_now(fetch, -EHOSTDOWN);
        return;
    }
    fetch->asked_at = clock_now();
    fetch->source = (struct source_read){
        .as = &fetch->access->as->identity,
        .path = fetch->access->path,
        .file = &fetch->at,
        .offset = fetch->offset,
        .length = fetch->length,
        .buffer = fetch->buffer,
        .priority = fetch->priority,
        .pace.calls_per_second = fetch->check_rate,
        .uses_page_cache = fetch->uses_page_cache,
        .timeout = TIMEOUT_LONG,
        .done = on_source_read,
    };
    sources_read(catalog_of(fetch)->sources, &fetch->source);
}

static void on_disk_read(struct disk_read *request)
{
    struct fetch *fetch = container_of(request, struct fetch, disk);

    if (request->status < 0)
        read_source(fetch);
    else
        fetch->done(fetch);
}

static void read_disk(struct fetch *fetch)
{
    fetch->disk = (struct disk_read){
        .version = &fetch->at.version,
        .offset = fetch->offset,
        .length = fetch->length,
        .buffer = fetch->buffer,
        .done = on_disk_read,
        .priority = fetch->priority,
    };
    disk_read(catalog_of(fetch)->disk, &fetch->disk);
}

static void run_copy(struct task *task)
{
    struct fetch *fetch = container_of(task, struct fetch, ram.task);

    memcpy(fetch->buffer, fetch->ram.from, fetch->length);
}

static void read_ram(struct fetch *fetch)
{
    const struct file *file = fetch->access->file;

    fetch->ram.task = (struct task){.run = run_copy, .done = on_copied};
    fetch->ram.segment = file->segment ? segment_ref(file->segment->storage) : NULL;
    fetch->ram.upload = file->segment ? NULL : upload_ref(file->result->upload);
    fetch->ram.from = file->segment ? segment_at(fetch->ram.segment,
                                                 file_record(file)->bytes_offset + fetch->offset)
                                    : fetch->ram.upload->bytes + fetch->offset;
    pool_submit(catalog_of(fetch)->arena->pages, &fetch->ram.task, fetch->priority);
}

void fetch_start(struct io *io, struct fetch *fetch)
{
    const struct file *file = fetch->access->file;

    fetch->io = io;
    fetch->status = 0;
    fetch->came_from_source = false;
    fetch->at = file->at;
    if (!fetch->length)
        end_now(fetch, 0);
    else if (!fetch->source_only && (file->segment || (file->result && file->result->upload)))
        read_ram(fetch);
    else if (!fetch->source_only && disk_has(file->catalog->disk, &file->at.version))
        read_disk(fetch);
    else
        read_source(fetch);
}
