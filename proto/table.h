/*
 * A table is the result of parsing a file: its arrays, sorted by key, and the tree of objects that
 * contains them. It is one relocatable blob, and its offsets count from its own start. An array
 * that is stored plainly in the file stays there. Other arrays, such as inflated members and
 * stacked frames, are stored in the table.
 *
 * Every file has a table. If the file cannot be parsed, the table has no arrays, and its `refusal`
 * gives the reason.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

enum table_format {
    TABLE_UNKNOWN,
    TABLE_NPY,
    TABLE_NPZ,
    TABLE_SAFETENSORS,
    TABLE_PICKLE,
    TABLE_TORCH,
};

enum { TABLE_MAX_DIMENSIONS = 32 };

/* Joins the parts of a stored key. We cannot use "/", because a part may contain one. */
#define TABLE_KEY_SEPARATOR '\x01'

struct table {
    uint64_t size;
    uint32_t format;
    uint32_t array_count;
    uint64_t arrays;  /* struct table_array[array_count], in the file's own order */
    uint64_t sorted;  /* uint32_t[array_count]: their indices, by table_key_compare() */
    uint64_t refusal; /* a string, or 0 if the file was parsed */
    uint64_t tree;    /* the whole object (proto/tree.h), or 0 */
};

enum table_place {
    TABLE_IN_FILE,
    TABLE_IN_TABLE,
};

struct table_dimension {
    int64_t length;
    int64_t stride; /* bytes, never negative */
};

struct table_array {
    uint64_t key; /* a string; empty when the file is one bare array */
    /*
     * A string: NumPy's `dtype.str` ("<f2"), the Python literal of a structured dtype's `descr`
     * ("[('a', '<i4')]"), or PyTorch's name for a type that NumPy lacks ("bfloat16").
     */
    uint64_t dtype;
    uint64_t dimensions; /* struct table_dimension[ndim] */
    uint64_t offset;     /* of the first element, in the file or the table */
    uint32_t item_size;
    uint16_t ndim;
    uint16_t place;
};

static inline const void *table_at(const struct table *table, uint64_t offset)
{
    return (const char *)table + offset;
}

/* Orders keys as users see them, with each separator read as "/". */
int table_key_compare(const char *a, const char *b);

/*
 * Finds an array in O(log n), or returns NULL. In `key`, "/" matches a separator, or a slash inside
 * a part. A key that contains separators must match exactly.
 */
const struct table_array *table_find(const struct table *table, const char *key);
