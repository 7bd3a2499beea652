#include "client/read/clips.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

enum { PEEK_BATCH = 4096 };

/* The windows of one batch, and the files that they are in. */
struct draw {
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

static int draw_init(struct draw *draw, const struct clips *clips, const int64_t *index,
                     size_t count, struct call *call)
{
    int64_t total = (int64_t)clips->count;

    *draw = (struct draw){.windows = calloc(count + 1, sizeof *draw->windows),
                          .files = calloc(count + 1, sizeof *draw->files)};
    if (!draw->windows || !draw->files)
        return call_out_of_memory(call);

    for (size_t i = 0; i < count; i++) {
        int64_t given = index[i];
        int64_t clip = given < 0 ? given + total : given;

        if (clip < 0 || clip >= total)
            return error_set(&call->error, -ERANGE,
                             "index %" PRId64 " is out of range for %" PRId64 " clips", given,
                             total);

        struct clip_span span = clips->spans ? clips->spans[clip] : (struct clip_span){.rows = -1};
        if (span.rows == 0)
            continue;
        if (clips->name_count > 1 || draw->file_count == 0)
            draw->files[draw->file_count++].name = &clips->names[clips->name_count > 1 ? clip : 0];
        draw->windows[i] = (struct gather_window){
            .file = &draw->files[draw->file_count - 1], .first = span.first, .rows = span.rows};
    }
    return 0;
}

static void draw_clear(struct draw *draw)
{
    close_all(draw->files, draw->file_count);
    free(draw->files);
    free(draw->windows);
}

static int draw_open(struct draw *draw, unsigned flags, struct call *call)
{
    int status = file_open_many(draw->files, draw->file_count, flags, call);

    for (size_t i = 0; i < draw->file_count && status == 0; i++)
        if (draw->files[i].failure)
            status = file_report_failure(&draw->files[i], call);
    return status;
}

int clips_prefetch(const struct clips *clips, const int64_t *index, size_t count, struct call *call)
{
    struct draw draw;

    int status = draw_init(&draw, clips, index, count, call);
    if (status == 0 && draw.file_count)
        status = file_open_many(draw.files, draw.file_count, FILE_REUSE_DESCRIPTION, call);
    draw_clear(&draw);
    return status;
}

int clips_measure(const struct clips *clips, const int64_t *index, size_t count, const char *key,
                  int axis, int64_t *rows, struct call *call)
{
    struct draw draw;
    struct view view;

    int status = draw_init(&draw, clips, index, count, call);
    if (status == 0 && draw.file_count)
        status = file_open_many(draw.files, draw.file_count, 0, call);
    for (size_t i = 0; i < count && status == 0; i++) {
        const struct file *file = draw.windows[i].file;
        bool sound = file && !file->failure && gather_view(file, key, axis, &view, call) == 0;

        rows[i] = sound ? view.dimensions[0].length : -1;
    }
    draw_clear(&draw);
    return status;
}

/* Rows and then the fill behind them would fetch much of a short clip twice. */
static int cache_short_clips(struct draw *draw, const struct gather *gather, struct call *call)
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
    for (size_t i = 0; i < draw->file_count; i++) {
        struct file *file = &draw->files[i];
        const struct table_array *array =
            file_wants_whole(file, bytes) ? view_lookup(file, gather->columns[0].key) : NULL;

        if (array && array->place == TABLE_IN_FILE) {
            file_close(file);
            any = true;
        }
    }
    return any ? draw_open(draw, FC_WHOLE, call) : 0;
}

/* After a failed gather, opens again whichever files may do better. Returns 0 if there was one. */
static int reopen(struct draw *draw, struct file *culprit, int failure, struct call *call)
{
    bool any = false;

    if (culprit && !culprit->unverified) {
        /* It may have been cached while it was half written. */
        if (failure != -EBADMSG || culprit->checked)
            return failure;
        file_close(culprit);
        return file_open(culprit, FC_CHECK, call);
    }
    for (size_t i = 0; i < draw->file_count; i++) {
        struct file *file = &draw->files[i];

        if (culprit ? file->unverified : file->stale && (file->unverified || failure == -ESTALE)) {
            file_close(file);
            any = true;
        }
    }
    if (!any)
        return failure;

    int status = failure == -ESTALE ? call_pause(call) : 0;
    return status < 0 ? status : draw_open(draw, 0, call);
}

int clips_gather(const struct clips *clips, const int64_t *index, const int64_t *start,
                 size_t count, struct gather *gather, struct call *call)
{
    struct draw draw;

    int status = draw_init(&draw, clips, index, count, call);
    for (size_t i = 0; i < count && status == 0; i++)
        draw.windows[i].start = start[i];
    if (status == 0 && draw.file_count)
        status = draw_open(&draw, FILE_REUSE_DESCRIPTION, call);
    if (status == 0)
        status = cache_short_clips(&draw, gather, call);
    while (status == 0) {
        status = gather_run(gather, draw.windows, count, call);
        if (status == 0 || status == -EINTR || status == -EHOSTDOWN)
            break;
        status = reopen(&draw, gather->culprit, status, call);
    }
    draw_clear(&draw);
    return status;
}
