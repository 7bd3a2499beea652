#include "daemon/format/array.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/format/builder.h"

/* Returns a * b + c. */
static int64_t multiply_add(struct parse *parse, int64_t a, int64_t b, int64_t c)
{
    if (__builtin_mul_overflow(a, b, &a) || __builtin_add_overflow(a, c, &a))
        parse_refuse(parse, "damaged: an array's shape is impossibly large");
    return a;
}

void shape_append(struct parse *parse, struct shape *shape, int64_t length)
{
    if (shape->ndim == TABLE_MAX_DIMENSIONS)
        parse_refuse(parse, "an array has more than the limit of %d dimensions",
                     TABLE_MAX_DIMENSIONS);
    if (length < 0)
        parse_refuse(parse, "damaged: an array has a negative length or stride");
    shape->lengths[shape->ndim++] = length;
}

struct shape shape_from_value(struct parse *parse, struct value *tuple)
{
    struct shape shape = {0};

    if (!tuple || tuple->kind != TREE_TORCH_SIZE)
        value_expect(parse, tuple, TREE_TUPLE, "an array's shape");
    for (uint32_t i = 0; i < tuple->count; i++)
        shape_append(parse, &shape,
                     value_expect(parse, tuple->items[i], TREE_INT, "an array's shape")->integer);
    return shape;
}

uint64_t shape_size(struct parse *parse, const struct shape *shape, uint32_t item_size)
{
    int64_t size = MAX(item_size, 1);
    bool empty = !item_size;

    for (uint32_t i = 0; i < shape->ndim; i++) {
        size = multiply_add(parse, size, MAX(shape->lengths[i], 1), 0);
        empty |= !shape->lengths[i];
    }
    return empty ? 0 : (uint64_t)size;
}

static struct array *array_new(struct parse *parse, const struct dtype *dtype,
                               const struct shape *shape, struct blob *blob)
{
    struct array *array =
        parse_alloc(parse, sizeof *array + shape->ndim * sizeof *array->dimensions);

    if (dtype == &dtype_object || dtype->shape)
        parse_refuse(parse, "damaged: an array of plain bytes has a dtype that cannot be");
    array->dtype = dtype;
    array->blob = blob;
    array->ndim = shape->ndim;
    for (uint32_t i = 0; i < shape->ndim; i++)
        array->dimensions[i].length = shape->lengths[i];
    return array;
}

static struct array *prove_inside(struct parse *parse, struct array *array)
{
    uint64_t size = array->blob->size;

    if (array->offset > size || array->span > size - array->offset)
        parse_refuse(parse,
                     "truncated: an array needs %" PRIu64 " bytes, and %" PRIu64 " are there",
                     array->span, size - MIN(size, array->offset));
    return array;
}

struct array *array_dense(struct parse *parse, const struct dtype *dtype, const struct shape *shape,
                          bool fortran, struct blob *blob, uint64_t offset)
{
    struct array *array = array_new(parse, dtype, shape, blob);
    int64_t stride = dtype->size;

    array->offset = offset;
    array->span = shape_size(parse, shape, dtype->size);
    for (uint32_t i = 0; i < array->ndim; i++) {
        struct table_dimension *dimension = &array->dimensions[fortran ? i : array->ndim - 1 - i];

        dimension->stride = stride;
        stride *= MAX(dimension->length, 1);
    }
    return prove_inside(parse, array);
}

struct array *array_strided(struct parse *parse, const struct dtype *dtype,
                            const struct shape *shape, const struct shape *strides,
                            struct blob *blob, int64_t offset)
{
    struct array *array = array_new(parse, dtype, shape, blob);
    int64_t span = dtype->size;

    if (strides->ndim != shape->ndim)
        parse_refuse(parse, "damaged: a tensor's strides do not match its shape");
    for (uint32_t i = 0; i < array->ndim; i++) {
        struct table_dimension *dimension = &array->dimensions[i];

        dimension->stride = multiply_add(parse, strides->lengths[i], dtype->size, 0);
        span = multiply_add(parse, dimension->stride, MAX(dimension->length - 1, 0), span);
    }
    /* An empty tensor's offset may point anywhere. */
    if (shape_size(parse, shape, dtype->size)) {
        array->offset = (uint64_t)multiply_add(parse, offset, dtype->size, 0);
        array->span = (uint64_t)span;
    }
    return prove_inside(parse, array);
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

void array_copy(struct parse *parse, const struct array *array, uint8_t *out)
{
    if (!array->span || !blob_want(parse, array->blob, array->offset, array->span))
        return;

    struct table_dimension outer[TABLE_MAX_DIMENSIONS];
    uint32_t ndim = 0;
    for (uint32_t i = 0; i < array->ndim; i++)
        if (array->dimensions[i].length > 1)
            outer[ndim++] = array->dimensions[i];

    int64_t run = array->dtype->size;
    while (ndim && outer[ndim - 1].stride == run)
        run *= outer[--ndim].length;
    copy_runs(out, blob_read(parse, array->blob, array->offset, array->span, "an array"), outer,
              ndim, (size_t)run);
}

void array_publish(struct parse *parse, const struct array *array, const char *key, size_t key_size)
{
    struct table_array entry = {.item_size = array->dtype->size, .ndim = (uint16_t)array->ndim};

    entry.offset =
        blob_place(parse, array->blob, BUILDER_ARRAY_ALIGNMENT, &entry.place) + array->offset;
    entry.dimensions = builder_dimensions(parse, array->dimensions, array->ndim);
    entry.dtype = builder_string(parse, array->dtype->text);
    builder_add(parse, key, key_size, entry);
}
