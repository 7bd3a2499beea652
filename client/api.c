/* The functions of featurecache.h for files, slices and batches. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "client/memory/report.h"
#include "client/read/fetch.h"
#include "client/read/gather.h"

enum {
    OPEN_FLAGS = FC_WHOLE | FC_CHECK,
    OPEN_BATCH = 256,
};

_Static_assert(FC_MAX_DIMENSIONS - TABLE_MAX_DIMENSIONS == 0, "one limit");

struct fc_file {
    struct file file;
    struct name name;
    unsigned flags; /* from fc_open(); FC_NO_WAIT and FC_NO_START also apply to reads */
};

const char *fc_version(void)
{
    return FEATURECACHE_VERSION;
}

static int handle_new(const char *path, struct fc_file **made, struct call *call)
{
    struct fc_file *handle = malloc(sizeof *handle);

    call->subject = path;
    if (!handle)
        return call_out_of_memory(call);

    int status = name_init(&handle->name, path, &call->error);
    if (status < 0) {
        free(handle);
        return status;
    }
    handle->file = (struct file){.name = &handle->name};
    handle->flags = call->flags;
    *made = handle;
    return 0;
}

void fc_close(struct fc_file *file)
{
    if (!file)
        return;
    file_close(&file->file);
    name_clear(&file->name);
    free(file);
}

int fc_open(const char *path, unsigned flags, struct fc_file **file, struct fc_error *error)
{
    struct fc_file *handle = NULL;
    struct call call;

    call_init(&call, flags);
    int status = handle_new(path, &handle, &call);
    if (handle)
        status = file_open(&handle->file, flags & OPEN_FLAGS, &call);
    *file = status == 0 ? handle : NULL;
    if (call_finish(&call, status, error) < 0)
        fc_close(handle);
    return status;
}

struct visit {
    fc_visitor *visitor;
    void *context;
    const char *const *paths;
    struct fc_file *handles[OPEN_BATCH]; /* NULL if the path is invalid or memory ran out */
    struct file files[OPEN_BATCH];
};

static void hand_over(const struct visit *visit, size_t index, struct fc_file *handle)
{
    struct fc_error failure;
    struct call call;
    int status = 0;

    call_init(&call, 0);
    if (!handle) {
        char resolved[PATH_MAX];

        call.subject = visit->paths[index];
        status = name_resolve(call.subject, resolved, &call.error);
        if (status >= 0)
            status = call_out_of_memory(&call);
    } else if (handle->file.failure) {
        status = file_report_failure(&handle->file, &call);
    }
    if (call_finish(&call, status, &failure) < 0) {
        fc_close(handle);
        visit->visitor(visit->context, index, NULL, &failure);
    } else {
        visit->visitor(visit->context, index, handle, NULL);
    }
}

static int open_batch(struct visit *visit, size_t first, size_t count, unsigned flags,
                      struct fc_error *error)
{
    struct call call;

    call_init(&call, flags);
    for (size_t i = 0; i < count; i++) {
        visit->handles[i] = NULL;
        int status = handle_new(visit->paths[first + i], &visit->handles[i], &call);
        visit->files[i] =
            visit->handles[i] ? visit->handles[i]->file : (struct file){.failure = status};
    }

    int status = file_open_many(visit->files, count, flags & OPEN_FLAGS, &call);
    call_finish(&call, status, error);
    for (size_t i = 0; i < count; i++) {
        if (visit->handles[i])
            visit->handles[i]->file = visit->files[i];
        if (status == 0)
            hand_over(visit, first + i, visit->handles[i]);
        else
            fc_close(visit->handles[i]);
    }
    return status;
}

int fc_open_many(const char *const *paths, size_t count, unsigned flags, fc_visitor *visitor,
                 void *context, struct fc_error *error)
{
    struct visit visit = {.visitor = visitor, .context = context, .paths = paths};
    int status = 0;

    for (size_t first = 0; first < count && status == 0; first += OPEN_BATCH)
        status = open_batch(&visit, first, count - first < OPEN_BATCH ? count - first : OPEN_BATCH,
                            flags, error);
    return status;
}

uint64_t fc_size(const struct fc_file *file)
{
    return file->file.version->size;
}

const char *fc_format(const struct fc_file *file)
{
    return file_format(&file->file);
}

const void *fc_bytes(const struct fc_file *file)
{
    return file->file.bytes;
}

static void call_about(struct call *call, const struct fc_file *file)
{
    call_init(call, file->flags);
    call->subject = file->name.path;
}

int fc_read(struct fc_file *file, uint64_t offset, size_t length, void *to, struct fc_error *error)
{
    struct call call;

    call_about(&call, file);
    report_hits(file_is_hit(&file->file));
    return call_finish(&call, fetch_bytes(&file->file, offset, length, to, &call), error);
}

int fc_keys(const struct fc_file *file, char ***keys, struct fc_error *error)
{
    struct call call;

    call_about(&call, file);
    return call_finish(&call, view_keys(&file->file, false, keys, &call), error);
}

static void publish(const struct view *view, struct fc_array *array)
{
    array->dtype = view->dtype;
    array->item_size = view->item_size;
    array->ndim = view->ndim;
    for (uint32_t i = 0; i < view->ndim; i++) {
        array->shape[i] = view->dimensions[i].length;
        array->strides[i] = view->dimensions[i].stride;
    }
}

int fc_describe(const struct fc_file *file, const char *key, struct fc_array *array,
                struct fc_error *error)
{
    struct call call;
    struct view view;

    call_about(&call, file);
    int status = view_find(&file->file, key, &view, &call);
    if (status == 0)
        publish(&view, array);
    return call_finish(&call, status, error);
}

static int copy_slice(struct file *file, struct view *view, struct fc_slice *slice,
                      struct call *call)
{
    struct fetch fetch = {0};

    int status = fetch_add_view(&fetch, file, view, call);
    if (status == 0) {
        slice->data = slice->copy = malloc(fetch.size + 1);
        status = slice->copy ? fetch_run(&fetch, slice->copy, call) : call_out_of_memory(call);
    }
    fetch_clear(&fetch);
    if (status < 0)
        fc_slice_release(slice);
    return status;
}

static int take_slice(struct file *file, const char *key, int64_t start, int64_t stop,
                      struct fc_slice *slice, struct call *call)
{
    struct view view;

    int status = view_find(file, key, &view, call);
    if (status < 0)
        return status;
    if (view.ndim == 0)
        view.dimensions[view.ndim++] = (struct table_dimension){1, view.item_size};
    if (start < 0 || stop < start || stop > view.dimensions[0].length)
        return error_set(&call->error, -ERANGE,
                         "rows %" PRId64 " to %" PRId64 " are not within its %" PRId64, start, stop,
                         view.dimensions[0].length);

    view_narrow(&view, start, stop - start);
    slice->data = view_data(&view, file);
    if (!slice->data)
        status = copy_slice(file, &view, slice, call);
    publish(&view, &slice->array);
    report_hits(file_is_hit(file));
    return status;
}

int fc_slice(struct fc_file *file, const char *key, int64_t start, int64_t stop,
             struct fc_slice *slice, struct fc_error *error)
{
    struct call call;

    call_about(&call, file);
    slice->data = slice->copy = NULL;
    return call_finish(&call, take_slice(&file->file, key, start, stop, slice, &call), error);
}

void fc_slice_release(struct fc_slice *slice)
{
    free(slice->copy);
    slice->data = slice->copy = NULL;
}

/* Takes the dtype and the shape of a row from `file`, which is that of the first window. */
static int make_column(const struct file *file, size_t count, const struct fc_batch *batch,
                       struct gather_column *column, struct call *call)
{
    const struct array_spec array = {.keys = &batch->key, .axis = batch->axis};
    struct view view;

    int status = gather_view(file, &array, 0, &view, call);
    if (status < 0)
        return status;

    bool converts = batch->dtype && strcmp(batch->dtype, view.dtype) != 0;
    *column = (struct gather_column){
        .dtype = converts ? batch->dtype : view.dtype,
        .item_size = converts ? gather_converted_size(view.dtype, batch->dtype) : view.item_size,
        .stored = batch->dtype ? NULL : view.dtype,
        .ndim = view.ndim - 1,
        .to = batch->out,
        .pad = batch->pad_value,
    };
    column->type = copy_type_of(column->dtype);
    if (converts && !column->item_size)
        return error_set(&call->error, -EINVAL, "cannot convert %s to %s", view.dtype,
                         batch->dtype);

    size_t needed = column->item_size;
    bool overflows = batch->length < 0;
    for (uint32_t i = 0; i < column->ndim; i++) {
        column->shape[i] = view.dimensions[i + 1].length;
        overflows |= __builtin_mul_overflow(needed, column->shape[i], &needed);
    }
    column->row_stride = column->time_stride = (int64_t)needed;
    overflows |= __builtin_mul_overflow(needed, batch->length, &needed);
    overflows |= __builtin_mul_overflow(needed, count, &needed);
    if (overflows || needed > batch->out_size)
        return error_set(&call->error, -EINVAL,
                         "%zu windows of %" PRId64 " rows of %" PRId64 " bytes do not fit in %zu",
                         count, batch->length, column->row_stride, batch->out_size);
    return 0;
}

static int gather_column(const struct fc_window *windows, size_t count,
                         const struct fc_batch *batch, struct gather_column *column,
                         struct call *call)
{
    struct gather gather = {.columns = column,
                            .column_count = 1,
                            .length = batch->length,
                            .pad = batch->pad,
                            .mask = batch->mask,
                            .threads = batch->threads};
    const struct array_spec array = {.keys = &batch->key, .axis = batch->axis};
    struct gather_window *inner = calloc(count, sizeof *inner);
    void *zero = calloc(1, column->item_size + 1);
    int status;

    if (!column->pad)
        column->pad = zero;
    if (inner && zero) {
        for (size_t i = 0; i < count; i++)
            inner[i] = (struct gather_window){.file = &windows[i].file->file,
                                              .array = &array,
                                              .rows = -1,
                                              .start = windows[i].start};
        status = gather_run(&gather, inner, count, call);
    } else {
        status = call_out_of_memory(call);
    }
    free(zero);
    free(inner);
    return status;
}

int fc_gather(const struct fc_window *windows, size_t count, const struct fc_batch *batch,
              struct fc_error *error)
{
    struct gather_column column;
    struct call call;

    if (count == 0)
        return 0;
    call_about(&call, windows[0].file);

    int status = make_column(&windows[0].file->file, count, batch, &column, &call);
    if (status == 0)
        status = gather_column(windows, count, batch, &column, &call);
    return call_finish(&call, status, error);
}
