#include "tools/featurectl/verbs/info/file_kinds.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "tools/featurectl/base/field.h"

/*
 * Files that differ only in the lengths of their axes. A group is split into kinds after all files
 * are added, because only then can the time axes be found.
 */
struct file_group {
    json_t *first;     /* as file_kinds_add() got it */
    size_t axis_count; /* of all its arrays together */
    struct member {
        char *path;
        uint64_t size;
        int64_t *lengths;
    } *members;
    size_t count;
};

struct file_kinds {
    json_t *numbers; /* the index of each group, by signature */
    struct file_group *groups;
    size_t count;
};

struct file_kinds *file_kinds_new(void)
{
    struct file_kinds *file_kinds = alloc_one(struct file_kinds);

    file_kinds->numbers = json_object();
    return file_kinds;
}

void file_kinds_free(struct file_kinds *file_kinds)
{
    for (size_t i = 0; i < file_kinds->count; i++) {
        struct file_group *group = &file_kinds->groups[i];

        for (size_t j = 0; j < group->count; j++) {
            free(group->members[j].path);
            free(group->members[j].lengths);
        }
        free(group->members);
        json_decref(group->first);
    }
    free(file_kinds->groups);
    json_decref(file_kinds->numbers);
    free(file_kinds);
}

const char *file_kinds_extension(const char *path)
{
    const char *dot = strrchr(path, '.');

    return dot && !strchr(dot, '/') ? dot : "";
}

static int by_key(const void *a, const void *b)
{
    return strcmp(field_text(*(json_t *const *)a, "key"), field_text(*(json_t *const *)b, "key"));
}

static int by_files(const void *a, const void *b)
{
    const json_t *first = *(json_t *const *)a;
    const json_t *second = *(json_t *const *)b;

    if (field_count(first, "files") != field_count(second, "files"))
        return field_count(first, "files") > field_count(second, "files") ? -1 : 1;
    return strcmp(field_text(first, "example"), field_text(second, "example"));
}

static struct file_group *find_group(struct file_kinds *file_kinds, const char *path, json_t *file)
{
    json_auto_t *traits =
        json_pack("[os]", json_text(file_kinds_extension(path)), field_text(file, "format"));
    const json_t *array;
    size_t axis_count = 0;
    size_t i;

    json_array_foreach (json_object_get(file, "arrays"), i, array) {
        size_t rank = json_array_size(json_object_get(array, "shape"));

        json_array_append_new(traits, json_pack("[ssi]", field_text(array, "key"),
                                                field_text(array, "dtype"), (int)rank));
        axis_count += rank;
    }

    char *signature = alloc_check(json_dumps(traits, JSON_COMPACT));
    if (!json_object_get(file_kinds->numbers, signature)) {
        field_add(file_kinds->numbers, signature, file_kinds->count);
        file_kinds->groups =
            alloc_grow(file_kinds->groups, file_kinds->count, sizeof *file_kinds->groups);
        file_kinds->groups[file_kinds->count++] =
            (struct file_group){.first = json_incref(file), .axis_count = axis_count};
    }
    struct file_group *group = &file_kinds->groups[field_count(file_kinds->numbers, signature)];
    free(signature);
    return group;
}

void file_kinds_add(struct file_kinds *file_kinds, const char *path, json_t *file)
{
    /* Sort by key, so that the order of the keys in a file does not affect its kind. */
    field_sort(json_object_get(file, "arrays"), by_key);

    struct file_group *group = find_group(file_kinds, path, file);
    int64_t *lengths = alloc_zeroed(group->axis_count, sizeof *lengths);
    const json_t *array;
    const json_t *length;
    size_t axis = 0;
    size_t i;
    size_t j;

    json_array_foreach (json_object_get(file, "arrays"), i, array)
        json_array_foreach (json_object_get(array, "shape"), j, length)
            lengths[axis++] = json_integer_value(length);
    group->members = alloc_grow(group->members, group->count, sizeof *group->members);
    group->members[group->count++] =
        (struct member){alloc_string(path), field_count(file, "size"), lengths};
}

/*
 * Whether most files have the same length on this axis. The Boyer-Moore majority vote finds the
 * only candidate, and a second pass counts it.
 */
static bool most_agree(const struct file_group *group, size_t axis)
{
    int64_t leader = 0;
    size_t lead = 0;
    size_t votes = 0;

    for (size_t i = 0; i < group->count; i++) {
        if (!lead)
            leader = group->members[i].lengths[axis];
        lead = group->members[i].lengths[axis] == leader ? lead + 1 : lead - 1;
    }
    for (size_t i = 0; i < group->count; i++)
        votes += group->members[i].lengths[axis] == leader;
    return 2 * votes > group->count;
}

static bool *find_time_axes(const struct file_group *group)
{
    bool *is_time = alloc_zeroed(group->axis_count, sizeof *is_time);
    const json_t *array;
    size_t first = 0;
    size_t i;

    json_array_foreach (json_object_get(group->first, "arrays"), i, array) {
        size_t end = first + json_array_size(json_object_get(array, "shape"));
        size_t axis = first;

        while (axis < end && most_agree(group, axis))
            axis++;
        if (first < end)
            is_time[axis < end ? axis : first] = true;
        first = end;
    }
    return is_time;
}

/* Extends a length, or a range [least, most], so that it includes `length`. */
static void widen(json_t *shape, size_t axis, json_int_t length)
{
    const json_t *known = json_array_get(shape, axis);
    json_int_t least = json_integer_value(json_is_array(known) ? json_array_get(known, 0) : known);
    json_int_t most = json_is_array(known) ? json_integer_value(json_array_get(known, 1)) : least;

    if (length < least || length > most)
        json_array_set_new(
            shape, axis,
            json_pack("[II]", length < least ? length : least, length > most ? length : most));
}

static void join_kind(json_t *kind, const struct file_group *group, const struct member *member)
{
    bool is_first = !json_object_size(kind);
    const int64_t *length = member->lengths;
    const json_t *array;
    size_t i;

    if (is_first)
        json_object_update_new(
            kind,
            json_pack("{so ss so so s[]}", "extension",
                      json_text(file_kinds_extension(member->path)), "format",
                      field_text(group->first, "format"), "example", json_text(member->path),
                      "arrays", json_deep_copy(json_object_get(group->first, "arrays")), "unlike"));
    json_array_foreach (json_object_get(kind, "arrays"), i, array) {
        json_t *shape = json_object_get(array, "shape");

        for (size_t axis = 0; axis < json_array_size(shape); axis++, length++) {
            if (is_first)
                json_array_set_new(shape, axis, json_integer(*length));
            widen(shape, axis, *length);
        }
    }
    field_add(kind, "files", 1);
    field_add(kind, "bytes", member->size);
    json_array_append_new(json_object_get(kind, "unlike"), json_text(member->path));
}

static void split_group(const struct file_group *group, json_t *kinds)
{
    json_auto_t *by_shape = json_object();
    bool *is_time = find_time_axes(group);
    int64_t *fixed = alloc_zeroed(group->axis_count, sizeof *fixed);
    size_t size = group->axis_count * sizeof *fixed;

    for (size_t i = 0; i < group->count; i++) {
        for (size_t axis = 0; axis < group->axis_count; axis++)
            fixed[axis] = is_time[axis] ? 0 : group->members[i].lengths[axis];

        json_t *kind = json_object_getn(by_shape, (const char *)fixed, size);
        if (!kind) {
            kind = json_object();
            json_array_append(kinds, kind);
            json_object_setn_new_nocheck(by_shape, (const char *)fixed, size, kind);
        }
        join_kind(kind, group, &group->members[i]);
    }
    free(fixed);
    free(is_time);
}

json_t *file_kinds_to_json(const struct file_kinds *file_kinds)
{
    /* by extension, the file count of its most common kind */
    json_auto_t *commonest = json_object();
    json_t *kinds = json_array();
    json_t *kind;
    size_t i;

    for (i = 0; i < file_kinds->count; i++)
        split_group(&file_kinds->groups[i], kinds);
    field_sort(kinds, by_files);
    json_array_foreach (kinds, i, kind) {
        const char *extension = field_text(kind, "extension");

        if (!field_count(commonest, extension))
            field_add(commonest, extension, field_count(kind, "files"));
        if (2 * field_count(kind, "files") > field_count(commonest, extension))
            json_object_del(kind, "unlike");
    }
    return kinds;
}
