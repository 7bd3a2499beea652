#include "daemon/format/dtype.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "daemon/format/array.h"
#include "daemon/format/hash_table.h"

enum {
    MAX_DEPTH = 16,
    MAX_TEXT_SIZE = 1 << 20,
};

const struct dtype dtype_object = {.text = "|O", .size = 8};
const struct dtype dtype_hidden = {.text = "|O", .size = 8};

#define NAMED(text_, size_, torch, storage, safetensors)           \
    {                                                              \
        {.text = (text_), .size = (size_), .torch_name = (torch)}, \
        {                                                          \
            torch, storage, safetensors                            \
        }                                                          \
    }

static const struct {
    struct dtype dtype;
    const char *names[3]; /* by enum dtype_naming */
} named[] = {
    NAMED("<f4", 4, "float32", "FloatStorage", "F32"),
    NAMED("<f2", 2, "float16", "HalfStorage", "F16"),
    NAMED("<f8", 8, "float64", "DoubleStorage", "F64"),
    NAMED("|b1", 1, "bool", "BoolStorage", "BOOL"),
    NAMED("|i1", 1, "int8", "CharStorage", "I8"),
    NAMED("<i2", 2, "int16", "ShortStorage", "I16"),
    NAMED("<i4", 4, "int32", "IntStorage", "I32"),
    NAMED("<i8", 8, "int64", "LongStorage", "I64"),
    NAMED("|u1", 1, "uint8", "ByteStorage", "U8"),
    NAMED("<u2", 2, "uint16", NULL, "U16"),
    NAMED("<u4", 4, "uint32", NULL, "U32"),
    NAMED("<u8", 8, "uint64", NULL, "U64"),
    NAMED("<c8", 8, "complex64", "ComplexFloatStorage", "C64"),
    NAMED("<c16", 16, "complex128", "ComplexDoubleStorage", NULL),
    NAMED("bfloat16", 2, "bfloat16", "BFloat16Storage", "BF16"),
    NAMED("complex32", 4, "complex32", NULL, NULL),
    NAMED("float8_e4m3fn", 1, "float8_e4m3fn", NULL, "F8_E4M3"),
    NAMED("float8_e4m3fnuz", 1, "float8_e4m3fnuz", NULL, "F8_E4M3FNUZ"),
    NAMED("float8_e5m2", 1, "float8_e5m2", NULL, "F8_E5M2"),
    NAMED("float8_e5m2fnuz", 1, "float8_e5m2fnuz", NULL, "F8_E5M2FNUZ"),
    NAMED("float8_e8m0fnu", 1, "float8_e8m0fnu", NULL, "F8_E8M0"),
};

const struct dtype *dtype_named(enum dtype_naming naming, const char *name)
{
    for (size_t i = 0; i < sizeof named / sizeof *named; i++)
        if (named[i].names[naming] && strcmp(named[i].names[naming], name) == 0)
            return &named[i].dtype;
    return NULL;
}

bool dtype_equal(const struct dtype *a, const struct dtype *b)
{
    return a == b || (!a->depth && strcmp(a->text, b->text) == 0);
}

bool dtype_is_string(const struct dtype *dtype)
{
    return dtype->text[1] == 'U' || dtype->text[1] == 'S';
}

static struct dtype *dtype_new(struct parser *parser, const char *text, uint64_t size)
{
    if (size > INT32_MAX)
        parser_refuse(parser, "a dtype's items are larger than the limit of 2 GiB");

    struct dtype *dtype = parser_alloc(parser, sizeof *dtype);
    dtype->text = text;
    dtype->size = (uint32_t)size;
    return dtype;
}

/* Whether `text` is nothing, or like "[ns]" or "[10ms]". */
static bool is_time_unit(const char *text)
{
    static const char *const units[] = {"Y]",  "M]",  "W]",  "D]",  "h]",  "m]", "s]",
                                        "ms]", "us]", "ns]", "ps]", "fs]", "as]"};

    if (*text != '[')
        return !*text;

    size_t digits = strspn(++text, "0123456789");
    for (size_t i = 0; i < sizeof units / sizeof *units; i++)
        if (strcmp(text + digits, units[i]) == 0)
            return digits <= 9 && *text != '0';
    return false;
}

static bool is_valid(char kind, uint64_t count, const char *rest)
{
    if (kind == 'M' || kind == 'm')
        return count == 8 && is_time_unit(rest);
    if (*rest || count > INT32_MAX)
        return false;

    switch (kind) {
    case 'b':
        return count == 1;
    case 'i':
    case 'u':
        return count >= 1 && count <= 8 && powerof2(count);
    case 'f':
        return count >= 2 && count <= 16 && powerof2(count);
    case 'c':
        return count >= 8 && count <= 32 && powerof2(count);
    default:
        return kind == 'S' || kind == 'U' || kind == 'V';
    }
}

const struct dtype *dtype_from_str(struct parser *parser, const char *text)
{
    const char *code = *text && strchr("<>|=", *text) ? text + 1 : text;
    const struct dtype *by_name = dtype_named(DTYPE_TORCH, text);

    /* NumPy does not write these spellings, but it reads them, and other programs write them. */
    if (strcmp(code, "?") == 0)
        code = "b1";
    if (by_name && !isalpha((unsigned char)by_name->text[0]))
        return by_name;
    if (strcmp(code, "O") == 0 || strcmp(code, "O8") == 0 || strcmp(code, "O4") == 0)
        return &dtype_object;

    char kind = code[0];
    char *rest = NULL;
    uint64_t count = kind && isdigit((unsigned char)code[1]) ? strtoull(code + 1, &rest, 10) : 0;
    if (!rest || !is_valid(kind, count, rest))
        parser_refuse(parser, "the dtype '%.40s' is not supported", text);

    uint64_t size = kind == 'U' ? 4 * count : count;
    bool has_order = size != 1 && kind != 'S' && kind != 'V';
    const char *order = !has_order ? "|" : *text == '>' ? ">" : "<";
    return dtype_new(parser, parser_printf(parser, "%s%c%" PRIu64 "%s", order, kind, count, rest),
                     size);
}

static const char *base_literal(struct parser *parser, const struct dtype *dtype)
{
    return dtype->depth ? dtype->text : parser_printf(parser, "'%s'", dtype->text);
}

const char *dtype_literal(struct parser *parser, const struct dtype *dtype)
{
    const char *base = base_literal(parser, dtype);

    return dtype->shape ? parser_printf(parser, "(%s, %s)", base, dtype->shape) : base;
}

static void check_limits(struct parser *parser, size_t text_size, uint32_t depth)
{
    if (text_size > MAX_TEXT_SIZE || depth > MAX_DEPTH)
        parser_refuse(parser, "a structured dtype is past the limit of 1 MiB or %d levels",
                      MAX_DEPTH);
}

const struct dtype *dtype_subarray(struct parser *parser, const struct dtype *base,
                                   struct value *lengths)
{
    struct shape shape = shape_from_value(parser, lengths);
    const char *text = "";

    if (dtype_has_objects(base))
        return &dtype_hidden;
    if (!base->size && !base->depth)
        parser_refuse(parser, "a subarray of the dtype '%.40s' is not supported", base->text);
    for (uint32_t i = 0; i < shape.ndim; i++)
        text = parser_printf(parser, "%s%s%" PRId64, text, i ? ", " : "", shape.lengths[i]);

    struct dtype *dtype = dtype_new(parser, base->shape ? dtype_literal(parser, base) : base->text,
                                    shape_size(parser, &shape, base->size));
    dtype->shape = parser_printf(parser, "(%s%s)", text, shape.ndim == 1 ? "," : "");
    dtype->depth = base->depth + (base->shape != NULL);
    dtype->lacks_descr = base->lacks_descr;
    check_limits(parser, 0, dtype->depth);
    return dtype;
}

/* Returns a name as a Python literal, having checked that no other field has it. */
static const char *quote(struct parser *parser, struct value *name, struct hash_table *taken)
{
    const struct blob *text = value_utf8(parser, name, "a field's name");
    size_t room = 4 * text->size + sizeof "''";
    char *quoted = parser_alloc(parser, room);
    size_t size = 0;

    quoted[size++] = '\'';
    for (const uint8_t *at = text->bytes; at < text->bytes + text->size; at++) {
        if (at[0] == 0xed && at[1] >= 0xa0) { /* a surrogate */
            size += (size_t)snprintf(quoted + size, room - size, "\\ud%03x",
                                     (at[1] & 0x3f) << 6 | (at[2] & 0x3f));
            at += 2;
        } else if (*at < ' ' || *at == '\'' || *at == '\\') {
            size += (size_t)snprintf(quoted + size, room - size, "\\x%02x", *at);
        } else {
            quoted[size++] = (char)*at;
        }
    }
    quoted[size] = '\'';
    if (hash_table_entry(parser, taken, text->bytes, text->size)->number++)
        parser_refuse(parser, "damaged: two fields are named %.40s", quoted);
    return quoted;
}

static const char *title_literal(struct parser *parser, struct value *title,
                                 struct hash_table *taken)
{
    if (!title)
        return "None";
    if (title->kind == TREE_INT)
        return parser_printf(parser, "%" PRId64, title->integer);
    if (title->kind != TREE_STR)
        parser_refuse(parser, "a field's title is neither a string nor an integer");
    return quote(parser, title, taken);
}

/* The items of a Python list, with commas between them. */
struct list_text {
    char *text;
    uint32_t size;
    uint32_t capacity;
};

static void list_add(struct parser *parser, struct list_text *items, const char *item)
{
    check_limits(parser, items->size + strlen(item), 0);
    items->text = parser_grow(parser, items->text, &items->capacity,
                              items->size + strlen(item) + sizeof ", ", 1);
    items->size += (uint32_t)snprintf(items->text + items->size, items->capacity - items->size,
                                      "%s%s", items->size ? ", " : "", item);
}

static void list_add_padding(struct parser *parser, struct list_text *items, uint64_t size)
{
    if (size)
        list_add(parser, items, parser_printf(parser, "('', '|V%" PRIu64 "')", size));
}

static const char *write_descr(struct parser *parser, const struct dtype_field *fields,
                               size_t count, uint64_t size)
{
    struct hash_table taken = {0};
    struct list_text descr = {0};
    uint64_t end = 0;

    for (const struct dtype_field *field = fields; field < fields + count; field++) {
        const struct dtype *dtype = field->dtype;
        const char *name = quote(parser, field->name, &taken);

        if (field->title)
            name = parser_printf(parser, "(%s, %s)", title_literal(parser, field->title, &taken),
                                 name);
        list_add_padding(parser, &descr, field->offset - end);
        list_add(parser, &descr,
                 parser_printf(parser, "(%s, %s%s%s)", name, base_literal(parser, dtype),
                               dtype->shape ? ", " : "", dtype->shape ? dtype->shape : ""));
        end = field->offset + dtype->size;
    }
    list_add_padding(parser, &descr, size - end);
    return parser_printf(parser, "[%s]", descr.text ? descr.text : "");
}

/* There is at least one field. */
static const char *write_dict(struct parser *parser, const struct dtype_field *fields, size_t count,
                              uint64_t size)
{
    struct hash_table taken = {0};
    struct list_text names = {0};
    struct list_text titles = {0};
    struct list_text formats = {0};
    struct list_text offsets = {0};

    for (const struct dtype_field *field = fields; field < fields + count; field++) {
        list_add(parser, &names, quote(parser, field->name, &taken));
        list_add(parser, &titles, title_literal(parser, field->title, &taken));
        list_add(parser, &formats, dtype_literal(parser, field->dtype));
        list_add(parser, &offsets, parser_printf(parser, "%" PRIu64, field->offset));
    }
    return parser_printf(
        parser,
        "{'names': [%s], 'titles': [%s], 'formats': [%s], 'offsets': [%s], 'itemsize': %" PRIu64
        "}",
        names.text, titles.text, formats.text, offsets.text, size);
}

const struct dtype *dtype_structure(struct parser *parser, const struct dtype_field *fields,
                                    size_t count, uint64_t size)
{
    bool lacks_descr = false;
    uint32_t depth = 1;
    uint64_t end = 0;

    for (size_t i = 0; i < count; i++)
        if (dtype_has_objects(fields[i].dtype))
            return &dtype_hidden;
    for (const struct dtype_field *field = fields; field < fields + count; field++) {
        lacks_descr |= field->offset < end || field->dtype->lacks_descr;
        depth = MAX(depth, field->dtype->depth + 1);
        end = field->offset + field->dtype->size;
        if (end > size)
            parser_refuse(parser, "damaged: a field lies outside its structure");
    }

    const char *text = (lacks_descr ? write_dict : write_descr)(parser, fields, count, size);
    check_limits(parser, strlen(text), depth);

    /* Equal structures share one struct, so that a comparison never reads their long texts. */
    if (!parser->structures)
        parser->structures = parser_alloc(parser, sizeof *parser->structures);

    struct hash_entry *entry = hash_table_entry(parser, parser->structures, text, strlen(text));
    if (!entry->pointer) {
        struct dtype *dtype = dtype_new(parser, text, size);

        dtype->depth = depth;
        dtype->lacks_descr = lacks_descr;
        entry->pointer = dtype;
    }
    return entry->pointer;
}

/* The name of padding is NULL. */
static struct dtype_field field_from_descr(struct parser *parser, struct value *descr)
{
    struct value **parts = value_unpack(parser, descr, 2, 3, "a field");
    struct dtype_field field = {.name = parts[0], .dtype = dtype_from_descr(parser, parts[1])};

    if (descr->count == 3)
        field.dtype = dtype_subarray(parser, field.dtype, parts[2]);
    if (field.name->kind == TREE_TUPLE) {
        field.title = value_unpack(parser, field.name, 2, 2, "a field's title")[0];
        field.name = field.name->items[1];
    } else if (value_is(field.name, "") && (field.dtype->text[1] == 'V' || field.dtype->shape)) {
        field.name = NULL;
    }
    return field;
}

const struct dtype *dtype_from_descr(struct parser *parser, struct value *descr)
{
    if (descr && descr->kind == TREE_TUPLE) {
        struct value **parts = value_unpack(parser, descr, 2, 2, "a subarray");

        return dtype_subarray(parser, dtype_from_descr(parser, parts[0]), parts[1]);
    }
    if (!descr || descr->kind != TREE_LIST)
        return dtype_from_str(parser, value_text(parser, descr, "the dtype"));

    struct dtype_field *fields = parser_alloc(parser, descr->count * sizeof *fields);
    size_t count = 0;
    uint64_t size = 0;
    for (uint32_t i = 0; i < descr->count; i++) {
        struct dtype_field field = field_from_descr(parser, descr->items[i]);

        field.offset = size;
        size += field.dtype->size;
        if (field.name)
            fields[count++] = field;
    }
    return dtype_structure(parser, fields, count, size);
}
