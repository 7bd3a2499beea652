/*
 * The dtype, offset, shape and strides of an array, or of a rectangular part of one. The data
 * itself may be mapped or not.
 */
#pragma once

#include "client/read/file.h"

struct view {
    const char *dtype;
    uint64_t offset;
    uint32_t item_size;
    uint32_t ndim;
    bool in_table;
    struct table_dimension dimensions[TABLE_MAX_DIMENSIONS];
};

/* What a file with no header holds: a C-contiguous array. */
struct raw_layout {
    const char *dtype;
    uint32_t item_size;
    uint32_t ndim;
    int64_t shape[TABLE_MAX_DIMENSIONS];
    int open_axis; /* the dimension that is as long as the file allows, or -1 */
    uint64_t offset;
};

/* A NULL key means the file's only array. False if there is no such array; no error is set. */
bool view_lookup(const struct file *file, const char *key, struct view *view);

int view_find(const struct file *file, const char *key, struct view *view, struct call *call);

int view_of_bytes(const struct file *file, const struct raw_layout *raw, struct view *view,
                  struct call *call);

/* NULL if the elements have to be fetched. */
static inline const char *view_data(const struct view *view, const struct file *file)
{
    const char *base = view->in_table ? (const char *)file->table : file->bytes;

    return base ? base + view->offset : NULL;
}

/* Brings `axis`, which counts from the end if negative, to the front. False if there is none. */
bool view_lead_with(struct view *view, int axis);

/* Keeps `count` rows from `first`. */
static inline void view_narrow(struct view *view, int64_t first, int64_t count)
{
    if (count)
        view->offset += (uint64_t)(first * view->dimensions[0].stride);
    view->dimensions[0].length = count;
}

bool view_is_empty(const struct view *view);

/* As fc_keys(). With `as_stored`, TABLE_KEY_SEPARATOR stays between the parts of a key. */
int view_keys(const struct file *file, bool as_stored, char ***listed, struct call *call);
