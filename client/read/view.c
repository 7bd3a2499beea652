#include "client/read/view.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { LISTED_KEYS_SIZE = 512 };

static bool find_only(const struct table *table, struct table_item *item)
{
    uint64_t offset = table->array_count == 1 ? table->arrays : table_trailer(table).whole;
    const struct table_array *array = table_at(table, offset);

    if (offset)
        *item = (struct table_item){array, array->offset, 0};
    return offset;
}

bool view_lookup(const struct file *file, const char *key, struct view *view)
{
    const struct table *table = file->table;
    struct table_item item;

    if (!(key ? table_find_item(table, key, &item) : find_only(table, &item)))
        return false;

    const struct table_array *array = item.array;
    const struct table_dimension *dimensions = table_at(table, array->dimensions);
    view->dtype = table_at(table, array->dtype);
    view->offset = item.offset;
    view->item_size = array->item_size;
    view->in_table = array->place == TABLE_IN_TABLE;
    view->ndim = 0;
    for (uint32_t i = 0; i < array->ndim; i++)
        if (!(item.indexed_axes >> i & 1))
            view->dimensions[view->ndim++] = dimensions[i];
    return true;
}

static void show_separators(char *text)
{
    for (char *at = text; (at = strchr(at, TABLE_KEY_SEPARATOR));)
        *at = '/';
}

static void list_keys(const struct table *table, char *text, size_t size)
{
    struct table_trailer trailer = table_trailer(table);
    const struct table_array *arrays = table_at(table, trailer.arrays);
    size_t length = 0;

    for (uint32_t i = 0; i < trailer.array_count; i++) {
        const char *key = table_at(table, arrays[i].key);
        const char *comma = i ? ", " : "";

        if (length + strlen(key) + sizeof ", '', and 4294967295 more" > size) {
            snprintf(text + length, size - length, "%sand %u more", comma, trailer.array_count - i);
            break;
        }
        length += (size_t)snprintf(text + length, size - length, "%s'%s'", comma, key);
    }
}

static int explain_absence(const struct file *file, const char *key, struct call *call)
{
    const struct table *table = file->table;
    uint32_t count = table_trailer(table).array_count;
    struct error *error = &call->error;
    char keys[LISTED_KEYS_SIZE] = "none";

    /* The array may be inside the part of the file that is refused. */
    const char *refusal = table->refusal ? table_at(table, table->refusal) : "";
    const char *also = table->refusal ? "; " : "";
    int code = table->refusal ? -EBADMSG : -ENOKEY;

    call->subject = file->name->path;
    if (table->refusal && !count)
        return error_set(error, table->format == TABLE_NO_MEMORY ? -ENOMEM : code, "%s", refusal);
    list_keys(table, keys, sizeof keys);
    if (key)
        error_set(error, code, "no array '%s'; its keys are %s%s%s", key, keys, also, refusal);
    else if (count)
        error_set(error, code, "holds %u arrays, so name one of %s%s%s", count, keys, also,
                  refusal);
    else
        error_set(error, code, "holds no array");
    show_separators(error->text);
    return code;
}

int view_find(const struct file *file, const char *key, struct view *view, struct call *call)
{
    return view_lookup(file, key, view) ? 0 : explain_absence(file, key, call);
}

static int explain_misfit(const struct file *file, const struct raw_layout *raw, struct call *call)
{
    char shape[TABLE_MAX_DIMENSIONS * sizeof ", 9223372036854775807"] = "";
    char *end = shape;

    for (int i = 0; i < (int)raw->ndim; i++)
        end += sprintf(end, "%s%" PRId64, i ? ", " : "", i == raw->open_axis ? -1 : raw->shape[i]);
    call->subject = file->name->path;
    return error_set(&call->error, -EBADMSG,
                     "its %" PRIu64 " bytes do not hold %s of shape (%s) from offset %" PRIu64,
                     file->version->size, raw->dtype, shape, raw->offset);
}

int view_of_bytes(const struct file *file, const struct raw_layout *raw, struct view *view,
                  struct call *call)
{
    uint64_t size = file->version->size;
    uint64_t needed = raw->item_size;
    bool fits = raw->offset <= size;

    for (int i = 0; i < (int)raw->ndim; i++)
        if (i != raw->open_axis && __builtin_mul_overflow(needed, raw->shape[i], &needed))
            fits = false;

    uint64_t room = size - raw->offset;
    if (!fits || (raw->open_axis < 0 ? needed > room : !needed || room % needed))
        return explain_misfit(file, raw, call);

    *view = (struct view){
        .dtype = raw->dtype, .offset = raw->offset, .item_size = raw->item_size, .ndim = raw->ndim};
    uint64_t stride = raw->item_size;
    for (int i = (int)raw->ndim - 1; i >= 0; i--) {
        int64_t length = i == raw->open_axis ? (int64_t)(room / needed) : raw->shape[i];

        view->dimensions[i] = (struct table_dimension){length, (int64_t)stride};
        stride *= (uint64_t)length;
    }
    return 0;
}

bool view_lead_with(struct view *view, int axis)
{
    if (axis < 0)
        axis += (int)view->ndim;
    if (axis < 0 || axis >= (int)view->ndim)
        return false;

    struct table_dimension time = view->dimensions[axis];
    for (; axis > 0; axis--)
        view->dimensions[axis] = view->dimensions[axis - 1];
    view->dimensions[0] = time;
    return true;
}

bool view_is_empty(const struct view *view)
{
    for (uint32_t i = 0; i < view->ndim; i++)
        if (view->dimensions[i].length == 0)
            return true;
    return view->item_size == 0;
}

int view_keys(const struct file *file, bool as_stored, char ***listed, struct call *call)
{
    const struct table *table = file->table;
    struct table_trailer trailer = table_trailer(table);
    const struct table_array *arrays = table_at(table, trailer.arrays);
    size_t size = ((size_t)trailer.array_count + 1) * sizeof(char *);

    if (table->refusal && !trailer.array_count)
        return explain_absence(file, NULL, call);
    for (uint32_t i = 0; i < trailer.array_count; i++)
        size += strlen(table_at(table, arrays[i].key)) + 1;

    char **keys = (char **)malloc(size);
    if (!keys)
        return call_out_of_memory(call);

    char *text = (char *)(keys + trailer.array_count + 1);
    for (uint32_t i = 0; i < trailer.array_count; i++) {
        keys[i] = text;
        text = stpcpy(text, table_at(table, arrays[i].key)) + 1;
        if (!as_stored)
            show_separators(keys[i]);
    }
    keys[trailer.array_count] = NULL;
    *listed = keys;
    return 0;
}
