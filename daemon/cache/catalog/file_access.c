#include "daemon/cache/catalog/file_access.h"

#include <stdlib.h>

#include "daemon/common/alloc.h"

struct file_access file_access_make(struct file *file, struct principal *as, const char *path)
{
    return (struct file_access){file_ref(file), principal_ref(as), alloc_string(path)};
}

struct file_access file_access_copy(const struct file_access *access)
{
    return file_access_make(access->file, access->as, access->path);
}

void file_access_clear(struct file_access *access)
{
    file_unref(access->file);
    principal_unref(access->as);
    free(access->path);
    *access = (struct file_access){0};
}
