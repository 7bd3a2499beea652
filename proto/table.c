#include "proto/table.h"

#include <string.h>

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

static const struct table_array *nth_by_key(const struct table *table, uint32_t rank)
{
    const struct table_array *arrays = table_at(table, table->arrays);
    const uint32_t *sorted = table_at(table, table->sorted);

    return &arrays[sorted[rank]];
}

const struct table_array *table_find(const struct table *table, const char *key)
{
    uint32_t low = 0;
    uint32_t high = table->array_count;

    while (low < high) {
        uint32_t middle = low + (high - low) / 2;

        if (table_key_compare(table_at(table, nth_by_key(table, middle)->key), key) < 0)
            low = middle + 1;
        else
            high = middle;
    }

    /* {"a/b": x} and {"a": {"b": y}} show the same key. An exact match is preferred. */
    const struct table_array *alike = NULL;
    for (; low < table->array_count; low++) {
        const struct table_array *array = nth_by_key(table, low);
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
