#include "proto/text.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the well-formed UTF-8 sequence at `at` (RFC 3629, section 4), or 0. */
static size_t sequence_length(const unsigned char *at)
{
    if (at[0] < 0x80)
        return 1;
    if (at[0] < 0xc2 || at[0] > 0xf4)
        return 0;
    if ((at[0] == 0xe0 && at[1] < 0xa0) || (at[0] == 0xed && at[1] > 0x9f) ||
        (at[0] == 0xf0 && at[1] < 0x90) || (at[0] == 0xf4 && at[1] > 0x8f))
        return 0;

    size_t length = 2 + (at[0] >= 0xe0) + (at[0] >= 0xf0);
    for (size_t i = 1; i < length; i++)
        if ((at[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

static bool is_control(const unsigned char *at)
{
    return at[0] < 0x20 || at[0] == 0x7f || (at[0] == 0xc2 && at[1] < 0xa0);
}

char *text_escape(const char *bytes, enum text_purpose purpose)
{
    char *text = malloc(4 * strlen(bytes) + 1);
    char *out = text;

    if (!text)
        return NULL;
    for (const unsigned char *at = (const unsigned char *)bytes; *at;) {
        size_t length = sequence_length(at);

        if (!length || (purpose == TEXT_FOR_TERMINAL && is_control(at))) {
            out += sprintf(out, "\\x%02x", *at++);
        } else {
            out = mempcpy(out, at, length);
            at += length;
        }
    }
    *out = '\0';
    return text;
}
