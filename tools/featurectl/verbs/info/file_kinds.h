/*
 * Sorts files into kinds. Files of one kind have the same extension, format, keys and dtypes, and
 * the same shapes except along each array's time axis. The time axis is the first axis on which no
 * length is shared by most files. If there is no such axis, it is axis 0. This also handles
 * features that are stored as (F, T).
 */
#pragma once

#include <jansson.h>

struct file_kinds;

struct file_kinds *file_kinds_new(void);
void file_kinds_free(struct file_kinds *file_kinds);

/* `file` has "format", "size" and "arrays", each of which has "key", "dtype" and "shape". */
void file_kinds_add(struct file_kinds *file_kinds, const char *path, json_t *file);

/*
 * Returns the kinds, the most common first. Each has "extension", "format", "files", "bytes",
 * "example" and "arrays", where a length that varies is [least, most]. If another kind with the
 * same extension has at least twice as many files, the kind also has "unlike", which lists the
 * paths of all its files.
 */
json_t *file_kinds_to_json(const struct file_kinds *file_kinds);

/* ".npy", or "". */
const char *file_kinds_extension(const char *path);
