#include "proto/error.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int error_set(struct error *error, int code, const char *format, ...)
{
    /* Formats into a separate buffer, so that the old text can be one of the arguments. */
    char text[ERROR_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(error->text, text, strlen(text) + 1);
    error->code = code;
    return code;
}

int error_from_errno(struct error *error, const char *format, ...)
{
    int cause = errno;
    char text[ERROR_TEXT_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return error_set(error, -cause, "%s: %s", text, strerror(cause));
}

const char *error_meaning(int code)
{
    switch (-code) {
    case EXDEV:
        return "it is outside every source";
    case EHOSTDOWN:
        return "its source is not answering";
    case ESTALE:
        return "it keeps changing at its source";
    case ENOMSG:
        return "it has not been decoded";
    default:
        return strerror(-code);
    }
}
