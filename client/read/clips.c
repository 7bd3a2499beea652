#include "client/read/clips.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "client/read/clip_cache.h"

enum { PEEK_BATCH = 4096 };

/* The windows of one batch, and the files that they are in. */
struct batch {
    struct gather_window *windows;
    struct file *files;
    size_t file_count;
};

static void close_all(struct file *files, size_t count)
{
    for (size_t i = 0; i < count; i++)
        file_close(&files[i]);
}

int clips_map_cached(const struct clips *clips, struct call *call)
{
    struct file *files = calloc(PEEK_BATCH, sizeof *files);
    int status = files ? 0 : call_out_of_memory(call);

    for (size_t next = 0; files && next < clips->name_count && status == 0;) {
        size_t count = 0;

        while (count < PEEK_BATCH && next < clips->name_count)
            files[count++].name = &clips->names[next++];
        status = file_open_many(files, count, FILE_PEEK, call);
        close_all(files, count);
        call_progress(call);
    }
    free(files);
    return status;
}

/* Clips of one file share one `struct file`. `slots` is a hash table of them, by name. */
static struct file **find_slot(struct file **slots, size_t mask, const struct clips *clips,
                               int64_t number)
{
    struct name *name = &clips->names[number];
    size_t at = (size_t)((uint64_t)number * 0x9e3779b97f4a7c15 >> 32) & mask;

    while (slots[at] && slots[at]->name != name)
        at = (at + 1) & mask;
    return &slots[at];
}

static struct file *batch_add_file(struct batch *batch, struct file **slots, size_t mask,
                                   const struct clips *clips, int64_t number)
{
    struct file **slot = find_slot(slots, mask, clips, number);

    if (!*slot) {
        *slot = &batch->files[batch->file_count++];
        (*slot)->name = &clips->names[number];
    }
    return *slot;
}

static void use_held_files(struct file **slots, size_t mask, const struct clips *clips,
                           const struct clip_choice *choice)
{
    for (size_t i = 0; i < choice->held_count; i++) {
        struct file *file = *find_slot(slots, mask, clips, choice->held[i].number);

        if (file && !file->table) {
            file_share(file, choice->held[i].file);
            file->checked = true; /* so that a fault in it is reported, and it is not reopened */
        }
    }
}

static int batch_init(struct batch *batch, const struct clips *clips,
                      const struct clip_choice *choice, struct call *call)
{
    const int64_t *index = choice->index;
    size_t count = choice->count;
    size_t slot_count = 2;

    while (slot_count < 2 * count)
        slot_count *= 2;

    struct file **slots = (struct file **)calloc(slot_count, sizeof *slots);
    *batch = (struct batch){.windows = calloc(count + 1, sizeof *batch->windows),
                            .files = calloc(count + 1, sizeof *batch->files)};
    if (!slots || !batch->windows || !batch->files) {
        free((void *)slots);
        return call_out_of_memory(call);
    }

    int status = 0;
    for (size_t i = 0; i < count; i++) {
        const struct clip *clip = clips_at(clips, index[i]);

        if (!clip) {
            status =
                error_set(&call->error, -ERANGE, "index %" PRId64 " is out of range for %zu clips",
                          index[i], clips->count);
            break;
        }
        if (clip->rows != 0)
            batch->windows[i] = (struct gather_window){
                .file = batch_add_file(batch, slots, slot_count - 1, clips, clip->file),
                .array = &clips->arrays[clip->array],
                .first = clip->first,
                .rows = clip->rows};
    }
    use_held_files(slots, slot_count - 1, clips, choice);
    free((void *)slots);
    return status;
}

static void batch_clear(struct batch *batch)
{
    close_all(batch->files, batch->file_count);
    free(batch->files);
    free(batch->windows);
}

static int batch_open(struct batch *batch, unsigned flags, struct call *call)
{
    int status = file_open_many(batch->files, batch->file_count, flags, call);

    for (size_t i = 0; i < batch->file_count && status == 0; i++)
        if (batch->files[i].failure)
            status = file_report_failure(&batch->files[i], call);
    return status;
}

int clips_prefetch(const struct clips *clips, const struct clip_choice *choice, struct call *call)
{
    struct batch batch;

    int status = batch_init(&batch, clips, choice, call);
    if (status == 0 && batch.file_count)
        status = file_open_many(batch.files, batch.file_count, FILE_REUSE_DESCRIPTION, call);
    for (size_t i = 0; i < batch.file_count && status == 0; i++)
        status =
            batch.files[i].description && !description_can_be_saved(batch.files[i].description);
    batch_clear(&batch);
    return status;
}

int clips_measure(const struct clips *clips, const struct clip_choice *choice, int64_t *rows,
                  struct call *call)
{
    struct batch batch;
    struct view view;

    int status = batch_init(&batch, clips, choice, call);
    if (status == 0 && batch.file_count)
        status = file_open_many(batch.files, batch.file_count, 0, call);
    for (size_t i = 0; i < choice->count && status == 0; i++) {
        const struct gather_window *window = &batch.windows[i];
        bool is_readable = window->file && !window->file->failure &&
                           gather_view(window->file, window->array, 0, &view, call) == 0;

        rows[i] = is_readable ? view.dimensions[0].length : -1;
    }
    batch_clear(&batch);
    return status;
}

/*
 * Caches first the files of which a window is a large part. Reading the window and caching the file
 * afterwards would fetch that part twice.
 */
static int cache_short_clips(struct batch *batch, size_t count, const struct gather *gather,
                             struct call *call)
{
    uint64_t bytes = 0;
    bool any = false;

    for (size_t i = 0; i < gather->column_count; i++) {
        const struct gather_column *column = &gather->columns[i];
        uint64_t row = column->item_size;

        for (uint32_t axis = 0; axis < column->ndim; axis++)
            row *= (uint64_t)column->shape[axis];
        bytes += row * (uint64_t)gather->length;
    }
    for (size_t i = 0; i < count; i++) {
        const struct gather_window *window = &batch->windows[i];
        struct file *file = window->file;

        if (!file || !file->table || !file_wants_whole(file, bytes))
            continue;

        struct view view;
        if (window->array->raw ||
            (view_lookup(file, window->array->keys[0], &view) && !view.in_table)) {
            file_close(file);
            any = true;
        }
    }
    return any ? batch_open(batch, FC_WHOLE, call) : 0;
}

/* After a failed gather, opens again the files that may have changed. Returns 0 if there was one.
 */
static int reopen(struct batch *batch, struct file *culprit, int failure, struct call *call)
{
    bool any = false;

    if (culprit && !culprit->unverified)
        return file_recheck(culprit, failure, call);
    for (size_t i = 0; i < batch->file_count; i++) {
        struct file *file = &batch->files[i];

        if (culprit ? file->unverified : file->stale && (file->unverified || failure == -ESTALE)) {
            if (!file->unverified && file_count_lost_version(file, file->version, call) < 0)
                return call->error.code;
            file_close(file);
            any = true;
        }
    }
    if (!any)
        return failure;

    int status = failure == -ESTALE ? call_pause(call) : 0;
    return status < 0 ? status : batch_open(batch, 0, call);
}

int clips_gather(const struct clips *clips, const struct clip_choice *choice, const int64_t *start,
                 struct gather *gather, struct call *call)
{
    struct batch batch;

    if (clip_cache_gather(clips, choice, start, gather, call))
        return 0;

    int status = batch_init(&batch, clips, choice, call);
    for (size_t i = 0; i < choice->count && status == 0; i++)
        batch.windows[i].start = start[i];
    if (status == 0 && batch.file_count)
        status = batch_open(&batch, FILE_REUSE_DESCRIPTION, call);
    if (status == 0)
        status = cache_short_clips(&batch, choice->count, gather, call);
    while (status == 0) {
        status = gather_run(gather, batch.windows, choice->count, call);
        if (status == 0 || status == -EINTR || status == -EHOSTDOWN)
            break;
        status = reopen(&batch, gather->culprit, status, call);
    }
    batch_clear(&batch);
    return status;
}
