/*
 * An array inside a blob. Clients trust tables, so these functions refuse any array that reaches
 * outside its blob.
 */
#pragma once

#include "daemon/format/builder.h"
#include "daemon/format/dtype.h"

struct shape {
    uint32_t ndim;
    int64_t lengths[TABLE_MAX_DIMENSIONS];
};

struct array {
    const struct dtype *dtype;
    struct blob *blob;
    uint64_t offset; /* of the first element */
    uint64_t span;   /* from there to the end of the last */
    uint32_t ndim;
    struct table_dimension dimensions[];
};

/* Refuses more dimensions than a table can hold. */
void shape_append(struct parser *parser, struct shape *shape, int64_t length);
struct shape shape_from_value(struct parser *parser, struct value *tuple);

/* In bytes. Refuses a shape whose size, or any of whose strides, would overflow. */
uint64_t shape_size(struct parser *parser, const struct shape *shape, uint32_t item_size);

/* With no gaps, in C or Fortran order. */
struct array *array_dense(struct parser *parser, const struct dtype *dtype,
                          const struct shape *shape, bool fortran, struct blob *blob,
                          uint64_t offset);

/* The strides and the offset count elements. */
struct array *array_strided(struct parser *parser, const struct dtype *dtype,
                            const struct shape *shape, const struct shape *strides,
                            struct blob *blob, int64_t offset);

/* Copies the elements in C order. If they are not present, it records them as missing instead. */
void array_copy(struct parser *parser, const struct array *array, uint8_t *out);

/* Reads a NumPy integer. False for any other scalar, a big-endian one, or one past int64_t. */
bool array_read_integer(struct parser *parser, const struct array *scalar, int64_t *number);

/* Adds the array to the table, under `key`. */
void array_publish(struct parser *parser, const struct array *array, const struct builder_key *key);
