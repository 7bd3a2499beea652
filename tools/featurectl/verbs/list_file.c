#include "tools/featurectl/verbs/list_file.h"

#include <errno.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/common/alloc.h"
#include "proto/units.h"
#include "proto/wire.h"

/*
 * Invisible characters to trim from a path: space, tab, no-break space, zero-width space and
 * byte-order mark.
 */
static const char *const paddings[] = {" ", "\t", "\u00a0", "\u200b", "\ufeff"};

static char *trim(char *line)
{
    char *end = line + strlen(line);

    for (bool trimmed = true; trimmed;) {
        trimmed = false;
        for (size_t i = 0; i < sizeof paddings / sizeof *paddings; i++) {
            ptrdiff_t size = (ptrdiff_t)strlen(paddings[i]);

            for (; end - line >= size && memcmp(line, paddings[i], size) == 0; trimmed = true)
                line += size;
            for (; end - line >= size && memcmp(end - size, paddings[i], size) == 0; trimmed = true)
                end -= size;
        }
    }
    *end = '\0';
    return line;
}

static int split(char *text, const char *name, struct string_list *paths, struct error *error)
{
    size_t before = paths->count;

    for (char *line; (line = strsep(&text, "\r\n"));) {
        line = trim(line);
        if (strlen(line) >= PATH_MAX)
            return error_set(error, -ENAMETOOLONG, "%s has a line too long to be a path", name);
        if (*line)
            path_list_add(paths, line);
    }
    return paths->count > before ? 0 : error_set(error, -ENODATA, "%s lists no path", name);
}

static int read_stream(FILE *stream, const char *name, struct string_list *paths,
                       struct error *error)
{
    /*
     * The paths must fit in one request, which limits the size. Unused pages of the buffer take no
     * memory.
     */
    char *text = alloc_zeroed(WIRE_MAX_REQUEST + 1, 1);
    size_t size = fread(text, 1, WIRE_MAX_REQUEST, stream);
    int result;

    if (ferror(stream))
        result = error_from_errno(error, "%s", name);
    else if (size == WIRE_MAX_REQUEST)
        result = error_set(error, -EFBIG, "%s is over %s: give the directories instead", name,
                           units_size(WIRE_MAX_REQUEST).text);
    else if (strlen(text) < size)
        result =
            error_set(error, -EILSEQ,
                      "%s has NUL bytes, as UTF-16 does: save it as UTF-8, one path a line", name);
    else
        result = split(text, name, paths, error);
    free(text);
    return result;
}

int list_file_read(const char *file, struct string_list *paths, struct error *error)
{
    if (strcmp(file, "-") == 0)
        return read_stream(stdin, "stdin", paths, error);

    FILE *stream = fopen(file, "re");
    if (!stream)
        return error_from_errno(error, "%s", file);

    int result = read_stream(stream, file, paths, error);
    fclose(stream);
    return result;
}
