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

static double read_real(const uint8_t *bytes, size_t size)
{
    uint64_t bits = little_endian(bytes, size);
    union {
        uint32_t bits;
        float real;
    } single = {(uint32_t)bits};

    if (size == sizeof single)
        return single.real;

    /* A float16's bits, moved to their places in a float32, and then corrected for its bias. */
    single.bits = (single.bits & 0x8000) << 16 | (single.bits & 0x7fff) << 13;
    if ((bits & 0x7c00) == 0x7c00)
        single.bits |= 0x7f800000;
    return single.real * 0x1p112;
}

/* Returns a number that is equal to `value` and that number_of() knows, or NULL. */
static struct value *widen(struct parser *parser, struct value *value)
{
    if (number_of(value) != NOT_A_NUMBER)
        return value;

    const struct array *scalar = value->array;
    int64_t integer;
    if (array_read_integer(parser, scalar, &integer))
        return value_int(parser, integer);

    char kind = scalar->dtype->text[1];
    size_t size = scalar->span;
    if (!size || scalar->dtype->text[0] == '>' || !strchr("fc", kind) || size > sizeof(uint64_t))
        return NULL;

    const uint8_t *bytes = blob_read(parser, scalar->blob, 0, size, "a number");
    if (kind == 'f')
        return value_float(parser, read_real(bytes, size));

    struct value *parts[] = {value_float(parser, read_real(bytes, size / 2)),
                             value_float(parser, read_real(bytes + size / 2, size / 2))};
    return value_of(parser, TREE_COMPLEX, parts, 2);
}

static bool holds_numbers_like(struct parser *parser, const struct value *objects,
                               const struct value *model)
{
    if (objects->kind != TREE_OBJECT_ARRAY || objects->items[0]->count != model->items[0]->count)
        return false;
    parser_charge_steps(parser, objects->count);
    for (uint32_t i = 0; i < model->items[0]->count; i++)
        if (objects->items[0]->items[i]->integer != model->items[0]->items[i]->integer)
            return false;
    for (uint32_t i = 2; i < objects->count; i++)
        if (objects->items[i]->rank < 0 || !column_is_number(objects->items[i]))
            return false;
    return true;
}

bool column_of_numbers(struct parser *parser, const struct column *column, struct column *numbers)
{
    const struct value *first = column->values[0];
    bool one_type = true;

    if (first->kind != TREE_OBJECT_ARRAY ||
        column->shape.ndim + first->items[0]->count > TABLE_MAX_DIMENSIONS)
        return false;
    for (size_t i = 0; i < column->count; i++)
        if (!holds_numbers_like(parser, column->values[i], first))
            return false;

    *numbers = (struct column){.shape = column->shape};
    for (uint32_t i = 0; i < first->items[0]->count; i++)
        shape_append(parser, &numbers->shape, first->items[0]->items[i]->integer);
    numbers->values =
        parser_alloc(parser, column->count * (first->count - 2) * sizeof(struct value *));
    for (size_t i = 0; i < column->count; i++) {
        for (uint32_t at = 2; at < first->count; at++) {
            numbers->values[numbers->count++] = column->values[i]->items[at];
            one_type &= column_accepts(first->items[2], column->values[i]->items[at]);
        }
    }
    for (size_t i = 0; !one_type && i < numbers->count; i++) {
        numbers->values[i] = widen(parser, numbers->values[i]);
        if (!numbers->values[i])
            return false;
    }
    return true;
}
