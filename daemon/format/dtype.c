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

const struct dtype *dtype_subarray(struct parser *parser, const struct dtype *base,
                                   struct value *lengths)
{
    struct shape shape = shape_from_value(parser, lengths);
    const char *text = "";

    if (base == &dtype_object || base->shape || !base->size)
        parser_refuse(parser, "a subarray of the dtype '%.40s' is not supported", base->text);
    for (uint32_t i = 0; i < shape.ndim; i++)
        text = parser_printf(parser, "%s%s%" PRId64, text, i ? ", " : "", shape.lengths[i]);

    struct dtype *dtype = dtype_new(parser, base->text, shape_size(parser, &shape, base->size));
    dtype->shape = parser_printf(parser, "(%s%s)", text, shape.ndim == 1 ? "," : "");
    dtype->depth = base->depth;
    return dtype;
}

/* Returns a name as a Python literal, having checked that no other field has it. */
static const char *quote(struct parser *parser, struct value *name, struct hash_table *taken)
{
    const uint8_t *text = (const uint8_t *)value_text(parser, name, "a field's name");
    size_t room = 4 * name->blob.size + sizeof "''";
    char *quoted = parser_alloc(parser, room);
    size_t size = 0;

    if (hash_table_entry(parser, taken, text, name->blob.size)->number++)
        parser_refuse(parser, "damaged: two fields are named '%.40s'", text);

    quoted[size++] = '\'';
    for (; *text; text++) {
        if (text[0] == 0xed && text[1] >= 0xa0)
            parser_refuse(parser, "a field's name holds a surrogate");
        if (*text < ' ' || *text == '\'' || *text == '\\')
            size += (size_t)snprintf(quoted + size, room - size, "\\x%02x", *text);
        else
            quoted[size++] = (char)*text;
    }
    quoted[size] = '\'';
    return quoted;
}

static const char *describe(struct parser *parser, const struct dtype_field *field,
                            struct hash_table *taken)
{
    const struct dtype *dtype = field->dtype;
    const char *name = field->name ? quote(parser, field->name, taken) : "''";
    const char *mark = dtype->depth ? "" : "'";

    if (dtype == &dtype_object)
        parser_refuse(parser, "a structured dtype that holds objects is not supported");
    if (field->title)
        name = parser_printf(parser, "(%s, %s)", quote(parser, field->title, taken), name);
    return parser_printf(parser, "(%s, %s%s%s%s%s)", name, mark, dtype->text, mark,
                         dtype->shape ? ", " : "", dtype->shape ? dtype->shape : "");
}

const struct dtype *dtype_structure(struct parser *parser, const struct dtype_field *fields,
                                    size_t count)
{
    struct hash_table taken = {0};
    uint32_t capacity = 0;
    char *text = parser_grow(parser, NULL, &capacity, sizeof "[]", 1);
    size_t length = 0;
    uint64_t size = 0;
    uint32_t depth = 0;

    text[length++] = '[';
    for (size_t i = 0; i < count; i++) {
        const char *field = describe(parser, &fields[i], &taken);

        text = parser_grow(parser, text, &capacity, length + strlen(field) + sizeof ", ]", 1);
        length += (size_t)snprintf(text + length, capacity - length, "%s%s", i ? ", " : "", field);
        size += fields[i].dtype->size;
        depth = MAX(depth, fields[i].dtype->depth);
        if (length > MAX_TEXT_SIZE || depth >= MAX_DEPTH)
            parser_refuse(parser, "a structured dtype is past the limit of 1 MiB or %d levels",
                          MAX_DEPTH);
    }
    text[length] = ']';

    /*
     * Equal structured dtypes share one struct, so that a comparison never reads their long texts.
     */
    if (!parser->structures)
        parser->structures = parser_alloc(parser, sizeof *parser->structures);

    struct hash_entry *entry = hash_table_entry(parser, parser->structures, text, length);
    if (!entry->pointer) {
        struct dtype *dtype = dtype_new(parser, text, size);

        dtype->depth = depth + 1;
        entry->pointer = dtype;
    }
    return entry->pointer;
}

static struct dtype_field field_from_descr(struct parser *parser, struct value *descr)
{
    struct value **parts = value_unpack(parser, descr, 2, 3, "a field");
    struct dtype_field field = {.name = parts[0], .dtype = dtype_from_descr(parser, parts[1])};

    if (descr->count == 3)
        field.dtype = dtype_subarray(parser, field.dtype, parts[2]);
    if (field.name->kind == TREE_TUPLE) {
        field.title = value_unpack(parser, field.name, 2, 2, "a field's title")[0];
        field.name = field.name->items[1];
    } else if (value_is(field.name, "") && field.dtype->text[1] == 'V') {
        field.name = NULL;
    }
    return field;
}

const struct dtype *dtype_from_descr(struct parser *parser, struct value *descr)
{
    if (!descr || descr->kind != TREE_LIST)
        return dtype_from_str(parser, value_text(parser, descr, "the dtype"));

    struct dtype_field *fields = parser_alloc(parser, descr->count * sizeof *fields);
    for (uint32_t i = 0; i < descr->count; i++)
        fields[i] = field_from_descr(parser, descr->items[i]);
    return dtype_structure(parser, fields, descr->count);
}
