#include "daemon/format/pickle_text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/format/escape.h"

enum {
    MAX_DIGITS = 4300, /* Python's own limit; the conversion takes quadratic time */
    MAX_FLOAT_SIZE = 64,
};

static _Noreturn void refuse(struct parser *parser, const char *what)
{
    parser_refuse(parser, "damaged: %s in the pickle is not valid", what);
}

/* `number` is little-endian. */
static void multiply_add(uint8_t *number, size_t size, int factor, int carry)
{
    for (size_t i = 0; i < size; i++) {
        carry += number[i] * factor;
        number[i] = (uint8_t)carry;
        carry >>= 8;
    }
}

struct value *pickle_text_int(struct parser *parser, struct blob line)
{
    uint8_t number[MAX_DIGITS / 2 + 2];

    if (line.size == 2 && line.bytes[0] == '0' && (line.bytes[1] == '0' || line.bytes[1] == '1'))
        return value_bool(parser, line.bytes[1] == '1');

    bool negative = line.size && line.bytes[0] == '-';
    const uint8_t *digits = line.bytes + negative;
    size_t count = line.size - negative;
    count -= count && digits[count - 1] == 'L';
    if (count > MAX_DIGITS)
        parser_refuse(parser, "an integer is longer than the limit of %d digits", MAX_DIGITS);
    if (!count || (count > 1 && digits[0] == '0')) /* Python reads that as octal */
        refuse(parser, "an integer");

    size_t size = count / 2 + 2; /* with room for the sign */
    parser_charge_steps(parser, count * size / 64);
    memset(number, 0, size);
    for (size_t i = 0; i < count; i++) {
        if (!isdigit(digits[i]))
            refuse(parser, "an integer");
        multiply_add(number, size, 10, digits[i] - '0');
    }
    if (negative) {
        for (size_t i = 0; i < size; i++)
            number[i] = (uint8_t)~number[i];
        multiply_add(number, size, 1, 1);
    }
    while (size > 1 && number[size - 1] == (number[size - 2] & 0x80 ? 0xff : 0))
        size--;
    return value_signed(parser, size > sizeof(int64_t) ? parser_copy(parser, number, size) : number,
                        size);
}

struct value *pickle_text_float(struct parser *parser, struct blob line)
{
    char text[MAX_FLOAT_SIZE + 1] = "";
    char *end;

    if (!line.size || line.size > MAX_FLOAT_SIZE)
        refuse(parser, "a float");
    memcpy(text, line.bytes, line.size);

    double real = strtod(text, &end);
    if (end != text + line.size)
        refuse(parser, "a float");
    return value_float(parser, real);
}

struct value *pickle_text_python2_str(struct parser *parser, struct blob line)
{
    if (line.size < 2 || (line.bytes[0] != '\'' && line.bytes[0] != '"') ||
        line.bytes[line.size - 1] != line.bytes[0])
        refuse(parser, "a string");

    const uint8_t *end = line.bytes + line.size - 1;
    uint8_t *bytes = parser_alloc(parser, line.size);
    size_t size = 0;
    for (const uint8_t *at = line.bytes + 1; at < end;) {
        uint32_t code = *at++;

        if (code == '\\' && (tolower(*at) == 'u' || !escape_read(&at, end, &code)))
            refuse(parser, "a string");
        bytes[size++] = (uint8_t)code;
    }
    return value_latin1(parser, bytes, size);
}

/* The encoding is "raw-unicode-escape": Latin-1, in which only \u and \U are escapes. */
struct value *pickle_text_unicode(struct parser *parser, struct blob line)
{
    const uint8_t *end = line.bytes + line.size;
    uint8_t *bytes = parser_alloc(parser, 2 * line.size);
    uint8_t *out = bytes;

    for (const uint8_t *at = line.bytes; at < end;) {
        uint32_t code = *at++;

        if (code == '\\' && at < end) {
            if (*at == '\\')
                *out++ = *at++;
            else if (tolower(*at) == 'u' && !escape_read(&at, end, &code))
                refuse(parser, "a string");
        }
        out = escape_put_utf8(out, code);
    }
    return value_str(parser, bytes, (size_t)(out - bytes));
}
