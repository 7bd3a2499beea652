#include "client/read/name.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/result_name.h"
#include "proto/segment.h"

enum {
    MAX_SAVED_TABLE = 64 << 10,
    /*
     * A saved description expires, because only a new open can find out that another user's cached
     * copy of the file may now be mapped.
     */
    SAVED_SECONDS = 30,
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

int description_copy_bytes(struct description *description, const void *bytes)
{
    void *copy;

    if (posix_memalign(&copy, SEGMENT_ALIGNMENT, description->version.size + 1) != 0)
        return -ENOMEM;
    description->bytes = memcpy(copy, bytes, description->version.size);
    return 0;
}

void description_release(struct description *description)
{
    if (!description || --description->references)
        return;
    free(description->bytes);
    free(description->table);
    free(description);
}

/* A quick test. Few paths need normalizing, and it would take a third of the time of a hot read. */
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
    name->key = name->path;
    return name->path ? 0 : error_set(error, -ENOMEM, "out of memory");
}

int name_add_tag(struct name *name, const char *tag, struct error *error)
{
    char key[PATH_MAX];

    if (!result_tag_is_valid(tag))
        return error_set(error, -EINVAL,
                         "a decoder's tag is a name of at most %d bytes, a colon and %d hex digits",
                         RESULT_MAX_DECODER_NAME, RESULT_DIGEST_DIGITS);
    if (!name->path[1])
        return error_set(error, -EISDIR, "%s", strerror(EISDIR));

    int length = snprintf(key, sizeof key, "%s" RESULT_SEPARATOR "%s", name->path, tag);
    if (length >= PATH_MAX)
        return error_set(error, -ENAMETOOLONG, "the path and its tag are over %d bytes long",
                         PATH_MAX - 1);
    name->key = strdup(key);
    name->hash = path_hash(key, (size_t)length);
    return name->key ? 0 : error_set(error, -ENOMEM, "out of memory");
}

void name_clear(struct name *name)
{
    description_release(name->saved);
    if (name_is_result(name))
        free(name->key);
    free(name->path);
}

bool description_can_be_saved(const struct description *description)
{
    const struct table *table = description->table;
    struct table_trailer trailer = table_trailer(table);
    const struct table_array *arrays = table_at(table, trailer.arrays);

    if (table->size > MAX_SAVED_TABLE || table->format == TABLE_NO_MEMORY)
        return false;
    for (uint32_t i = 0; i < trailer.array_count; i++)
        if (arrays[i].place == TABLE_IN_TABLE)
            return false;
    return true;
}

void name_save_description(struct name *name, struct description *description)
{
    if (description && description_can_be_saved(description))
        description->references++;
    else
        description = NULL;
    description_release(atomic_exchange(&name->saved, description));
}

struct description *name_saved_description(struct name *name)
{
    /*
     * Take the pointer out and put it back, so that no lock is needed. Another thread that finds
     * NULL in the meantime just asks the daemon.
     */
    struct description *description = atomic_exchange(&name->saved, NULL);

    if (description && clock_now() - description->made_at > SAVED_SECONDS) {
        description_release(description);
        return NULL;
    }
    if (description) {
        description->references++;
        description_release(atomic_exchange(&name->saved, description));
    }
    return description;
}
