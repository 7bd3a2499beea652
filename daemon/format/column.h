/*
 * A column is the same leaf taken from every item of a list. Its values are all numbers, or all
 * arrays of one type and shape.
 */
#pragma once

#include "daemon/format/array.h"

struct column {
    struct value **values; /* in C order */
    size_t count;
    struct shape shape; /* of the lists that they came from */
};

bool column_is_leaf(const struct value *value);
bool column_is_number(const struct value *value);

/* Whether two leaves can be in one column. */
bool column_accepts(const struct value *a, const struct value *b);

/*
 * Returns the column as one array. The values are copied into the table, unless the column is a
 * single array already.
 */
const struct array *column_stack(struct parser *parser, const struct column *column);

/*
 * If the column's values are object arrays of one shape that hold only numbers, sets `numbers` to
 * all their elements. NumPy scalars of different types are widened to Python's numbers.
 */
bool column_of_numbers(struct parser *parser, const struct column *column, struct column *numbers);
