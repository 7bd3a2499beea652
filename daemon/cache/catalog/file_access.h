/*
 * A file, with a principal whom the source allowed to read it and the path by which it did. That
 * is all that a read of the source needs. It owns its two references and its path.
 */
#pragma once

#include "daemon/cache/catalog/file.h"

struct file_access {
    struct file *file;
    struct principal *as;
    char *path; /* with links resolved */
};

struct file_access file_access_make(struct file *file, struct principal *as, const char *path);
struct file_access file_access_copy(const struct file_access *access);

/* Takes a zeroed one too. */
void file_access_clear(struct file_access *access);
