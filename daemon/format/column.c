#include "daemon/format/column.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/format/builder.h"

/* Python's numbers, in the order in which np.array() promotes them. */
enum number {
    NUMBER_BOOL,
    NUMBER_INT,
    NUMBER_FLOAT,
    NUMBER_COMPLEX,
    NOT_A_NUMBER,
};

static const struct dtype number_dtypes[] = {
    [NUMBER_BOOL] = {.text = "|b1", .size = 1},
    [NUMBER_INT] = {.text = "<i8", .size = 8},
    [NUMBER_FLOAT] = {.text = "<f8", .size = 8},
    [NUMBER_COMPLEX] = {.text = "<c16", .size = 16},
};

static bool has_array(const struct value *value)
{
    return value->kind == TREE_ARRAY || value->kind == TREE_SCALAR || value->kind == TREE_TENSOR ||
           value->kind == TREE_PARAMETER;
}

static enum number number_of(const struct value *value)
{
    switch (value->kind) {
    case TREE_BOOL:
        return NUMBER_BOOL;
    case TREE_INT:
        return NUMBER_INT;
    case TREE_FLOAT:
        return NUMBER_FLOAT;
    case TREE_COMPLEX:
        return NUMBER_COMPLEX;
    default:
        break;
    }

    /* Arithmetic in Python mixes np.float64 with float, so one list often has both. */
    enum number number = has_array(value) && !value->array->ndim ? NUMBER_BOOL : NOT_A_NUMBER;
    while (number != NOT_A_NUMBER && !dtype_equal(value->array->dtype, &number_dtypes[number]))
        number++;
    return number;
}

bool column_is_number(const struct value *value)
{
    return value->kind == TREE_SCALAR || (!has_array(value) && number_of(value) != NOT_A_NUMBER);
}

bool column_is_leaf(const struct value *value)
{
    return has_array(value) || column_is_number(value);
}

bool column_accepts(const struct value *a, const struct value *b)
{
    if (number_of(a) != NOT_A_NUMBER || number_of(b) != NOT_A_NUMBER)
        return number_of(a) != NOT_A_NUMBER && number_of(b) != NOT_A_NUMBER;
    if (a->array->ndim != b->array->ndim || !dtype_equal(a->array->dtype, b->array->dtype))
        return false;
    for (uint32_t i = 0; i < a->array->ndim; i++)
        if (a->array->dimensions[i].length != b->array->dimensions[i].length)
            return false;
    return true;
}

static void copy_number(struct parser *parser, const struct value *value, enum number as,
                        uint8_t *out)
{
    enum number number = number_of(value);
    union {
        int64_t integer; /* little-endian, so its first byte is a bool */
        double parts[2];
    } bits = {.parts = {0, 0}};

    if (has_array(value)) {
        array_copy(parser, value->array, (uint8_t *)&bits);
    } else if (number == NUMBER_COMPLEX) {
        bits.parts[0] = value->items[0]->real;
        bits.parts[1] = value->items[1]->real;
    } else {
        bits.integer = value->integer;
    }
    if (number <= NUMBER_INT && as > NUMBER_INT)
        bits.parts[0] = (double)bits.integer;
    memcpy(out, &bits, number_dtypes[as].size);
}

const struct array *column_stack(struct parser *parser, const struct column *column)
{
    const struct value *first = column->values[0];
    enum number number = number_of(first);
    struct shape shape = column->shape;

    if (!shape.ndim && has_array(first))
        return first->array;

    for (size_t i = 1; number != NOT_A_NUMBER && i < column->count; i++)
        number = MAX(number, number_of(column->values[i]));
    for (uint32_t i = 0; number == NOT_A_NUMBER && i < first->array->ndim; i++)
        shape_append(parser, &shape, first->array->dimensions[i].length);

    const struct dtype *dtype =
        number == NOT_A_NUMBER ? first->array->dtype : &number_dtypes[number];
    struct blob *blob = parser_alloc(parser, sizeof *blob);
    blob->size = shape_size(parser, &shape, dtype->size);
    blob->table_offset = builder_reserve(parser, blob->size, BUILDER_ARRAY_ALIGNMENT);

    uint8_t *out = parser->builder->bytes + blob->table_offset;
    for (size_t i = 0; i < column->count; i++, out += blob->size / column->count) {
        if (number == NOT_A_NUMBER)
            array_copy(parser, column->values[i]->array, out);
        else
            copy_number(parser, column->values[i], number, out);
    }
    return array_dense(parser, dtype, &shape, false, blob, 0);
}
