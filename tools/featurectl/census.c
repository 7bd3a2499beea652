#include "tools/featurectl/census.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/alloc.h"
#include "tools/featurectl/field.h"

/* Files that differ at most in their lengths. Which axis is time shows only once all are in. */
struct family {
    json_t *first;     /* as census_add() got it */
    size_t axis_count; /* of all its arrays together */
    struct member {
        char *path;
        uint64_t size;
        int64_t *lengths;
    } *members;
    size_t count;
};

struct census {
    json_t *numbers; /* of the families, by signature */
    struct family *families;
    size_t count;
};

struct census *census_new(void)
{
    struct census *census = alloc_one(struct census);

    census->numbers = json_object();
    return census;
}

void census_free(struct census *census)
{
    for (size_t i = 0; i < census->count; i++) {
        struct family *family = &census->families[i];

        for (size_t j = 0; j < family->count; j++) {
            free(family->members[j].path);
            free(family->members[j].lengths);
        }
        free(family->members);
        json_decref(family->first);
    }
    free(census->families);
    json_decref(census->numbers);
    free(census);
}

const char *census_extension(const char *path)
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

static void sort(json_t *array, int (*compare)(const void *, const void *))
{
    size_t count = json_array_size(array);
    json_t **items = alloc_zeroed(count, sizeof *items);

    for (size_t i = 0; i < count; i++)
        items[i] = json_incref(json_array_get(array, i));
    qsort(items, count, sizeof *items, compare);
    for (size_t i = 0; i < count; i++)
        json_array_set_new(array, i, items[i]);
    free(items);
}

static struct family *find_family(struct census *census, const char *path, json_t *file)
{
    json_auto_t *traits =
        json_pack("[os]", json_text(census_extension(path)), field_text(file, "format"));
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
    if (!json_object_get(census->numbers, signature)) {
        field_add(census->numbers, signature, census->count);
        census->families = alloc_grow(census->families, census->count, sizeof *census->families);
        census->families[census->count++] =
            (struct family){.first = json_incref(file), .axis_count = axis_count};
    }
    struct family *family = &census->families[field_count(census->numbers, signature)];
    free(signature);
    return family;
}

void census_add(struct census *census, const char *path, json_t *file)
{
    /* The order in which a writer happened to store its keys makes no difference to a reader. */
    sort(json_object_get(file, "arrays"), by_key);

    struct family *family = find_family(census, path, file);
    int64_t *lengths = alloc_zeroed(family->axis_count, sizeof *lengths);
    const json_t *array;
    const json_t *length;
    size_t axis = 0;
    size_t i;
    size_t j;

    json_array_foreach (json_object_get(file, "arrays"), i, array)
        json_array_foreach (json_object_get(array, "shape"), j, length)
            lengths[axis++] = json_integer_value(length);
    family->members = alloc_grow(family->members, family->count, sizeof *family->members);
    family->members[family->count++] =
        (struct member){alloc_string(path), field_count(file, "size"), lengths};
}

/* Boyer and Moore's vote finds the only length that can have a majority, and a count checks it. */
static bool most_agree(const struct family *family, size_t axis)
{
    int64_t leader = 0;
    size_t lead = 0;
    size_t votes = 0;

    for (size_t i = 0; i < family->count; i++) {
        if (!lead)
            leader = family->members[i].lengths[axis];
        lead = family->members[i].lengths[axis] == leader ? lead + 1 : lead - 1;
    }
    for (size_t i = 0; i < family->count; i++)
        votes += family->members[i].lengths[axis] == leader;
    return 2 * votes > family->count;
}

static bool *find_time_axes(const struct family *family)
{
    bool *is_time = alloc_zeroed(family->axis_count, sizeof *is_time);
    const json_t *array;
    size_t first = 0;
    size_t i;

    json_array_foreach (json_object_get(family->first, "arrays"), i, array) {
        size_t end = first + json_array_size(json_object_get(array, "shape"));
        size_t axis = first;

        while (axis < end && most_agree(family, axis))
            axis++;
        if (first < end)
            is_time[axis < end ? axis : first] = true;
        first = end;
    }
    return is_time;
}

/* Stretches a length, or a [least, most], to take in another. */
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

static void join_kind(json_t *kind, const struct family *family, const struct member *member)
{
    bool is_first = !json_object_size(kind);
    const int64_t *length = member->lengths;
    const json_t *array;
    size_t i;

    if (is_first)
        json_object_update_new(
            kind,
            json_pack("{so ss so so s[]}", "extension", json_text(census_extension(member->path)),
                      "format", field_text(family->first, "format"), "example",
                      json_text(member->path), "arrays",
                      json_deep_copy(json_object_get(family->first, "arrays")), "unlike"));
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

static void split_family(const struct family *family, json_t *kinds)
{
    json_auto_t *by_shape = json_object();
    bool *is_time = find_time_axes(family);
    int64_t *fixed = alloc_zeroed(family->axis_count, sizeof *fixed);
    size_t size = family->axis_count * sizeof *fixed;

    for (size_t i = 0; i < family->count; i++) {
        for (size_t axis = 0; axis < family->axis_count; axis++)
            fixed[axis] = is_time[axis] ? 0 : family->members[i].lengths[axis];

        json_t *kind = json_object_getn(by_shape, (const char *)fixed, size);
        if (!kind) {
            kind = json_object();
            json_array_append(kinds, kind);
            json_object_setn_new_nocheck(by_shape, (const char *)fixed, size, kind);
        }
        join_kind(kind, family, &family->members[i]);
    }
    free(fixed);
    free(is_time);
}

json_t *census_kinds(const struct census *census)
{
    json_auto_t *commonest = json_object(); /* its files, by extension */
    json_t *kinds = json_array();
    json_t *kind;
    size_t i;

    for (i = 0; i < census->count; i++)
        split_family(&census->families[i], kinds);
    sort(kinds, by_files);
    json_array_foreach (kinds, i, kind) {
        const char *extension = field_text(kind, "extension");

        if (!field_count(commonest, extension))
            field_add(commonest, extension, field_count(kind, "files"));
        if (2 * field_count(kind, "files") > field_count(commonest, extension))
            json_object_del(kind, "unlike");
    }
    return kinds;
}
