#include "daemon/format/npy.h"

#include <string.h>

#include "daemon/format/array.h"
#include "daemon/format/literal.h"
#include "daemon/format/pickle.h"

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_SIZE = sizeof MAGIC - 1,
    VERSION_SIZE = 2,
    MAX_HEADER_SIZE = 1 << 20,
    NUMPY_MAX_HEADER_SIZE = 10000, /* np.load refuses more unless it is told otherwise */
};

struct header {
    uint8_t version;
    uint64_t offset;
    uint64_t size;
};

bool npy_recognise(const uint8_t *start, size_t size)
{
    return size >= MAGIC_SIZE && memcmp(start, MAGIC, MAGIC_SIZE) == 0;
}

bool npy_recognise_blob(struct parser *parser, const struct blob *blob)
{
    return blob->size >= MAGIC_SIZE &&
           npy_recognise(blob_read(parser, blob, 0, MAGIC_SIZE, "its magic"), MAGIC_SIZE);
}

static struct header find_header(struct parser *parser, const struct blob *blob)
{
    const uint8_t *version = blob_read(parser, blob, MAGIC_SIZE, VERSION_SIZE, "the .npy header");
    if (version[0] < 1 || version[0] > 3 || version[1] != 0)
        parser_refuse(parser, "version %d.%d of .npy is not supported", version[0], version[1]);

    size_t width = version[0] == 1 ? 2 : 4;
    const uint8_t *size =
        blob_read(parser, blob, MAGIC_SIZE + VERSION_SIZE, width, "the .npy header");
    struct header header = {
        .version = version[0],
        .offset = MAGIC_SIZE + VERSION_SIZE + width,
        .size = little_endian(size, width),
    };
    if (header.size > MAX_HEADER_SIZE)
        parser_refuse(parser, "the .npy header is longer than the limit of 1 MiB");
    return header;
}

void npy_want_header(struct parser *parser, const struct blob *blob)
{
    struct header header = find_header(parser, blob);

    blob_want(parser, blob, header.offset, header.size);
}

static struct value *read_objects(struct parser *parser, struct blob *blob, uint64_t offset)
{
    const uint8_t *bytes = blob_make_stable(parser, blob);
    struct pickle_stream stream = {.at = bytes + offset, .end = bytes + blob->size};
    struct value *objects = pickle_read(parser, &stream);

    parser->end = (uint64_t)(stream.at - bytes);
    if (objects->kind == VALUE_HIDDEN)
        return objects;
    return value_expect(parser, objects, TREE_OBJECT_ARRAY, "the array of objects");
}

struct value *npy_read(struct parser *parser, struct blob *blob)
{
    struct header header = find_header(parser, blob);
    const uint8_t *text = blob_read(parser, blob, header.offset, header.size, "the .npy header");
    struct value *fields =
        literal_read(parser, text, header.size, header.version < 3 ? LITERAL_LATIN1 : LITERAL_UTF8);

    if (fields->kind != TREE_DICT || fields->count != 2 * 3)
        parser_refuse(parser, "damaged: the .npy header is not descr, fortran_order and shape");
    if (header.size > NUMPY_MAX_HEADER_SIZE)
        parser->tree_flags |= TREE_INEXACT;

    const struct dtype *dtype = dtype_from_descr(parser, value_get(fields, "descr"));
    struct shape shape = shape_from_value(parser, value_get(fields, "shape"));
    struct value *fortran =
        value_expect(parser, value_get(fields, "fortran_order"), TREE_BOOL, "fortran_order");
    uint64_t offset = header.offset + header.size;

    if (dtype == &dtype_hidden)
        return value_hidden(parser, DTYPE_HIDDEN_REASON);
    if (dtype == &dtype_object)
        return read_objects(parser, blob, offset);
    return value_array(parser, TREE_ARRAY,
                       array_dense(parser, dtype, &shape, fortran->integer, blob, offset));
}
