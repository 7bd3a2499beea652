#include "daemon/format/escape.h"

#include <ctype.h>

static bool read_hex(const uint8_t **at, const uint8_t *end, int digits, uint32_t *code)
{
    for (*code = 0; digits; digits--, ++*at) {
        if (*at == end || !isxdigit(**at))
            return false;
        *code = *code << 4 | ((**at & 0xfU) + (isdigit(**at) ? 0 : 9));
    }
    return *code <= ESCAPE_MAX_CODE;
}

bool escape_read(const uint8_t **at, const uint8_t *end, uint32_t *code)
{
    *code = *at < end ? *(*at)++ : 0;
    switch (*code) {
    case 'n':
        *code = '\n';
        return true;
    case 'r':
        *code = '\r';
        return true;
    case 't':
        *code = '\t';
        return true;
    case 'x':
        return read_hex(at, end, 2, code);
    case 'u':
        return read_hex(at, end, 4, code);
    case 'U':
        return read_hex(at, end, 8, code);
    default:
        return *code == '\\' || *code == '\'' || *code == '"';
    }
}

uint8_t *escape_put_utf8(uint8_t *out, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);

    *out++ = (uint8_t)(leads[more] | code >> 6 * more);
    while (more--)
        *out++ = 0x80 | (code >> 6 * more & 0x3f);
    return out;
}
