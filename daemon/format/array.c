#include "daemon/format/array.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/* Returns a * b + c. */
static int64_t multiply_add(struct parser *parser, int64_t a, int64_t b, int64_t c)
{
    if (__builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(a, c, &a))
        parser_refuse(parser, "damaged: an array's shape is impossibly large");
    return a;
}

void shape_append(struct parser *parser, struct shape *shape, int64_t length)
{
    if (shape->ndim == TABLE_MAX_DIMENSIONS)
        parser_refuse(parser, "an array has more than the limit of %d dimensions",
                      TABLE_MAX_DIMENSIONS);
    if (length < 0)
        parser_refuse(parser, "damaged: an array has a negative length or stride");
    shape->lengths[shape->ndim++] = length;
}

struct shape shape_from_value(struct parser *parser, struct value *tuple)
{
    struct shape shape = {0};

    if (!tuple || tuple->kind != TREE_TORCH_SIZE)
        tuple = value_expect(parser, tuple, TREE_TUPLE, "an array's shape");
    for (uint32_t i = 0; i < tuple->count; i++)
        shape_append(parser, &shape,
                     value_expect(parser, tuple->items[i], TREE_INT, "an array's shape")->integer);
    return shape;
}

uint64_t shape_size(struct parser *parser, const struct shape *shape, uint32_t item_size)
{
    int64_t size = MAX(item_size, 1);
    bool empty = !item_size;

    for (uint32_t i = 0; i < shape->ndim; i++) {
        size = multiply_add(parser, size, MAX(shape->lengths[i], 1), 0);
        empty |= !shape->lengths[i];
    }
    return empty ? 0 : (uint64_t)size;
}

static struct array *array_new(struct parser *parser, const struct dtype *dtype,
                               const struct shape *shape, struct blob *blob)
{
    struct array *array =
        parser_alloc(parser, sizeof *array + shape->ndim * sizeof *array->dimensions);

    if (dtype_has_objects(dtype) || dtype->shape)
        parser_refuse(parser, "damaged: an array of plain bytes has a dtype that cannot be");
    array->dtype = dtype;
    array->blob = blob;
    array->ndim = shape->ndim;
    for (uint32_t i = 0; i < shape->ndim; i++)
        array->dimensions[i].length = shape->lengths[i];
    return array;
}

static struct array *check_bounds(struct parser *parser, struct array *array)
{
    uint64_t size = array->blob->size;

    if (array->offset > size || array->span > size - array->offset)
        parser_refuse(parser,
                      "truncated: an array needs %" PRIu64 " bytes, and %" PRIu64 " are there",
                      array->span, size - MIN(size, array->offset));
    return array;
}

struct array *array_dense(struct parser *parser, const struct dtype *dtype,
                          const struct shape *shape, bool fortran, struct blob *blob,
                          uint64_t offset)
{
    struct array *array = array_new(parser, dtype, shape, blob);
    int64_t stride = dtype->size;

    array->offset = offset;
    array->span = shape_size(parser, shape, dtype->size);
    for (uint32_t i = 0; i < array->ndim; i++) {
        struct table_dimension *dimension = &array->dimensions[fortran ? i : array->ndim - 1 - i];

        dimension->stride = stride;
        stride *= MAX(dimension->length, 1);
    }
    return check_bounds(parser, array);
}

struct array *array_strided(struct parser *parser, const struct dtype *dtype,
                            const struct shape *shape, const struct shape *strides,
                            struct blob *blob, int64_t offset)
{
    struct array *array = array_new(parser, dtype, shape, blob);
    int64_t span = dtype->size;

    if (strides->ndim != shape->ndim)
        parser_refuse(parser, "damaged: a tensor's strides do not match its shape");
    for (uint32_t i = 0; i < array->ndim; i++) {
        struct table_dimension *dimension = &array->dimensions[i];

        dimension->stride = multiply_add(parser, strides->lengths[i], dtype->size, 0);
        span = multiply_add(parser, dimension->stride, MAX(dimension->length - 1, 0), span);
    }
    /* An empty tensor's offset may point anywhere. */
    if (shape_size(parser, shape, dtype->size)) {
        array->offset = (uint64_t)multiply_add(parser, offset, dtype->size, 0);
        array->span = (uint64_t)span;
    }
    return check_bounds(parser, array);
}

static uint8_t *copy_runs(uint8_t *out, const uint8_t *in, const struct table_dimension *dimensions,
                          uint32_t ndim, size_t run)
{
    if (!ndim)
        return mempcpy(out, in, run);
    for (int64_t i = 0; i < dimensions->length; i++)
        out = copy_runs(out, in + i * dimensions->stride, dimensions + 1, ndim - 1, run);
    return out;
}

void array_copy(struct parser *parser, const struct array *array, uint8_t *out)
{
    if (!array->span || !blob_want(parser, array->blob, array->offset, array->span))
        return;

    struct table_dimension outer[TABLE_MAX_DIMENSIONS];
    uint32_t ndim = 0;
    for (uint32_t i = 0; i < array->ndim; i++)
        if (array->dimensions[i].length > 1)
            outer[ndim++] = array->dimensions[i];

    int64_t run = array->dtype->size;
    while (ndim && outer[ndim - 1].stride == run)
        run *= outer[--ndim].length;
    copy_runs(out, blob_read(parser, array->blob, array->offset, array->span, "an array"), outer,
              ndim, (size_t)run);
}

bool array_read_integer(struct parser *parser, const struct array *scalar, int64_t *number)
{
    const char *type = scalar->dtype->text;
    size_t size = scalar->span;

    if (!size || type[0] == '>' || (type[1] != 'i' && type[1] != 'u'))
        return false;
    uint64_t bits = little_endian(blob_read(parser, scalar->blob, 0, size, "a number"), size);
    uint64_t sign = type[1] == 'i' ? UINT64_C(1) << (8 * size - 1) : 0;
    *number = (int64_t)((bits ^ sign) - sign);
    return sign || bits <= INT64_MAX;
}

void array_publish(struct parser *parser, const struct array *array, const struct builder_key *key)
{
    struct table_array entry = {.item_size = array->dtype->size, .ndim = (uint16_t)array->ndim};

    entry.offset =
        blob_place(parser, array->blob, BUILDER_ARRAY_ALIGNMENT, &entry.place) + array->offset;
    entry.dimensions = builder_dimensions(parser, array->dimensions, array->ndim);
    entry.dtype = builder_string(parser, array->dtype->text);
    builder_add(parser, key, entry);
}
