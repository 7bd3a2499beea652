#include "client/read/gather.h"

#include <assert.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/param.h>

#include "client/memory/report.h"
#include "client/read/fetch.h"
#include "proto/buffer.h"

struct piece {
    int64_t at; /* in the window */
    int64_t rows;
    int64_t from; /* a row of the clip, or -1 for the pad value */
    bool repeats; /* one row, over and over */
};

/* The arrays move as they grow, so a run gets its pointers into them only at the end. */
struct plan {
    struct gather *gather;
    struct call *call;
    struct copy_run *runs;
    int64_t *staged;                /* for each run, where its rows are fetched to, or -1 */
    struct table_dimension *shapes; /* `shape_room` for each run */
    size_t shape_room;
    size_t count;
    size_t capacity;
    struct fetch fetch;
};

uint32_t gather_converted_size(const char *from, const char *to)
{
    return (uint32_t)copy_converted_size(copy_type_of(from), copy_type_of(to));
}

/* The piece of a window that begins at its row `at`, in a clip of `rows` rows. */
static struct piece piece_at(const struct gather *gather, int64_t start, int64_t rows, int64_t at)
{
    struct piece piece = {.at = at, .rows = gather->length - at, .from = -1};
    int64_t row = start + at;
    int64_t available = piece.rows;

    if (rows == 0)
        return piece;

    bool is_inside = row >= 0 && row < rows;
    if (is_inside || gather->pad == FC_PAD_WRAP) {
        piece.from = is_inside ? row : (row % rows + rows) % rows;
        available = rows - piece.from;
    } else {
        if (row < 0)
            available = -row;
        piece.repeats = gather->pad == FC_PAD_EDGE;
        if (piece.repeats)
            piece.from = row < 0 ? 0 : rows - 1;
    }
    if (available < piece.rows)
        piece.rows = available;
    return piece;
}

static int reserve(struct plan *plan, size_t capacity)
{
    struct copy_run *runs = reallocarray(plan->runs, capacity, sizeof *runs);
    int64_t *staged = reallocarray(plan->staged, capacity, sizeof *staged);
    struct table_dimension *shapes =
        reallocarray(plan->shapes, capacity, plan->shape_room * sizeof *shapes);

    plan->runs = runs ? runs : plan->runs;
    plan->staged = staged ? staged : plan->staged;
    plan->shapes = shapes ? shapes : plan->shapes;
    if (!runs || !staged || !shapes)
        return call_out_of_memory(plan->call);
    plan->capacity = capacity;
    return 0;
}

/* Makes room for one more run. Returns where its shape goes, or NULL. */
static struct table_dimension *next_shape(struct plan *plan)
{
    if (plan->count == plan->capacity && reserve(plan, 2 * plan->capacity) < 0)
        return NULL;
    return &plan->shapes[plan->count * plan->shape_room];
}

/*
 * Adds the runs that copy one piece. `run` has its addresses and types. `from` has its dimensions
 * in the source, time first. A run has one outer dimension and writes the rest contiguously, so if
 * time is not first in the output, the outer dimension is the one just before time.
 */
static int add_runs(struct plan *plan, const struct gather_column *column, struct copy_run run,
                    int64_t staged, const struct table_dimension *from)
{
    uint32_t outer = column->time_axis;
    int64_t count = 1;

    assert(outer <= column->ndim);
    for (uint32_t axis = 1; axis < outer; axis++)
        count *= from[axis].length;
    run.rows = from[outer].length;
    run.from_stride = from[outer].stride;
    run.to_stride = outer ? plan->gather->length * column->time_stride : column->time_stride;
    run.ndim = column->ndim - outer + (outer > 0);

    for (int64_t i = 0; i < count; i++, run.to += run.rows * run.to_stride) {
        struct table_dimension *shape = next_shape(plan);

        if (!shape)
            return -ENOMEM;

        int64_t offset = 0;
        for (int64_t axis = (int64_t)outer - 1, rest = i; axis > 0; rest /= from[axis--].length)
            offset += rest % from[axis].length * from[axis].stride;
        if (outer)
            *shape++ = from[0];
        memcpy(shape, from + outer + 1, (column->ndim - outer) * sizeof *shape);

        plan->runs[plan->count] = run;
        if (staged < 0)
            plan->runs[plan->count].from += offset;
        plan->staged[plan->count++] = staged < 0 ? -1 : staged + offset;
    }
    return 0;
}

/* `rows` is the clip's array, with time first. It is not used for a piece of the pad value. */
static int add_piece(struct plan *plan, const struct gather_column *column, char *window,
                     struct file *file, const struct view *rows, struct piece piece)
{
    struct copy_run run = {.to = window + piece.at * column->time_stride,
                           .from = column->pad,
                           .item_size = column->item_size};
    struct view part;

    if (piece.from < 0) {
        part.dimensions[0] = (struct table_dimension){.length = piece.rows};
        for (uint32_t i = 0; i < column->ndim; i++)
            part.dimensions[i + 1] = (struct table_dimension){.length = column->shape[i]};
        return add_runs(plan, column, run, -1, part.dimensions);
    }

    memcpy(&part, rows, offsetof(struct view, dimensions) + rows->ndim * sizeof *rows->dimensions);
    view_narrow(&part, piece.from, piece.repeats ? 1 : piece.rows);
    run.from = view_data(&part, file);
    if (!run.from && fetch_add_view(&plan->fetch, file, &part, plan->call) < 0)
        return -ENOMEM;
    if (piece.repeats)
        part.dimensions[0] = (struct table_dimension){.length = piece.rows};
    run.item_size = part.item_size;
    if (strcmp(part.dtype, column->dtype) != 0) {
        run.from_type = copy_type_of(part.dtype);
        run.to_type = column->type;
    }
    return add_runs(plan, column, run, run.from ? -1 : (int64_t)part.offset, part.dimensions);
}

/* What add_piece() does, in the one run that a flat array needs. */
static int add_flat_piece(struct plan *plan, const struct gather_column *column, char *window,
                          const struct flat_array *array, struct piece piece)
{
    struct table_dimension time = {piece.rows, piece.repeats ? 0 : array->row_stride};
    struct table_dimension outer = column->time_axis ? array->row : time;
    struct table_dimension *shape = next_shape(plan);
    bool converts = array->type != column->type;

    if (!shape)
        return -ENOMEM;
    *shape = column->time_axis ? time : array->row;
    plan->runs[plan->count] = (struct copy_run){
        .to = window + piece.at * column->time_stride,
        .from = (const char *)array->data + piece.from * array->row_stride,
        .rows = outer.length,
        .to_stride = column->time_stride * (column->time_axis ? plan->gather->length : 1),
        .from_stride = outer.stride,
        .ndim = 1,
        .item_size = array->item_size,
        .from_type = converts ? array->type : COPY_RAW,
        .to_type = converts ? column->type : COPY_RAW,
    };
    plan->staged[plan->count++] = -1;
    return 0;
}

bool gather_flatten(const struct view *view, struct flat_array *array)
{
    struct table_dimension row = {1, view->item_size};

    for (uint32_t i = view->ndim - 1; i > 0; i--) {
        struct table_dimension outer = view->dimensions[i];

        if (row.length == 1 && outer.length != 1)
            row.stride = outer.stride;
        else if (outer.length != 1 && outer.stride != row.length * row.stride)
            return false;
        row.length *= outer.length;
    }
    *array = (struct flat_array){.rows = view->dimensions[0].length,
                                 .row_stride = view->dimensions[0].stride,
                                 .row = row,
                                 .item_size = view->item_size,
                                 .type = copy_type_of(view->dtype)};
    return true;
}

bool gather_takes_flat_arrays(const struct gather *gather)
{
    for (size_t i = 0; i < gather->column_count; i++)
        if (gather->columns[i].time_axis && gather->columns[i].time_axis != gather->columns[i].ndim)
            return false;
    return true;
}

int gather_view(const struct file *file, const struct array_spec *array, size_t column,
                struct view *view, struct call *call)
{
    int status = array->raw ? view_of_bytes(file, array->raw, view, call)
                            : view_find(file, array->keys[column], view, call);

    if (status < 0 || view_lead_with(view, array->axis))
        return status;
    call->subject = file->name->path;
    return error_set(&call->error, -EBADMSG, "an array of %u dimensions has no axis %d", view->ndim,
                     array->axis);
}

static bool accepts(const struct gather_column *column, const char *dtype)
{
    if (column->stored)
        return strcmp(dtype, column->stored) == 0;
    return strcmp(dtype, column->dtype) == 0 || gather_converted_size(dtype, column->dtype);
}

int gather_check_rows(const struct gather_column *column, const struct view *view,
                      struct error *error)
{
    if (!accepts(column, view->dtype))
        return error_set(error, -EBADMSG, "its dtype is %s, which cannot join a batch of %s",
                         view->dtype, column->dtype);
    if (view->ndim != column->ndim + 1)
        return error_set(error, -EBADMSG, "its rows have %u dimensions, and the batch's have %u",
                         view->ndim - 1, column->ndim);
    for (uint32_t i = 0; i < column->ndim; i++)
        if (view->dimensions[i + 1].length != column->shape[i])
            return error_set(error, -EBADMSG,
                             "dimension %u of its rows is %" PRId64 ", and the batch's is %" PRId64,
                             i, view->dimensions[i + 1].length, column->shape[i]);
    return 0;
}

/* Finds the rows that are the window's clip. `rows` is what other columns found, or -1. */
static int find_clip(const struct plan *plan, size_t column, const struct gather_window *window,
                     int64_t rows, struct view *view)
{
    struct error *error = &plan->call->error;

    int status = gather_view(window->file, window->array, column, view, plan->call);
    if (status == 0)
        status = gather_check_rows(&plan->gather->columns[column], view, error);
    if (status < 0)
        return status;

    int64_t found = view->dimensions[0].length;
    if (window->rows < 0 && rows >= 0 && found != rows)
        return error_set(error, -EBADMSG, "its arrays have both %" PRId64 " and %" PRId64 " rows",
                         rows, found);
    if (window->rows >= 0 && window->first + window->rows > found)
        return error_set(error, -EBADMSG, "it has %" PRId64 " rows, and a clip ends at %" PRId64,
                         found, window->first + window->rows);
    if (window->rows >= 0)
        view_narrow(view, window->first, window->rows);
    return 0;
}

/* Marks the rows of a window that are inside a clip of `rows` rows. */
static void write_mask(bool *mask, int64_t length, int64_t start, int64_t rows)
{
    int64_t first = MIN(MAX(-start, 0), length);
    int64_t end = MAX(MIN(rows - start, length), first);

    if (first)
        memset(mask, false, (size_t)first);
    memset(mask + first, true, (size_t)(end - first));
    if (end < length)
        memset(mask + end, false, (size_t)(length - end));
}

static int add_window(struct plan *plan, const struct gather_window *window, size_t index)
{
    const struct gather *gather = plan->gather;
    int64_t first_row = (int64_t)index * gather->length;
    uint64_t fetched = plan->fetch.size;
    int64_t rows = window->flat ? window->flat->rows : window->file ? -1 : 0;

    if (window->start < -INT64_MAX / 2 || window->start > INT64_MAX / 2)
        return error_set(&plan->call->error, -ERANGE, "a window cannot start at row %" PRId64,
                         window->start);

    for (size_t i = 0; i < gather->column_count; i++) {
        const struct gather_column *column = &gather->columns[i];
        char *to = column->to + first_row * column->row_stride;
        struct view view;

        if (window->file) {
            int status = find_clip(plan, i, window, rows, &view);

            if (status < 0)
                return status;
            rows = view.dimensions[0].length;
        }
        for (int64_t at = 0; at < gather->length;) {
            struct piece piece = piece_at(gather, window->start, rows, at);
            int status = window->flat && piece.from >= 0
                             ? add_flat_piece(plan, column, to, &window->flat[i], piece)
                             : add_piece(plan, column, to, window->file, &view, piece);

            if (status < 0)
                return status;
            at += piece.rows;
        }
    }
    if (gather->mask)
        write_mask(gather->mask + first_row, gather->length, window->start, rows);

    /*
     * An unverified description is checked only when rows are read. This window reads none, but the
     * file may have grown since, and then the window would have rows.
     */
    if (window->file && window->file->unverified && plan->fetch.size == fetched)
        return error_set(&plan->call->error, -ESTALE, "the file may have changed");
    return 0;
}

static int execute(struct plan *plan)
{
    char *fetched = plan->fetch.size ? buffer_allocate(plan->fetch.size) : NULL;

    if (plan->fetch.size && !fetched)
        return call_out_of_memory(plan->call);

    int status = fetch_run(&plan->fetch, fetched, plan->call);
    if (status == 0) {
        for (size_t i = 0; i < plan->count; i++) {
            plan->runs[i].shape = &plan->shapes[i * plan->shape_room];
            if (plan->staged[i] >= 0 && fetched)
                plan->runs[i].from = fetched + plan->staged[i];
        }
        copy_execute(plan->runs, plan->count, plan->gather->threads);
    }
    free(fetched);
    return status;
}

int gather_run(struct gather *gather, const struct gather_window *windows, size_t count,
               struct call *call)
{
    struct plan plan = {.gather = gather, .call = call, .shape_room = 1};

    gather->culprit = NULL;
    gather->hits = 0;
    for (size_t i = 0; i < gather->column_count; i++)
        if (gather->columns[i].ndim > plan.shape_room)
            plan.shape_room = gather->columns[i].ndim;

    int status = reserve(&plan, (count + count / 4) * gather->column_count + 4);
    for (size_t i = 0; i < count && status == 0; i++) {
        struct file *file = windows[i].file;

        status = add_window(&plan, &windows[i], i);
        if (status < 0 && file) {
            gather->culprit = file;
            call->subject = file->name->path;
        }
        gather->hits += windows[i].flat || (file && file_is_hit(file));
    }
    if (status == 0)
        status = execute(&plan);
    if (status == 0)
        report_hits(gather->hits);

    fetch_clear(&plan.fetch);
    free(plan.shapes);
    free(plan.staged);
    free(plan.runs);
    return status;
}
