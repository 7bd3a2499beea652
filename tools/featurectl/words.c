#include "tools/featurectl/words.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/alloc.h"
#include "proto/path.h"

void words_add(struct words *words, char *word)
{
    words->items = alloc_grow(words->items, words->count, sizeof *words->items);
    words->items[words->count++] = word;
}

void words_add_path(struct words *words, const char *path)
{
    static char cwd[PATH_MAX];

    /* If the directory is gone, this name for it fails later, with the path in the message. */
    const char *base = *cwd || getcwd(cwd, sizeof cwd) ? cwd : "/proc/self/cwd";
    char *absolute = alloc_printf("%s/%s", *path == '/' ? "" : base, path);

    path_normalize(absolute);
    words_add(words, absolute);
}

/* With "/" before every other byte, what is beneath a path comes straight after it. */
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

void words_drop_nested(struct words *paths)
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

void words_clear(struct words *words)
{
    for (size_t i = 0; i < words->count; i++)
        free(words->items[i]);
    free(words->items);
    *words = (struct words){0};
}
