/*
 * The path that a result has in its record and on the disk tier. It holds what the next daemon
 * needs to tie the result to its source again:
 *
 *   SOURCE//TAG/FIELDS
 *
 * FIELDS is the five numbers of the source's version and its fingerprint, as 16 hex digits each.
 * The path lies under its source's path, so a request for that file or its directory covers it.
 */
#pragma once

#include <limits.h>

#include "daemon/cache/catalog/file.h"
#include "proto/result_name.h"

struct result_path {
    char source[PATH_MAX];
    char tag[RESULT_MAX_TAG + 1];
    struct file_version version; /* of the source */
    uint64_t fingerprint;
};

/* Returns a malloc()ed path. */
char *result_path_format(const char *source_path, const char *tag, const struct file *source);

/* A malloc()ed copy of the SOURCE of a result's path or name. Any other path is copied whole. */
char *result_path_source(const char *path);

/* Returns false if `path` is not a result's. */
bool result_path_parse(const char *path, struct result_path *parsed);
