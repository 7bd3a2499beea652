#include "daemon/format/numpy.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/format/array.h"
#include "daemon/format/global.h"
#include "daemon/format/hash_table.h"

/* A dtype's state. */
enum {
    STATE_VERSION,
    STATE_BYTE_ORDER,
    STATE_SUBARRAY,
    STATE_NAMES,
    STATE_FIELDS,
    STATE_SIZE,
    STATE_ALIGNMENT,
    STATE_FLAGS,
    STATE_METADATA,
};

enum {
    ALIGNED_STRUCT = 0x80,
    MAX_UNIT_SIZE = sizeof "generic",
};

static const struct dtype *dtype_of(struct parser *parser, struct value *value)
{
    if (value->kind == VALUE_HIDDEN)
        return &dtype_hidden;
    return value_expect(parser, value, TREE_DTYPE, "a dtype")->dtype;
}

bool numpy_is_plain_subclass(const struct value *type)
{
    static const char *const names[] = {
        "numpy.matrix",
        "numpy.matrixlib.defmatrix.matrix",
        "numpy.memmap",
        "numpy.core.memmap.memmap",
        "numpy.recarray",
        "numpy.rec.recarray",
        "numpy.core.records.recarray",
        "numpy.record",
        "numpy.core.records.record",
    };

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (value_is_named(type, names[i]))
            return true;
    return false;
}

struct value *numpy_dtype(struct parser *parser, struct value *arguments)
{
    return value_of(parser, VALUE_DTYPE_WITHOUT_STATE,
                    value_unpack(parser, arguments, 1, 3, "a dtype"), 1);
}

static const struct dtype *read_structure(struct parser *parser, struct value **state)
{
    struct value *names = value_expect(parser, state[STATE_NAMES], TREE_TUPLE, "a dtype's names");
    struct value *dict = value_expect(parser, state[STATE_FIELDS], TREE_DICT, "a dtype's fields");
    int64_t size = value_natural(parser, state[STATE_SIZE], "a dtype's size");
    struct dtype_field *fields = parser_alloc(parser, names->count * sizeof *fields);
    struct hash_table by_name = {0};

    parser_charge_steps(parser, dict->count);
    for (uint32_t i = 0; i < dict->count; i += 2) {
        const struct blob *key = value_utf8(parser, dict->items[i], "a field's name");

        hash_table_entry(parser, &by_name, key->bytes, key->size)->pointer = dict->items[i + 1];
    }

    for (uint32_t i = 0; i < names->count; i++) {
        const struct blob *name = value_utf8(parser, names->items[i], "a field's name");
        struct value *field = hash_table_find(&by_name, name->bytes, name->size);
        struct value **parts = value_unpack(parser, field, 2, 3, "a field");

        parser_charge_steps(parser, name->size / 8);
        fields[i] = (struct dtype_field){
            .name = names->items[i],
            .title = field->count == 3 && parts[2]->kind != TREE_NONE ? parts[2] : NULL,
            .dtype = dtype_of(parser, parts[0]),
            .offset = (uint64_t)value_natural(parser, parts[1], "a field's offset"),
        };
    }
    return dtype_structure(parser, fields, names->count, (uint64_t)size);
}

/* Returns "[ns]" and the like, from (b"ns", 1, 1, 1). */
static const char *read_time_unit(struct parser *parser, struct value *tuple)
{
    struct value **parts = value_unpack(parser, tuple, 2, 4, "a time unit");
    int64_t count = value_natural(parser, parts[1], "a time unit");

    if (parts[0]->kind != TREE_STR)
        value_expect(parser, parts[0], TREE_BYTES, "a time unit");
    if (parts[0]->blob.size > MAX_UNIT_SIZE)
        parser_refuse(parser, "damaged: a time unit is not valid");

    const struct blob *name = &parts[0]->blob;
    const char *unit = parser_printf(parser, "%.*s", (int)name->size,
                                     blob_read(parser, name, 0, name->size, "a time unit"));
    if (strcmp(unit, "generic") == 0)
        return "";
    return count == 1 ? parser_printf(parser, "[%s]", unit)
                      : parser_printf(parser, "[%" PRId64 "%s]", count, unit);
}

static const struct dtype *read_dtype(struct parser *parser, const char *code, struct value *tuple)
{
    struct value **state =
        value_unpack(parser, tuple, STATE_METADATA, STATE_METADATA + 1, "a dtype's state");
    struct value *metadata = tuple->count > STATE_METADATA ? state[STATE_METADATA] : NULL;
    const char *unit = "";

    if (metadata && (code[0] == 'M' || code[0] == 'm')) {
        unit = read_time_unit(parser, value_unpack(parser, metadata, 2, 2, "a time unit")[1]);
        metadata = metadata->items[0];
    }

    /*
     * A dtype's text cannot express its metadata or its alignment flag. Neither changes any value.
     */
    if (metadata && metadata->kind == TREE_DICT && metadata->count)
        parser->tree_flags |= TREE_INEXACT;
    if (value_expect(parser, state[STATE_FLAGS], TREE_INT, "a dtype")->integer & ALIGNED_STRUCT)
        parser->tree_flags |= TREE_INEXACT;

    if (state[STATE_SUBARRAY]->kind != TREE_NONE) {
        struct value **parts = value_unpack(parser, state[STATE_SUBARRAY], 2, 2, "a subarray");

        return dtype_subarray(parser, dtype_of(parser, parts[0]), parts[1]);
    }
    if (state[STATE_NAMES]->kind != TREE_NONE)
        return read_structure(parser, state);

    const char *order = value_text(parser, state[STATE_BYTE_ORDER], "a byte order");
    return dtype_from_str(parser, parser_printf(parser, "%s%s%s", order, code, unit));
}

void numpy_set_dtype_state(struct parser *parser, struct value *object, struct value *state)
{
    struct value *code = object->items[0]; /* hidden if it is np.record */
    const struct dtype *dtype = read_dtype(
        parser, code->kind == VALUE_HIDDEN ? "V" : value_text(parser, code, "a dtype"), state);
    const char *text = dtype->shape ? dtype_literal(parser, dtype) : dtype->text;

    if (dtype == &dtype_hidden) {
        *object = *value_hidden(parser, DTYPE_HIDDEN_REASON);
        return;
    }
    object->kind = TREE_DTYPE;
    object->items[0] = value_str(parser, text, strlen(text));
    object->dtype = dtype;
}

struct value *numpy_reconstruct(struct parser *parser, struct value *arguments)
{
    struct value *type = value_unpack(parser, arguments, 3, 3, "an array")[0];

    if (!numpy_is_plain_subclass(type) &&
        strcmp(value_expect(parser, type, VALUE_GLOBAL, "an array")->global->name, "ndarray") != 0)
        parser_refuse(parser, "damaged: an array's class is %s", type->global->name);
    return value_new(parser, VALUE_ARRAY_WITHOUT_STATE);
}

static struct array *read_elements(struct parser *parser, struct value *bytes, struct value *dtype,
                                   const struct shape *shape, bool fortran)
{
    if (bytes->kind != TREE_BYTEARRAY && bytes->kind != TREE_BYTES) /* Python 2 */
        bytes =
            value_blob(parser, TREE_BYTES, value_encode_latin1(parser, bytes, "an array's data"));

    struct array *array =
        array_dense(parser, dtype_of(parser, dtype), shape, fortran, &bytes->blob, 0);
    if (array->span != bytes->blob.size)
        parser_refuse(parser, "damaged: an array has more data than its shape holds");
    return array;
}

void numpy_set_array_state(struct parser *parser, struct value *object, struct value *state)
{
    /* version, shape, dtype, whether in Fortran order, data */
    struct value **parts = value_unpack(parser, state, 5, 5, "an array's state");
    struct shape shape = shape_from_value(parser, parts[1]);
    bool fortran = value_expect(parser, parts[3], TREE_BOOL, "an array's order")->integer;

    if (dtype_of(parser, parts[2]) == &dtype_hidden) {
        *object = *value_hidden(parser, DTYPE_HIDDEN_REASON);
        return;
    }
    if (dtype_of(parser, parts[2]) == &dtype_object) {
        struct value *list = value_expect(parser, parts[4], TREE_LIST, "an array of objects");

        if (list->count != shape_size(parser, &shape, 1))
            parser_refuse(parser, "damaged: an array of objects does not match its shape");
        object->kind = TREE_OBJECT_ARRAY;
        value_extend(parser, object, (struct value *[]){parts[1], parts[3]}, 2);
        value_extend(parser, object, list->items, list->count);
        return;
    }

    object->array = read_elements(parser, parts[4], parts[2], &shape, fortran);
    object->kind = TREE_ARRAY;
    if (object->array->dtype->text[0] == '>') {
        object->flags |= TREE_SWAPPED;
        parser->tree_flags |= TREE_INEXACT; /* whether NumPy swaps depends on its version */
    }
}

struct value *numpy_scalar(struct parser *parser, struct value *arguments)
{
    struct value **parts = value_unpack(parser, arguments, 2, 2, "a NumPy scalar");

    return value_array(parser, TREE_SCALAR,
                       read_elements(parser, parts[1], parts[0], &(struct shape){0}, false));
}

static void transpose(struct parser *parser, struct array *array, struct value *axes)
{
    struct value **order = value_unpack(parser, axes, array->ndim, array->ndim, "an array's axes");
    struct table_dimension old[TABLE_MAX_DIMENSIONS];
    bool used[TABLE_MAX_DIMENSIONS] = {0};

    memcpy(old, array->dimensions, array->ndim * sizeof *old);
    for (uint32_t i = 0; i < array->ndim; i++) {
        int64_t axis = value_natural(parser, order[i], "an array's axes");

        if (axis >= array->ndim || used[axis])
            parser_refuse(parser, "damaged: an array's axes are not a permutation");
        used[axis] = true;
        array->dimensions[i] = old[axis];
    }
}

struct value *numpy_frombuffer(struct parser *parser, struct value *arguments)
{
    /* buffer, dtype, shape, order, and for the order "K" the axes */
    struct value **parts = value_unpack(parser, arguments, 4, 5, "an array");
    struct shape shape = shape_from_value(parser, parts[2]);
    bool fortran = value_is(parts[3], "F");
    struct array *array = read_elements(parser, parts[0], parts[1], &shape, fortran);

    if (value_is(parts[3], "K") && arguments->count == 5)
        transpose(parser, array, parts[4]);
    else if (!fortran && !value_is(parts[3], "C"))
        parser_refuse(parser, "damaged: an array's order is not valid");

    struct value *value = value_array(parser, TREE_ARRAY, array);
    if (parts[0]->kind == TREE_BYTES)
        value->flags |= TREE_READ_ONLY;
    return value;
}
