#include "daemon/format/safetensors.h"

#include <errno.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/format/array.h"

enum {
    LENGTH_SIZE = 8,
    MAX_HEADER_SIZE = 100000000, /* the format's own limit */
    JSON_VALUE_COST = 256,       /* more than jansson allocates for any value */
};

struct tensor {
    struct value *name;
    const struct array *array;
    size_t position; /* in the header */
};

bool safetensors_recognise(const uint8_t *start, size_t size)
{
    return size > LENGTH_SIZE && start[LENGTH_SIZE] == '{' &&
           little_endian(start, LENGTH_SIZE) <= MAX_HEADER_SIZE;
}

static json_t *read_header(struct parser *parser, uint64_t size)
{
    const uint8_t *text = parser_require(parser, LENGTH_SIZE, size, "the safetensors header");
    uint64_t values = 0;
    json_error_t error;

    for (uint64_t i = 0; i < size; i++)
        values += text[i] == ',' || text[i] == '[' || text[i] == '{';
    parser_charge_memory(parser, size + values * JSON_VALUE_COST);

    parser->json = json_loadb((const char *)text, size, JSON_REJECT_DUPLICATES, &error);
    if (!parser->json && json_error_code(&error) == json_error_out_of_memory)
        parser_stop(parser, -ENOMEM);
    if (!parser->json)
        parser_refuse(parser, "damaged: the safetensors header is not JSON: %s", error.text);
    return parser->json;
}

static _Noreturn void refuse_entry(struct parser *parser, const char *name)
{
    parser_refuse(parser, "damaged: the header's entry for %.200s is not valid", name);
}

static void check_metadata(struct parser *parser, const char *name, json_t *metadata)
{
    const char *key;
    json_t *item;

    if (!json_is_object(metadata) && !json_is_null(metadata))
        refuse_entry(parser, name);
    json_object_foreach (metadata, key, item)
        if (!json_is_string(item))
            refuse_entry(parser, name);
}

static const struct array *read_tensor(struct parser *parser, const char *name, json_t *entry,
                                       struct blob *data)
{
    const char *type;
    json_t *lengths;
    json_int_t begin;
    json_int_t end;
    struct shape shape = {0};

    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type, "shape", &lengths, "data_offsets",
                    &begin, &end) != 0 ||
        !json_is_array(lengths) || begin < 0 || end < begin)
        refuse_entry(parser, name);

    for (size_t i = 0; i < json_array_size(lengths); i++) {
        if (!json_is_integer(json_array_get(lengths, i)))
            refuse_entry(parser, name);
        shape_append(parser, &shape, json_integer_value(json_array_get(lengths, i)));
    }

    const struct dtype *dtype = dtype_named(DTYPE_SAFETENSORS, type);
    if (!dtype)
        parser_refuse(parser, "the dtype '%.40s' of %.200s is not supported", type, name);

    const struct array *array = array_dense(parser, dtype, &shape, false, data, (uint64_t)begin);
    if (array->span != (uint64_t)(end - begin))
        refuse_entry(parser, name);
    return array;
}

static int compare_places(const void *left, const void *right)
{
    const struct tensor *a = left;
    const struct tensor *b = right;

    if (a->array->offset != b->array->offset)
        return a->array->offset < b->array->offset ? -1 : 1;
    if (a->array->span != b->array->span)
        return a->array->span < b->array->span ? -1 : 1;
    return (a->position > b->position) - (a->position < b->position);
}

struct value *safetensors_read(struct parser *parser, struct blob *file)
{
    uint64_t header_size = little_endian(file->bytes, LENGTH_SIZE);
    json_t *header = read_header(parser, header_size);
    struct blob *data = parser_alloc(parser, sizeof *data);
    struct tensor *tensors = parser_alloc(parser, json_object_size(header) * sizeof *tensors);
    size_t count = 0;
    const char *name;
    json_t *entry;

    data->bytes = file->bytes + LENGTH_SIZE + header_size;
    data->size = file->size - LENGTH_SIZE - header_size;
    json_object_foreach (header, name, entry) {
        if (strcmp(name, "__metadata__") == 0) {
            check_metadata(parser, name, entry);
            continue;
        }
        tensors[count].name = value_str(parser, name, strlen(name));
        tensors[count].array = read_tensor(parser, name, entry, data);
        tensors[count].position = count;
        count++;
    }
    qsort(tensors, count, sizeof *tensors, compare_places);

    struct value *dict = value_new(parser, TREE_DICT);
    uint64_t covered = 0;
    for (size_t i = 0; i < count && tensors[i].array->offset == covered; i++) {
        covered += tensors[i].array->span;
        value_set(parser, dict, tensors[i].name, value_array(parser, TREE_ARRAY, tensors[i].array));
    }
    if (covered != data->size || dict->count != 2 * count)
        parser_refuse(parser, "damaged: the tensors overlap, or do not fill the file");
    return dict;
}
