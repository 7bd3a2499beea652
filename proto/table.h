/*
 * A table is the result of parsing a file: its arrays, sorted by key, and the tree of objects that
 * contains them. It is one relocatable blob, and its offsets count from its own start. An array
 * that is stored plainly in the file stays there. Other arrays, such as inflated members and
 * stacked frames, are stored in the table.
 *
 * Every file has a table. If the file cannot be loaded whole, the table has no tree, and its
 * `refusal` gives the reason. It still has the arrays that could be read, if there are any.
 *
 * Version 1 has no version field. Later versions add a trailer, which its readers never look at.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum table_format {
    TABLE_UNKNOWN,
    TABLE_NPY,
    TABLE_NPZ,
    TABLE_SAFETENSORS,
    TABLE_PICKLE,
    TABLE_TORCH,
    TABLE_NO_MEMORY, /* not parsed, for lack of memory at that moment; never stored or saved */
};

enum {
    TABLE_VERSION = 2,
    TABLE_MAX_DIMENSIONS = 32,

    /* Limits for a key that names positions in stacked lists. docs/formats.md states them. */
    TABLE_MAX_POSITION_KEY = 4096,
    TABLE_MAX_NUMBER_PARTS = 10,
};

/* Joins the parts of a stored key. We cannot use "/", because a part may contain one. */
#define TABLE_KEY_SEPARATOR '\x01'

struct table {
    uint64_t size;
    uint32_t format;
    uint32_t array_count;
    uint64_t arrays;  /* struct table_array[array_count], in the file's own order */
    uint64_t sorted;  /* uint32_t[array_count]: their indices, by table_key_compare() */
    uint64_t refusal; /* a string, or 0 if the file can be loaded whole */
    uint64_t tree;    /* the whole object (proto/tree.h), or 0 */
};

/*
 * The last bytes of a table. A table of version 1 has none: it ends with its `sorted`, or its
 * `sorted` is 0. A plain .npy still gets such a table, because it needs nothing more.
 *
 * The trailer lists every array. The header lists the same ones, with one exception. If version 1
 * found only one of them, the header lists only that one, so that it still opens without a key.
 */
struct table_trailer {
    uint64_t arrays;
    uint64_t sorted;
    uint64_t stackings; /* uint64_t[array_count]: each array's struct table_stacking, or 0 */
    uint64_t whole;     /* the table_array of an object array that is all the file holds, or 0 */
    uint32_t array_count;
    uint32_t version;
};

/* The first `count` axes of an array were lists. */
struct table_stacking {
    uint32_t count;
    /* For each list, the size of the key's parts before it, with one separator for each part. */
    uint32_t key_sizes[];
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
     * ("[('a', '<i4')]"), or PyTorch's name for a type that NumPy lacks ("bfloat16"). Fields that
     * overlap or are out of order have no `descr`. They are a dict, as np.dtype() takes it.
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

/* Returns the trailer, or for a table of version 1 the equivalent of one. */
struct table_trailer table_trailer(const struct table *table);

/* Orders keys as users see them, with each separator read as "/". */
int table_key_compare(const char *a, const char *b);

/*
 * Finds an array in O(log n), or returns NULL. In `key`, "/" matches a separator, or a slash inside
 * a part. A key that contains separators must match exactly.
 */
const struct table_array *table_find(const struct table *table, const char *key);

/* A whole array, or the part of one that came from given positions of its stacked lists. */
struct table_item {
    const struct table_array *array;
    uint64_t offset;       /* of the first element */
    uint32_t indexed_axes; /* bit i is set if the item lacks the array's axis i */
};

/*
 * Like table_find(), but `key` may also name positions in stacked lists: "motion/3/exp" is row 3 of
 * "motion/exp". An array's own key is preferred, and then positions in outer lists.
 */
bool table_find_item(const struct table *table, const char *key, struct table_item *item);
