#include "proto/result_name.h"

#include <string.h>

const char *result_name_tag(const char *name)
{
    const char *separator = strstr(name, RESULT_SEPARATOR);

    return separator ? separator + strlen(RESULT_SEPARATOR) : NULL;
}

size_t result_name_path_length(const char *name)
{
    const char *separator = strstr(name, RESULT_SEPARATOR);

    return separator ? (size_t)(separator - name) : strlen(name);
}

bool result_tag_is_valid(const char *tag)
{
    const char *colon = strrchr(tag, ':');

    return colon && colon - tag <= RESULT_MAX_DECODER_NAME &&
           strlen(colon + 1) == RESULT_DIGEST_DIGITS &&
           strspn(colon + 1, "0123456789abcdefABCDEF") == RESULT_DIGEST_DIGITS;
}

size_t result_tag_name_length(const char *tag)
{
    return strlen(tag) - RESULT_DIGEST_DIGITS - 1;
}

bool result_tag_has_name(const char *tag, const char *name)
{
    size_t length = result_tag_name_length(tag);

    return strlen(name) == length && memcmp(tag, name, length) == 0;
}
