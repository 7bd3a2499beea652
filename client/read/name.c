#include "client/read/name.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/segment.h"

enum {
    MAX_REMEMBERED_TABLE = 64 << 10,
    /* Only a new open learns that another user's copy of the file can now be shared. */
    MEMORY_SECONDS = 30,
};

struct description *description_new(const struct file_version *version, const void *table,
                                    size_t size)
{
    struct description *description = malloc(sizeof *description);
    void *copy;

    if (!description || posix_memalign(&copy, SEGMENT_ALIGNMENT, size) != 0) {
        free(description);
        return NULL;
    }
    *description = (struct description){.references = 1,
                                        .made_at = clock_now(),
                                        .version = *version,
                                        .table = memcpy(copy, table, size)};
    return description;
}

void description_release(struct description *description)
{
    if (!description || --description->references)
        return;
    free(description->table);
    free(description);
}

/* Few paths do, and rewriting one byte by byte would be a third of a hot read. */
static bool may_need_normalizing(const char *path, size_t length)
{
    return path[length - 1] == '/' || strstr(path, "//") || strstr(path, "/.");
}

int name_resolve(const char *path, char *resolved, struct error *error)
{
    size_t length = strlen(path);
    size_t at = 0;

    if (!length)
        return error_set(error, -ENOENT, "the path is empty");
    if (*path != '/') {
        if (!getcwd(resolved, PATH_MAX))
            return error_from_errno(error, "cannot find the working directory");
        at = strlen(resolved);
        resolved[at++] = '/';
    }
    if (at + length >= PATH_MAX)
        return error_set(error, -ENAMETOOLONG, "the path is over %d bytes long", PATH_MAX - 1);
    memcpy(resolved + at, path, length + 1);
    length += at;
    return (int)(may_need_normalizing(resolved, length) ? path_normalize(resolved) : length);
}

int name_init(struct name *name, const char *path, struct error *error)
{
    char resolved[PATH_MAX];
    int length = name_resolve(path, resolved, error);

    if (length < 0)
        return length;
    *name = (struct name){.path = strdup(resolved), .hash = path_hash(resolved, (size_t)length)};
    return name->path ? 0 : error_set(error, -ENOMEM, "out of memory");
}

void name_clear(struct name *name)
{
    description_release(name->saved);
    free(name->path);
}

/* An array in the table is read without asking the daemon, so nothing would tell that it is old. */
static bool is_fit_to_keep(const struct table *table)
{
    const struct table_array *arrays = table_at(table, table->arrays);

    if (table->size > MAX_REMEMBERED_TABLE)
        return false;
    for (uint32_t i = 0; i < table->array_count; i++)
        if (arrays[i].place == TABLE_IN_TABLE)
            return false;
    return true;
}

void name_save_description(struct name *name, struct description *description)
{
    if (description && is_fit_to_keep(description->table))
        description->references++;
    else
        description = NULL;
    description_release(atomic_exchange(&name->saved, description));
}

struct description *name_saved_description(struct name *name)
{
    /* Taken out and put back, which needs no lock: a thread that looks meanwhile asks the daemon.
     */
    struct description *description = atomic_exchange(&name->saved, NULL);

    if (description && clock_now() - description->made_at > MEMORY_SECONDS) {
        description_release(description);
        return NULL;
    }
    if (description) {
        description->references++;
        description_release(atomic_exchange(&name->saved, description));
    }
    return description;
}
