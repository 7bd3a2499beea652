#include "daemon/format/literal.h"

#include <ctype.h>
#include <string.h>

#include "daemon/format/escape.h"

struct scanner {
    struct parser *parser;
    const uint8_t *at;
    const uint8_t *end;
    enum literal_encoding encoding;
};

static _Noreturn void refuse(const struct scanner *scanner)
{
    int left = (int)(scanner->end - scanner->at);

    parser_refuse(scanner->parser, "damaged: the .npy header cannot be parsed at \"%.*s\"",
                  left < 20 ? left : 20, scanner->at);
}

/* Skips whitespace, and returns the next character, or 0 at the end. */
static int peek(struct scanner *scanner)
{
    while (scanner->at < scanner->end && isspace(*scanner->at))
        scanner->at++;
    return scanner->at < scanner->end ? *scanner->at : 0;
}

static bool accept(struct scanner *scanner, const char *word)
{
    size_t size = strlen(word);

    peek(scanner);
    if (size > (size_t)(scanner->end - scanner->at) || memcmp(scanner->at, word, size) != 0)
        return false;
    scanner->at += size;
    return true;
}

static struct value *read_string(struct scanner *scanner)
{
    uint8_t quote = *scanner->at++;
    size_t left = (size_t)(scanner->end - scanner->at);
    size_t length = 0;

    while (length < left && scanner->at[length] != quote)
        length += scanner->at[length] == '\\' ? 2 : 1;
    if (length >= left)
        refuse(scanner);

    const uint8_t *close = scanner->at + length;
    uint8_t *text = parser_alloc(scanner->parser, 2 * length);
    uint8_t *out = text;
    while (scanner->at < close) {
        uint8_t byte = *scanner->at++;
        uint32_t code = byte;

        if (byte == '\\' && !escape_read(&scanner->at, close, &code))
            refuse(scanner);
        if (byte != '\\' && scanner->encoding == LITERAL_UTF8)
            *out++ = byte;
        else
            out = escape_put_utf8(out, code);
    }
    scanner->at++;
    return value_str(scanner->parser, text, (size_t)(out - text));
}

static struct value *read_integer(struct scanner *scanner)
{
    bool negative = accept(scanner, "-");
    int64_t number = 0;

    if (!isdigit(peek(scanner)))
        refuse(scanner);
    for (; scanner->at < scanner->end && isdigit(*scanner->at); scanner->at++)
        if (__builtin_mul_overflow(number, 10, &number) ||
            __builtin_add_overflow(number, *scanner->at - '0', &number))
            refuse(scanner);
    if (accept(scanner, "L")) /* from Python 2, which np.load warns of */
        scanner->parser->tree_flags |= TREE_INEXACT;
    return value_int(scanner->parser, negative ? -number : number);
}

static struct value *read_value(struct scanner *scanner, int depth);

static struct value *read_items(struct scanner *scanner, unsigned kind, const char *close,
                                int depth)
{
    struct value *value = value_new(scanner->parser, kind);
    bool comma = true;

    while (!accept(scanner, close)) {
        if (!comma)
            refuse(scanner);

        struct value *item = read_value(scanner, depth + 1);
        if (kind != TREE_DICT)
            value_extend(scanner->parser, value, &item, 1);
        else if (accept(scanner, ":"))
            value_set(scanner->parser, value, item, read_value(scanner, depth + 1));
        else
            refuse(scanner);
        comma = accept(scanner, ",");
    }
    return kind == TREE_TUPLE && value->count == 1 && !comma ? value->items[0] : value;
}

static struct value *read_value(struct scanner *scanner, int depth)
{
    if (depth > TREE_MAX_DEPTH)
        parser_refuse(scanner->parser,
                      "the .npy header is nested deeper than the limit of %d levels",
                      TREE_MAX_DEPTH);
    if (accept(scanner, "{"))
        return read_items(scanner, TREE_DICT, "}", depth);
    if (accept(scanner, "["))
        return read_items(scanner, TREE_LIST, "]", depth);
    if (accept(scanner, "("))
        return read_items(scanner, TREE_TUPLE, ")", depth);
    if (accept(scanner, "True"))
        return value_bool(scanner->parser, true);
    if (accept(scanner, "False"))
        return value_bool(scanner->parser, false);

    accept(scanner, "u"); /* Python 2 */
    int next = peek(scanner);
    return next == '\'' || next == '"' ? read_string(scanner) : read_integer(scanner);
}

struct value *literal_read(struct parser *parser, const uint8_t *text, size_t size,
                           enum literal_encoding encoding)
{
    struct scanner scanner = {parser, text, text + size, encoding};
    struct value *value = read_value(&scanner, 0);

    peek(&scanner);
    if (scanner.at != scanner.end)
        refuse(&scanner);
    return value;
}
