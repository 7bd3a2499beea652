#include "tools/featurectl/base/output.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "proto/text.h"
#include "tools/featurectl/base/field.h"
#include "tools/featurectl/base/layout.h"

static bool as_json;
static size_t lines_left = SIZE_MAX;
static json_t *result;
static json_t *first_error;

void output_use_json(void)
{
    as_json = true;
}

bool output_is_json(void)
{
    return as_json;
}

__attribute__((format(printf, 1, 0))) static char *compose(const char *format, va_list arguments)
{
    char *raw;
    int length = vasprintf(&raw, format, arguments);
    char *text = alloc_check(length < 0 ? NULL : text_escape(raw, TEXT_FOR_TERMINAL));

    free(raw);
    return text;
}

void output_line(const char *format, ...)
{
    va_list arguments;

    if (as_json || !lines_left)
        return;
    va_start(arguments, format);
    char *text = compose(format, arguments);
    va_end(arguments);
    puts(--lines_left ? text : "...");
    free(text);
}

void output_limit_lines(size_t count)
{
    lines_left = count;
}

void output_gap(void)
{
    output_line("%s", "");
}

/* How many bytes of `text` fit on one line. A single word, such as a long path, is never cut. */
static int fold(const char *text, int room)
{
    size_t end = strcspn(text, " ");

    while (text[end]) {
        size_t next = end + 1 + strcspn(text + end + 1, " ");

        if (layout_width(text, next) > room)
            break;
        end = next;
    }
    return (int)end;
}

void output_prose(const char *label, int indent, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = compose(format, arguments);
    va_end(arguments);

    for (const char *at = text; *at; at += strspn(at, " ")) {
        int length = fold(at, LAYOUT_COLUMNS - 1 - indent);

        output_line("%-*s%.*s", indent, at == text ? label : "", length, at);
        at += length;
    }
    free(text);
}

void output_transient(const char *text)
{
    static bool is_drawn;

    if (*text || is_drawn)
        fprintf(stderr, "\r%s\033[K", text);
    is_drawn = *text;
}

static void note(const char *text)
{
    fflush(stdout);
    output_transient("");
    fprintf(stderr, "featurectl: %s\n", text);
}

void output_note(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = compose(format, arguments);
    va_end(arguments);
    note(text);
    free(text);
}

int output_fail(int status, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    char *text = compose(format, arguments);
    va_end(arguments);
    note(text);
    if (!first_error)
        first_error = json_string(text);
    free(text);
    return status;
}

static void name_failure(const char *path, const char *cause)
{
    if (strstr(cause, path))
        output_fail(EXIT_FAILED, "%s", cause);
    else
        output_fail(EXIT_FAILED, "%s: %s", path, cause);
}

void output_fail_file(json_t *reply, const char *path, int code, const char *cause)
{
    name_failure(path, cause);
    field_add(reply, "failed", 1);
    json_array_append_new(json_object_get(reply, "failures"),
                          json_pack("{so si so}", "path", json_text(path), "errno", -code, "error",
                                    json_text(cause)));
}

int output_failures(const json_t *reply)
{
    const json_t *failures = json_object_get(reply, "failures");
    uint64_t failed = field_count(reply, "failed");
    const json_t *failure;
    size_t i;

    json_array_foreach (failures, i, failure)
        name_failure(field_text(failure, "path"), field_text(failure, "error"));
    if (failed > json_array_size(failures))
        output_note("and %s more failed", layout_number(failed - json_array_size(failures)).text);
    return failed ? EXIT_FAILED : EXIT_DONE;
}

void output_document(json_t *document)
{
    json_decref(result);
    result = json_incref(document);
}

int output_finish(int status)
{
    if (as_json) {
        json_auto_t *document = result ? json_incref(result) : json_object();

        if (first_error)
            json_object_set(document, "error", first_error);
        json_dumpf(document, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
        putchar('\n');
    }
    if (fflush(stdout) != 0 || ferror(stdout))
        return output_fail(EXIT_FAILED, "cannot write the output: %s", strerror(errno));
    return status;
}
