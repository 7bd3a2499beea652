#include "daemon/base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "daemon/common/alloc.h"
#include "proto/text.h"

static const char *label(int priority)
{
    if (priority == LOG_ERR)
        return "error: ";
    return priority == LOG_WARNING ? "warning: " : "";
}

void log_line(int priority, const char *format, ...)
{
    char message[2048];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);

    char *line = alloc_check(text_escape(message, TEXT_FOR_TERMINAL));
    /* The journal adds the time itself, and reads the syslog level from a prefix. */
    if (getenv("JOURNAL_STREAM")) {
        fprintf(stderr, "<%d>%s\n", priority, line);
    } else {
        time_t now = time(NULL);
        struct tm local;
        char stamp[32];

        strftime(stamp, sizeof stamp, "%F %T", localtime_r(&now, &local));
        fprintf(stderr, "%s %s%s\n", stamp, label(priority), line);
    }
    free(line);
}
