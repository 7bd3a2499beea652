/*
 * Sorts files into kinds. Files of a kind have the same extension, format, keys and dtypes, and
 * the same shapes except along each array's time axis. That is the first axis, unless most files
 * agree on the first and not on some other, as with features stored as (F, T).
 */
#pragma once

#include <jansson.h>

struct census;

struct census *census_new(void);
void census_free(struct census *census);

/* `file` has "format", "size" and "arrays", each of which has "key", "dtype" and "shape". */
void census_add(struct census *census, const char *path, json_t *file);

/*
 * Returns the kinds, commonest first. Each has "extension", "format", "files", "bytes", "example"
 * and "arrays", where a length that varies is [least, most]. One that is outnumbered two to one by
 * another of its extension also has "unlike", with the paths of all its files.
 */
json_t *census_kinds(const struct census *census);

/* ".npy", or "". */
const char *census_extension(const char *path);
