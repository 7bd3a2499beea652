#include "daemon/format/value.h"

#include <string.h>
#include <sys/param.h>

#include "daemon/format/array.h"
#include "daemon/format/escape.h"
#include "daemon/format/global.h"

enum { MAX_TEXT_SIZE = 4096 };

struct value *value_new(struct parser *parser, unsigned kind)
{
    struct value *value = parser_alloc(parser, sizeof *value);

    value->kind = (uint8_t)kind;
    return value;
}

/* Returns `*kept`, and makes it first if it is NULL. */
static struct value *constant(struct parser *parser, struct value **kept, unsigned kind,
                              int64_t integer)
{
    if (!*kept) {
        *kept = value_new(parser, kind);
        (*kept)->integer = integer;
    }
    return *kept;
}

struct value *value_none(struct parser *parser)
{
    return constant(parser, &parser->none, TREE_NONE, 0);
}

struct value *value_bool(struct parser *parser, bool truth)
{
    return constant(parser, &parser->bools[truth], TREE_BOOL, truth);
}

struct value *value_int(struct parser *parser, int64_t integer)
{
    struct value *unkept = NULL;
    bool small = integer >= 0 && integer <= UINT8_MAX;

    return constant(parser, small ? &parser->small_ints[integer] : &unkept, TREE_INT, integer);
}

struct value *value_signed(struct parser *parser, const uint8_t *bytes, size_t size)
{
    if (size > sizeof(int64_t)) {
        struct value *digits =
            value_blob(parser, TREE_BYTES, (struct blob){.bytes = bytes, .size = size});

        return value_of(parser, TREE_BIG_INT, &digits, 1);
    }

    uint64_t number = little_endian(bytes, size);
    if (size && size < sizeof number && bytes[size - 1] & 0x80)
        number |= UINT64_MAX << 8 * size;
    return value_int(parser, (int64_t)number);
}

struct value *value_float(struct parser *parser, double real)
{
    struct value *value = value_new(parser, TREE_FLOAT);

    value->real = real;
    return value;
}

struct value *value_blob(struct parser *parser, unsigned kind, struct blob blob)
{
    struct value *value = value_new(parser, kind);

    value->blob = blob;
    return value;
}

struct value *value_array(struct parser *parser, unsigned kind, const struct array *array)
{
    struct value *value = value_new(parser, kind);

    value->array = array;
    return value;
}

/* Accepts encoded surrogates, as pickle does. */
static bool is_utf8(const uint8_t *bytes, size_t size)
{
    static const uint32_t least[] = {0, 0x80, 0x800, 0x10000};

    for (size_t i = 0; i < size;) {
        uint32_t code = bytes[i++];
        if (code < 0x80)
            continue;

        size_t more = code >= 0xf0 ? 3 : code >= 0xe0 ? 2 : 1;
        if (code < 0xc0 || code > 0xf4 || more > size - i)
            return false;
        code &= 0x3fU >> more;
        for (size_t end = i + more; i < end; i++) {
            if ((bytes[i] & 0xc0) != 0x80)
                return false;
            code = code << 6 | (bytes[i] & 0x3f);
        }
        if (code < least[more] || code > 0x10ffff)
            return false;
    }
    return true;
}

struct value *value_str(struct parser *parser, const void *bytes, size_t size)
{
    parser_charge_steps(parser, size / 4);
    if (!is_utf8(bytes, size))
        parser_refuse(parser, "damaged: a string is not UTF-8");
    return value_blob(parser, TREE_STR, (struct blob){.bytes = bytes, .size = size});
}

static size_t count_non_ascii(struct parser *parser, const struct blob *text)
{
    size_t count = 0;

    parser_charge_steps(parser, text->size / 4);
    for (size_t i = 0; i < text->size; i++)
        count += text->bytes[i] >> 7;
    return count;
}

struct value *value_latin1(struct parser *parser, const uint8_t *bytes, size_t size)
{
    struct value *value = value_blob(parser, TREE_STR, (struct blob){.bytes = bytes, .size = size});

    if (count_non_ascii(parser, &value->blob)) {
        value->flags |= VALUE_LATIN1;
        parser->has_latin1 = true;
    }
    return value;
}

const struct blob *value_utf8(struct parser *parser, struct value *value, const char *what)
{
    struct blob *text = &value_expect(parser, value, TREE_STR, what)->blob;

    if (value->flags & VALUE_LATIN1) {
        size_t size = text->size + count_non_ascii(parser, text);
        uint8_t *bytes = parser_alloc(parser, size);
        uint8_t *out = bytes;

        for (size_t i = 0; i < text->size; i++)
            out = escape_put_utf8(out, text->bytes[i]);
        *text = (struct blob){.bytes = bytes, .size = size};
        value->flags &= (uint8_t)~VALUE_LATIN1;
    }
    return text;
}

struct blob value_encode_latin1(struct parser *parser, struct value *value, const char *what)
{
    const struct blob *text = &value_expect(parser, value, TREE_STR, what)->blob;

    if (value->flags & VALUE_LATIN1 || !count_non_ascii(parser, text))
        return *text;

    uint8_t *bytes = parser_alloc(parser, text->size);
    uint64_t size = 0;
    for (uint64_t i = 0; i < text->size; i++) {
        uint8_t lead = text->bytes[i];

        if (lead > 0xc3)
            parser_refuse(parser, "damaged: encoded bytes are not Latin-1");
        bytes[size++] = lead < 0x80 ? lead : (uint8_t)(lead << 6 | (text->bytes[++i] & 0x3f));
    }
    return (struct blob){.bytes = bytes, .size = size};
}

static void note_hidden(struct parser *parser, const char *reason)
{
    if (!parser->hidden)
        parser->hidden = reason;
}

struct value *value_hidden(struct parser *parser, const char *reason)
{
    note_hidden(parser, reason);
    return value_new(parser, VALUE_HIDDEN);
}

bool value_is_named(const struct value *value, const char *name)
{
    return value->kind == VALUE_HIDDEN && value->name && strcmp(value->name, name) == 0;
}

bool value_has_hidden_item(struct parser *parser, const struct value *value)
{
    if (!parser->hidden || value->kind != TREE_TUPLE)
        return false;
    parser_charge_steps(parser, value->count);
    for (uint32_t i = 0; i < value->count; i++)
        if (value->items[i]->kind == VALUE_HIDDEN)
            return true;
    return false;
}

struct value *value_of(struct parser *parser, unsigned kind, struct value *const *items,
                       size_t count)
{
    struct value *value = value_new(parser, kind);

    value_extend(parser, value, items, count);
    return value;
}

void value_extend(struct parser *parser, struct value *value, struct value *const *items,
                  size_t count)
{
    if (!count)
        return;
    value->items = parser_grow(parser, value->items, &value->capacity, value->count + count,
                               sizeof(struct value *));
    for (size_t i = 0; i < count; i++)
        value->items[value->count++] = items[i];
}

void value_set(struct parser *parser, struct value *dict, struct value *key, struct value *item)
{
    value_extend(parser, dict, (struct value *[]){key, item}, 2);
}

static _Noreturn void refuse_invalid(struct parser *parser, const char *what)
{
    parser_refuse(parser, "damaged: %s is not valid", what);
}

struct value *value_expect(struct parser *parser, struct value *value, unsigned kind,
                           const char *what)
{
    if (!value || value->kind != kind)
        refuse_invalid(parser, what);
    return value;
}

struct value **value_unpack(struct parser *parser, struct value *tuple, size_t least, size_t most,
                            const char *what)
{
    value_expect(parser, tuple, TREE_TUPLE, what);
    if (tuple->count < least || tuple->count > most)
        refuse_invalid(parser, what);
    return tuple->items;
}

int64_t value_natural(struct parser *parser, struct value *value, const char *what)
{
    if (value_expect(parser, value, TREE_INT, what)->integer < 0)
        refuse_invalid(parser, what);
    return value->integer;
}

const char *value_text(struct parser *parser, struct value *value, const char *what)
{
    const struct blob *text = value_utf8(parser, value, what);

    if (text->size > MAX_TEXT_SIZE || memchr(text->bytes, 0, text->size))
        refuse_invalid(parser, what);
    return memcpy(parser_alloc(parser, text->size + 1), text->bytes, text->size);
}

bool value_is(const struct value *value, const char *text)
{
    return value->kind == TREE_STR && value->blob.size == strlen(text) &&
           memcmp(value->blob.bytes, text, value->blob.size) == 0;
}

struct value *value_get(const struct value *dict, const char *key)
{
    for (uint32_t i = dict->count; i >= 2; i -= 2)
        if (value_is(dict->items[i - 2], key))
            return dict->items[i - 1];
    return NULL;
}

static void check_is_data(struct parser *parser, struct value *value, unsigned parent)
{
    /* NumPy widens these to one character in most places, and would then read other bytes. */
    if (value->kind == TREE_ARRAY && !value->array->dtype->size &&
        dtype_is_string(value->array->dtype))
        *value = *value_hidden(parser, "an array of strings of size 0 is not supported");
    if (value->kind == VALUE_GLOBAL && !parser->hidden)
        note_hidden(parser, parser_printf(parser, "the pickle holds %s.%s itself, which is code",
                                          value->global->module, value->global->name));
    if (value->kind == VALUE_STORAGE_CLASS ||
        (value->kind == TREE_STORAGE && parent != TREE_TENSOR))
        note_hidden(parser, "it holds a PyTorch storage outside any tensor");
    if (value->kind == VALUE_ARRAY_WITHOUT_STATE || value->kind == VALUE_DTYPE_WITHOUT_STATE)
        parser_refuse(parser, "damaged: an array or a dtype was never given its state");
}

static int rank_of(const struct value *value, int rank_of_items)
{
    switch (value->kind) {
    case TREE_BOOL:
    case TREE_INT:
    case TREE_FLOAT:
    case TREE_COMPLEX:
        return 0;
    case TREE_SCALAR:
        return dtype_is_string(value->array->dtype) || !value->array->dtype->size ? -1 : 0;
    case TREE_ARRAY:
    case TREE_TENSOR:
    case TREE_PARAMETER:
        return (int)value->array->ndim;
    case TREE_DICT:
    case TREE_ORDERED_DICT:
        return rank_of_items;
    case TREE_LIST:
    case TREE_TUPLE:
    case TREE_TORCH_SIZE:
    case TREE_OBJECT_ARRAY:
        return rank_of_items < 0 ? -1 : MIN(rank_of_items + 1, INT8_MAX);
    default:
        return -1;
    }
}

/* Whether a child is content, and not a key, an attribute or a shape. */
static bool is_content(const struct value *value, uint32_t position)
{
    if (value_is_dict(value))
        return position % 2;
    return value->kind != TREE_OBJECT_ARRAY || position >= 2;
}

/* Visits a shared value once for each path to it, as hashing it or listing its keys would. */
static void validate(struct parser *parser, struct value *value, unsigned parent, unsigned depth)
{
    int rank_of_items = -1;

    parser_charge_steps(parser, 1);
    check_is_data(parser, value, parent);
    if (value->kind == TREE_STR)
        value_utf8(parser, value, "a string");
    if (value->in_progress)
        parser_refuse(parser, "it is cyclic: an object holds itself");
    if (depth > TREE_MAX_DEPTH)
        parser_refuse(parser, "it is nested deeper than the limit of %d levels", TREE_MAX_DEPTH);

    value->in_progress = true;
    for (uint32_t i = 0; value_has_items(value) && i < value->count; i++) {
        validate(parser, value->items[i], value->kind, depth + 1);
        if (is_content(value, i))
            rank_of_items = MAX(rank_of_items, value->items[i]->rank);
    }
    value->in_progress = false;
    value->rank = (int8_t)rank_of(value, rank_of_items);
}

void value_validate(struct parser *parser, struct value *root)
{
    validate(parser, root, TREE_NONE, 0);
}
