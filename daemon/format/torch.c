#include "daemon/format/torch.h"

#include <string.h>

#include "daemon/format/array.h"
#include "daemon/format/hash_table.h"

#define LEGACY_MAGIC "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

enum {
    LEGACY_VERSION = 1001,
    LEGACY_COUNT_SIZE = 8, /* before each storage's bytes */
};

struct torch_storages {
    struct hash_table by_key;
    struct hash_table *members; /* of the archive, by name without its folder; NULL if legacy */
};

static struct blob *bytes_of(const struct value *storage)
{
    return storage->items[0]->array->blob;
}

static struct value *name_of(struct parser *parser, const struct dtype *dtype)
{
    return value_str(parser, dtype->torch_name, strlen(dtype->torch_name));
}

/* Returns NULL if the archive has no such member. */
static struct blob *extract(struct parser *parser, const struct hash_table *members,
                            const char *name)
{
    const struct zip_member *member = hash_table_find(members, name, strlen(name));

    if (!member)
        return NULL;
    if (member->size)
        parser->end = member->offset + member->packed_size;
    return zip_extract(parser, member);
}

static struct value *new_storage(struct parser *parser, const struct torch_storages *storages,
                                 struct value **id, const char *key)
{
    const struct dtype *dtype =
        value_expect(parser, id[1], VALUE_STORAGE_CLASS, "a storage")->dtype;
    struct shape count = {1, {value_natural(parser, id[4], "a storage's size")}};
    uint64_t size = shape_size(parser, &count, dtype->size);
    struct blob *blob;

    if (storages->members) {
        blob = extract(parser, storages->members, parser_printf(parser, "data/%s", key));
        if (!blob || blob->size != size)
            parser_refuse(parser, "damaged: the storage %.40s is missing, or of another size", key);
    } else {
        blob = parser_alloc(parser, sizeof *blob); /* place_storages() sets its address later */
        blob->size = size;
    }

    const struct array *bytes = array_dense(parser, dtype_named(DTYPE_TORCH, "uint8"),
                                            &(struct shape){1, {(int64_t)size}}, false, blob, 0);
    struct value *parts[] = {
        value_array(parser, TREE_ARRAY, bytes),
        value_expect(parser, id[3], TREE_STR, "a storage's device"),
    };
    struct value *storage = value_of(parser, TREE_STORAGE, parts, 2);
    storage->dtype = dtype;
    return storage;
}

struct value *torch_storage(struct parser *parser, struct torch_storages *storages,
                            struct value *id)
{
    if (!storages)
        return value_hidden(parser, "the pickle refers to objects outside it, by persistent ids");
    if (value_has_hidden_item(parser, id)) /* a quantized storage, or the class of a Module */
        return value_hidden(parser, parser->hidden);

    /* "storage", class, key, device, count, and in the legacy format a view that is now None */
    struct value **parts = value_unpack(parser, id, 5, 6, "a persistent id");
    if (!value_is(parts[0], "storage") || (id->count == 6 && parts[5]->kind != TREE_NONE))
        parser_refuse(parser, "it has a persistent id that is not a whole storage");

    const char *key = value_text(parser, parts[2], "a storage's key");
    struct hash_entry *entry = hash_table_entry(parser, &storages->by_key, key, strlen(key));
    struct value *known = entry->pointer;
    if (!known)
        return entry->pointer = new_storage(parser, storages, parts, key);

    /* Only an empty storage may be saved with more than one type. */
    if (known->dtype == value_expect(parser, parts[1], VALUE_STORAGE_CLASS, "a storage")->dtype)
        return known;
    if (bytes_of(known)->size)
        parser_refuse(parser, "damaged: the storage %.40s has two types", key);

    struct value *alias = value_of(parser, TREE_STORAGE, known->items, known->count);
    alias->dtype = parts[1]->dtype;
    return alias;
}

static _Noreturn void refuse_big_endian(struct parser *parser)
{
    parser_refuse(parser, "it was saved on a big-endian machine, which is not supported");
}

/* Returns a member's name within the folder that holds the whole archive, or NULL. */
static const char *inner_name(const struct zip *zip, size_t index)
{
    const char *first = zip->members[0].name;
    size_t size = strcspn(first, "/") + 1;

    return first[size - 1] && strncmp(zip->members[index].name, first, size) == 0
               ? zip->members[index].name + size
               : NULL;
}

bool torch_recognise_zip(const struct zip *zip)
{
    for (size_t i = 0; i < zip->count && inner_name(zip, i); i++)
        if (strcmp(inner_name(zip, i), "data.pkl") == 0)
            return true;
    return false;
}

struct value *torch_read_zip(struct parser *parser, struct zip *zip)
{
    struct hash_table members = {0};
    struct torch_storages storages = {.members = &members};

    for (size_t i = 0; i < zip->count; i++) {
        const char *name = inner_name(zip, i);

        if (!name)
            parser_refuse(parser, "damaged: %.200s is outside the archive's folder",
                          zip->members[i].name);
        if (strcmp(name, "constants.pkl") == 0)
            parser_refuse(parser, "it is a TorchScript archive, which is code");
        hash_table_entry(parser, &members, name, strlen(name))->pointer = &zip->members[i];
    }
    zip_locate(parser, zip);

    const struct blob *order = extract(parser, &members, "byteorder");
    if (order && *blob_read(parser, order, 0, 1, "the byte order") != 'l')
        refuse_big_endian(parser);

    struct blob *pickle = extract(parser, &members, "data.pkl");
    blob_make_stable(parser, pickle);
    const uint8_t *bytes = blob_read(parser, pickle, 0, pickle->size, "the pickle");
    return pickle_read(parser, &(struct pickle_stream){bytes, bytes + pickle->size, &storages});
}

bool torch_recognise_legacy(const struct value *first)
{
    return first->kind == TREE_BIG_INT && first->items[0]->blob.size == strlen(LEGACY_MAGIC) &&
           memcmp(first->items[0]->blob.bytes, LEGACY_MAGIC, strlen(LEGACY_MAGIC)) == 0;
}

/* The storages follow in the order of `keys`, each after its count of elements. */
static void place_storages(struct parser *parser, struct pickle_stream *stream,
                           const struct hash_table *by_key, struct value *keys)
{
    if (value_expect(parser, keys, TREE_LIST, "the list of storages")->count != by_key->count)
        parser_refuse(parser, "damaged: the list of storages is not those that are used");

    for (uint32_t i = 0; i < keys->count; i++) {
        const char *key = value_text(parser, keys->items[i], "a storage's key");
        const struct value *storage = hash_table_find(by_key, key, strlen(key));
        if (!storage || bytes_of(storage)->bytes)
            parser_refuse(parser, "damaged: the storage %.40s is unused, or listed twice", key);

        struct blob *blob = bytes_of(storage);
        struct blob rest = {.bytes = stream->at, .size = (uint64_t)(stream->end - stream->at)};
        if (LEGACY_COUNT_SIZE + blob->size > rest.size)
            parser_refuse(parser, "truncated: it ends inside the storage %.40s", key);
        if (blob_want(parser, &rest, 0, LEGACY_COUNT_SIZE) &&
            little_endian(rest.bytes, LEGACY_COUNT_SIZE) != blob->size / storage->dtype->size) {
            parser_stop_if_missing(
                parser); /* an earlier storage may be wrong too, and is reported first */
            parser_refuse(parser, "damaged: the storage %.40s has another size than was said", key);
        }
        blob->bytes = stream->at + LEGACY_COUNT_SIZE;
        stream->at = blob->bytes + blob->size;
    }
    parser_stop_if_missing(parser);
}

struct value *torch_read_legacy(struct parser *parser, struct pickle_stream *stream)
{
    struct torch_storages storages = {0};

    if (value_natural(parser, pickle_read(parser, stream), "the version") != LEGACY_VERSION)
        parser_refuse(parser, "this version of PyTorch's legacy format is not supported");

    /* This says which byte order the writer had, but the storages are little-endian in any case. */
    value_expect(parser, pickle_read(parser, stream), TREE_DICT, "the description of the system");

    stream->storages = &storages;
    struct value *root = pickle_read(parser, stream);
    stream->storages = NULL;
    place_storages(parser, stream, &storages.by_key, pickle_read(parser, stream));
    return root;
}

struct value *torch_load_from_bytes(struct parser *parser, struct value *arguments)
{
    struct value *bytes = value_unpack(parser, arguments, 1, 1, "a storage")[0];
    const struct blob *file = &value_expect(parser, bytes, TREE_BYTES, "a storage")->blob;
    struct pickle_stream stream = {.at = file->bytes, .end = file->bytes + file->size};

    if (parser->in_storage)
        parser_refuse(parser, "damaged: a storage is pickled inside another");
    if (parser->format == TABLE_TORCH)
        parser->tree_flags |= TREE_INEXACT; /* map_location would not apply to this storage */

    parser->in_storage = true;
    if (!torch_recognise_legacy(pickle_read(parser, &stream)))
        parser_refuse(parser, "damaged: a storage is not in PyTorch's legacy format");
    struct value *storage = torch_read_legacy(parser, &stream);
    parser->in_storage = false;
    return value_expect(parser, storage, TREE_STORAGE, "a storage");
}

struct value *torch_type(struct parser *parser, const char *module, const char *name)
{
    bool top_level = strcmp(module, "torch") == 0;
    const struct dtype *dtype = top_level ? dtype_named(DTYPE_TORCH, name) : NULL;
    struct value *value;

    if (dtype) {
        value = value_of(parser, TREE_TORCH_DTYPE, (struct value *[]){name_of(parser, dtype)}, 1);
    } else {
        if (top_level || strcmp(module, "torch.cuda") == 0)
            dtype = dtype_named(DTYPE_STORAGE, name);
        else if (strcmp(module, "torch.storage") == 0 && strcmp(name, "UntypedStorage") == 0)
            dtype = dtype_named(DTYPE_TORCH, "uint8");
        if (!dtype)
            return NULL;
        value = value_new(parser, VALUE_STORAGE_CLASS);
    }
    value->dtype = dtype;
    return value;
}

static bool is_empty(const struct value *value)
{
    return value->kind == TREE_NONE || (value_is_dict(value) && !value->count);
}

/* `parts` are storage, offset, size, stride, requires_grad and hooks. `metadata` may be NULL. */
static struct value *make_tensor(struct parser *parser, struct value **parts,
                                 const struct dtype *dtype, const struct value *metadata)
{
    struct value *storage = value_expect(parser, parts[0], TREE_STORAGE, "a tensor's storage");
    int64_t offset = value_natural(parser, parts[1], "a tensor's offset");
    struct shape shape = shape_from_value(parser, parts[2]);
    struct shape strides = shape_from_value(parser, parts[3]);

    value_expect(parser, parts[4], TREE_BOOL, "requires_grad");
    if (!is_empty(parts[5]) || (metadata && !is_empty(metadata)))
        return value_hidden(
            parser, "a tensor with hooks, or lazily conjugated or negated, is not supported");
    if (!dtype)
        dtype = storage->dtype;

    struct value *items[] = {storage, name_of(parser, dtype), parts[1], parts[2], parts[3],
                             parts[4]};
    struct value *tensor =
        value_of(parser, TREE_TENSOR, items, sizeof items / sizeof(struct value *));
    tensor->array = array_strided(parser, dtype, &shape, &strides, bytes_of(storage), offset);
    return tensor;
}

struct value *torch_tensor_v2(struct parser *parser, struct value *arguments)
{
    struct value **parts = value_unpack(parser, arguments, 6, 7, "a tensor");

    return make_tensor(parser, parts, NULL, arguments->count == 7 ? parts[6] : NULL);
}

struct value *torch_tensor_v3(struct parser *parser, struct value *arguments)
{
    struct value **parts = value_unpack(parser, arguments, 7, 8, "a tensor");
    struct value *type = value_expect(parser, parts[6], TREE_TORCH_DTYPE, "a tensor's dtype");

    return make_tensor(parser, parts, type->dtype, arguments->count == 8 ? parts[7] : NULL);
}

struct value *torch_parameter(struct parser *parser, struct value *arguments)
{
    struct value **parts = value_unpack(parser, arguments, 3, 3, "a Parameter");
    struct value *parameter = value_of(parser, TREE_PARAMETER, parts, 2);

    parameter->array = value_expect(parser, parts[0], TREE_TENSOR, "a Parameter")->array;
    value_expect(parser, parts[1], TREE_BOOL, "requires_grad");
    if (!is_empty(parts[2]))
        return value_hidden(parser, "a Parameter with hooks is not supported");
    return parameter;
}

struct value *torch_size(struct parser *parser, struct value *arguments)
{
    struct value *lengths = value_unpack(parser, arguments, 1, 1, "a torch.Size")[0];

    value_expect(parser, lengths, TREE_TUPLE, "a torch.Size");
    for (uint32_t i = 0; i < lengths->count; i++)
        value_expect(parser, lengths->items[i], TREE_INT, "a torch.Size");
    return value_of(parser, TREE_TORCH_SIZE, lengths->items, lengths->count);
}

struct value *torch_device(struct parser *parser, struct value *arguments)
{
    struct value **parts = value_unpack(parser, arguments, 1, 2, "a torch.device");

    value_expect(parser, parts[0], TREE_STR, "a torch.device");
    if (arguments->count == 2)
        value_natural(parser, parts[1], "a torch.device");
    return value_of(parser, TREE_TORCH_DEVICE, parts, arguments->count);
}
