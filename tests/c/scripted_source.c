#include "tests/c/scripted_source.h"

#include <check.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "daemon/source/mount_view.h"
#include "proto/clock.h"
#include "proto/path.h"

enum { MAX_FILES = 4096 };

struct scripted_source scripted_source;

struct sources {
    struct inbox *inbox;
    struct list held_reads;
    struct scripted_file files[MAX_FILES];
    size_t file_count;
    bool is_stopped;
};

static struct sources the_sources;

/* Each request is answered later, through the inbox, as the real layer does. */
struct reply {
    struct task task;
    void *request;
};

struct scripted_file *scripted_file_new(const char *path, uint64_t size)
{
    ck_assert_uint_lt(the_sources.file_count, MAX_FILES);

    struct scripted_file *file = &the_sources.files[the_sources.file_count++];
    snprintf(file->path, sizeof file->path, "%s", path);
    file->at.version = (struct file_version){.id = {1, the_sources.file_count}, .size = size};
    file->at.source = (struct source *)&the_sources;
    file->seed = (uint8_t)the_sources.file_count;
    return file;
}

void scripted_file_write(struct scripted_file *file)
{
    file->seed++;
    file->at.version.mtime_ns = file->at.version.ctime_ns = clock_wall_ns();
}

/* Letters, which no parser takes for the start of its format. */
uint8_t scripted_file_byte(const struct scripted_file *file, uint64_t offset)
{
    return (uint8_t)('a' + (file->seed + offset) % 23);
}

static int outage_status(void)
{
    if (the_sources.is_stopped)
        return -ECANCELED;
    return scripted_source.is_down ? -EHOSTDOWN : 0;
}

static const struct scripted_file *find_file(const char *path)
{
    for (size_t i = 0; i < the_sources.file_count; i++)
        if (!the_sources.files[i].is_gone && strcmp(the_sources.files[i].path, path) == 0)
            return &the_sources.files[i];
    return NULL;
}

static bool is_directory(const char *path)
{
    for (size_t i = 0; i < the_sources.file_count; i++)
        if (path_is_under(the_sources.files[i].path, path) &&
            strcmp(the_sources.files[i].path, path) != 0)
            return true;
    return false;
}

static struct source_entry describe(const struct scripted_file *named, const struct identity *as)
{
    const struct scripted_file *file = named->link ? named->link : named;

    return (struct source_entry){
        .path = alloc_string(file->path),
        .status = file->denied_uid && file->denied_uid == as->uid ? -EACCES : 0,
        .kind = SOURCE_FILE,
        .is_link = named->link,
        .file = file->at,
    };
}

static struct source_entry resolve(const char *path, const struct identity *as)
{
    const struct scripted_file *file = find_file(path);

    if (outage_status())
        return (struct source_entry){.status = outage_status()};
    if (file)
        return describe(file, as);
    if (is_directory(path))
        return (struct source_entry){
            .path = alloc_string(path),
            .kind = SOURCE_DIRECTORY,
            .file = {.version.ctime_ns = 1, .lists_with_attributes = true}};
    return (struct source_entry){.status = -ENOENT};
}

static struct task *reply_new(void *request, void (*answer)(struct task *task))
{
    struct reply *reply = alloc_one(struct reply);

    *reply = (struct reply){.task.done = answer, .request = request};
    return &reply->task;
}

static void *take_request(struct task *task)
{
    struct reply *reply = container_of(task, struct reply, task);
    void *request = reply->request;

    free(reply);
    return request;
}

static void answer_resolve(struct task *task)
{
    struct source_resolve *request = take_request(task);

    request->entries = alloc_zeroed(request->count, sizeof *request->entries);
    for (size_t i = 0; i < request->count; i++)
        request->entries[i] = resolve(request->paths[i], request->as);
    scripted_source.resolved_paths += request->count;
    request->done(request);
}

static void answer_list(struct task *task)
{
    struct source_list *request = take_request(task);

    request->error = (struct error){.code = outage_status()};
    request->entries = alloc_zeroed(the_sources.file_count, sizeof *request->entries);
    request->count = 0;
    for (size_t i = 0; i < the_sources.file_count && !outage_status(); i++) {
        const struct scripted_file *file = &the_sources.files[i];

        if (file->is_gone || !path_is_under(file->path, request->path))
            continue;
        request->entries[request->count] = describe(file, request->as);
        request->entries[request->count++].name = alloc_string(strrchr(file->path, '/') + 1);
    }
    scripted_source.listings++;
    request->done(request);
}

static int read_range(const struct source_read *request)
{
    const struct scripted_file *file = find_file(request->path);

    if (outage_status())
        return outage_status();
    if (!file || !file_version_equal(&file->at.version, &request->file->version))
        return -ESTALE;
    if (file->read_status)
        return file->read_status;
    for (uint64_t i = 0; i < request->length; i++)
        ((uint8_t *)request->buffer)[i] = scripted_file_byte(file, request->offset + i);
    scripted_source.read_bytes += request->length;
    return 0;
}

static void answer_read(struct task *task)
{
    struct source_read *request = take_request(task);

    request->status = read_range(request);
    request->done(request);
}

void scripted_source_release_reads(void)
{
    scripted_source.holds_reads = false;
    for (struct task *task; (task = list_pop(&the_sources.held_reads, struct task, link));)
        inbox_post(the_sources.inbox, task);
}

/* The rest is the source layer's interface. */

int sources_new(struct event_base *loop, struct inbox *inbox, const struct sources_options *options,
                struct sources **sources, struct error *error)
{
    scripted_source = (struct scripted_source){0};
    memset(&the_sources, 0, sizeof the_sources);
    the_sources.inbox = inbox;
    list_init(&the_sources.held_reads);
    *sources = &the_sources;
    return 0;
}

void sources_stop(struct sources *sources)
{
    sources->is_stopped = true;
    scripted_source_release_reads();
}

void sources_free(struct sources *sources)
{
}

bool sources_inherit(struct sources *sources, const struct file_version *version, const char *path)
{
    return true;
}

void sources_resolve(struct sources *sources, struct source_resolve *request)
{
    inbox_post(sources->inbox, reply_new(request, answer_resolve));
}

void sources_list(struct sources *sources, struct source_list *request)
{
    inbox_post(sources->inbox, reply_new(request, answer_list));
}

void sources_read(struct sources *sources, struct source_read *request)
{
    struct task *task = reply_new(request, answer_read);

    if (scripted_source.holds_reads)
        list_append(&sources->held_reads, &task->link);
    else
        inbox_post(sources->inbox, task);
}

void source_entry_clear(struct source_entry *entry)
{
    free(entry->name);
    free(entry->path);
    free(entry->reason);
}

void source_entries_free(struct source_entry *entries, size_t count)
{
    for (size_t i = 0; i < count; i++)
        source_entry_clear(&entries[i]);
    free(entries);
}

/* No process has mounts that can be seen. */
struct mount_view *sources_watch_mounts(struct sources *sources, pid_t pid)
{
    return NULL;
}

struct mount_view *sources_new_view(struct sources *sources)
{
    abort();
}
