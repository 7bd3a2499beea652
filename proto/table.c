#include "proto/table.h"

#include <stdlib.h>
#include <string.h>

struct table_trailer table_trailer(const struct table *table)
{
    if (table->sorted && table->sorted + table->array_count * sizeof(uint32_t) < table->size)
        return *((const struct table_trailer *)table_at(table, table->size) - 1);
    return (struct table_trailer){.arrays = table->arrays,
                                  .sorted = table->sorted,
                                  .array_count = table->array_count,
                                  .version = 1};
}

static unsigned char as_shown(char c)
{
    return c == TABLE_KEY_SEPARATOR ? '/' : (unsigned char)c;
}

int table_key_compare(const char *a, const char *b)
{
    while (*a && as_shown(*a) == as_shown(*b)) {
        a++;
        b++;
    }
    return as_shown(*a) - as_shown(*b);
}

static const struct table_array *nth_by_key(const struct table *table,
                                            const struct table_trailer *trailer, uint32_t rank)
{
    const struct table_array *arrays = table_at(table, trailer->arrays);
    const uint32_t *sorted = table_at(table, trailer->sorted);

    return &arrays[sorted[rank]];
}

const struct table_array *table_find(const struct table *table, const char *key)
{
    struct table_trailer trailer = table_trailer(table);
    uint32_t low = 0;
    uint32_t high = trailer.array_count;

    while (low < high) {
        uint32_t middle = low + (high - low) / 2;

        if (table_key_compare(table_at(table, nth_by_key(table, &trailer, middle)->key), key) < 0)
            low = middle + 1;
        else
            high = middle;
    }

    /* {"a/b": x} and {"a": {"b": y}} show the same key. An exact match is preferred. */
    const struct table_array *alike = NULL;
    for (; low < trailer.array_count; low++) {
        const struct table_array *array = nth_by_key(table, &trailer, low);
        const char *stored = table_at(table, array->key);

        if (table_key_compare(stored, key) != 0)
            break;
        if (strcmp(stored, key) == 0)
            return array;
        if (!alike)
            alike = array;
    }
    return strchr(key, TABLE_KEY_SEPARATOR) ? NULL : alike;
}

/* A key, and those of its parts that could be positions. */
struct split_key {
    const char *text;
    size_t size;
    unsigned count;
    struct number_part {
        size_t start;
        size_t size; /* with one separator */
        int64_t value;
    } numbers[TABLE_MAX_NUMBER_PARTS];
};

static bool split(const char *text, struct split_key *key)
{
    const char separator[] = {strchr(text, TABLE_KEY_SEPARATOR) ? TABLE_KEY_SEPARATOR : '/', 0};

    *key = (struct split_key){.text = text, .size = strlen(text)};
    for (size_t start = 0, size; start < key->size; start += size + 1) {
        const char *part = text + start;

        size = strcspn(part, separator);
        if (!size || strspn(part, "0123456789") != size || (size > 1 && *part == '0'))
            continue;
        if (key->count == TABLE_MAX_NUMBER_PARTS)
            return false;
        key->numbers[key->count++] = (struct number_part){start, size + 1, strtoll(part, NULL, 10)};
    }
    return key->size <= TABLE_MAX_POSITION_KEY;
}

/* The highest bit of `choice` is for the first number. */
static bool is_chosen(const struct split_key *key, unsigned choice, unsigned number)
{
    return choice >> (key->count - 1 - number) & 1;
}

static const struct table_array *find_without_chosen(const struct table *table,
                                                     const struct split_key *key, unsigned choice)
{
    char text[TABLE_MAX_POSITION_KEY + 1];
    char *end = text;
    size_t from = 0;

    for (unsigned i = 0; i < key->count; i++) {
        if (is_chosen(key, choice, i)) {
            end = mempcpy(end, key->text + from, key->numbers[i].start - from);
            from = key->numbers[i].start + key->numbers[i].size;
        }
    }
    end = mempcpy(end, key->text + from, key->size + 1 - from);
    end[end > text ? -1 : 0] = 0; /* the last part that is kept may end with a separator */
    return table_find(table, text);
}

/* False unless each chosen number stands where the array has a list, and is within that list. */
static bool index_by_chosen(const struct table *table, const struct table_stacking *stacking,
                            const struct split_key *key, unsigned choice, struct table_item *item)
{
    const struct table_dimension *dimensions = table_at(table, item->array->dimensions);
    size_t removed = 0;
    uint32_t axis = 0;

    for (unsigned i = 0; i < key->count; i++) {
        const struct number_part *number = &key->numbers[i];

        if (!is_chosen(key, choice, i))
            continue;
        while (axis < stacking->count && stacking->key_sizes[axis] != number->start - removed)
            axis++;
        if (axis == stacking->count || number->value >= dimensions[axis].length)
            return false;
        item->offset += (uint64_t)(number->value * dimensions[axis].stride);
        item->indexed_axes |= 1U << axis++;
        removed += number->size;
    }
    return true;
}

/* A number in a key may be a position or a dict's key, so each choice of numbers is tried. */
static bool find_position(const struct table *table, const char *text, struct table_item *item)
{
    struct table_trailer trailer = table_trailer(table);
    const struct table_array *arrays = table_at(table, trailer.arrays);
    const uint64_t *stackings = table_at(table, trailer.stackings);
    struct split_key key;

    if (!trailer.stackings || !split(text, &key))
        return false;
    for (unsigned choice = (1U << key.count) - 1; choice; choice--) {
        const struct table_array *array = find_without_chosen(table, &key, choice);

        if (!array || !stackings[array - arrays])
            continue;
        *item = (struct table_item){array, array->offset, 0};
        if (!index_by_chosen(table, table_at(table, stackings[array - arrays]), &key, choice, item))
            continue;

        /* An empty array has strides, but no bytes for them to step over. */
        const struct table_dimension *dimensions = table_at(table, array->dimensions);
        for (uint32_t i = 0; i < array->ndim; i++)
            if (!dimensions[i].length)
                item->offset = array->offset;
        return true;
    }
    return false;
}

bool table_find_item(const struct table *table, const char *key, struct table_item *item)
{
    const struct table_array *array = table_find(table, key);

    if (!array)
        return find_position(table, key, item);
    *item = (struct table_item){array, array->offset, 0};
    return true;
}
