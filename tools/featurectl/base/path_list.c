#include "tools/featurectl/base/path_list.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/common/alloc.h"
#include "proto/path.h"

void path_list_add(struct string_list *list, const char *path)
{
    static char cwd[PATH_MAX];

    /* If the current directory was deleted, use a path that fails later with a clear message. */
    const char *base = *cwd || getcwd(cwd, sizeof cwd) ? cwd : "/proc/self/cwd";
    char *absolute = alloc_printf("%s/%s", *path == '/' ? "" : base, path);

    path_normalize(absolute);
    string_list_add(list, absolute);
    free(absolute);
}

/* Sorts "/" before every other byte, so that the paths under a directory directly follow it. */
static int by_tree_order(const void *a, const void *b)
{
    const unsigned char *first = *(const unsigned char *const *)a;
    const unsigned char *second = *(const unsigned char *const *)b;

    for (; *first && *first == *second; second++)
        first++;
    if (*first && *second && (*first == '/' || *second == '/'))
        return *first == '/' ? -1 : 1;
    return *first - *second;
}

void path_list_drop_nested(struct string_list *paths)
{
    size_t kept = 0;

    if (paths->count)
        qsort(paths->items, paths->count, sizeof *paths->items, by_tree_order);
    for (size_t i = 0; i < paths->count; i++) {
        const char *top = kept ? paths->items[kept - 1] : NULL;

        if (top && path_is_under(paths->items[i], top) &&
            !strstr(paths->items[i] + strlen(top), "/.."))
            free(paths->items[i]);
        else
            paths->items[kept++] = paths->items[i];
    }
    paths->count = kept;
}
