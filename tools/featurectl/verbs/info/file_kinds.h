/*
 * Sorts files into kinds. Files of a kind have the same extension, format, keys and dtypes, and
 * the same shapes except along each array's time axis. That is the first axis, unless most files
 * agree on the first and not on some other, as with features stored as (F, T).
 */
#pragma once

#include <jansson.h>

struct file_kinds;

struct file_kinds *file_kinds_new(void);
void file_kinds_free(struct file_kinds *file_kinds);

/* `file` has "format", "size" and "arrays", each of which has "key", "dtype" and "shape". */
void file_kinds_add(struct file_kinds *file_kinds, const char *path, json_t *file);

/*
 * Returns the kinds, commonest first. Each has "extension", "format", "files", "bytes", "example"
 * and "arrays", where a length that varies is [least, most]. One that is outnumbered two to one by
 * another of its extension also has "unlike", with the paths of all its files.
 */
json_t *file_kinds_to_json(const struct file_kinds *file_kinds);

/* ".npy", or "". */
const char *file_kinds_extension(const char *path);
