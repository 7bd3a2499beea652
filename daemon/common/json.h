/*
 * Helpers to build JSON. They exit if memory runs out (alloc.h), and accept text that is not UTF-8.
 */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* json_pack(), with its result checked. Its strings must be UTF-8: pass others as json_text(). */
json_t *json_build(const char *format, ...);

/* A JSON string in which bytes that are not UTF-8 are escaped. NULL gives JSON null. */
json_t *json_text(const char *bytes);

/*
 * For a path that must be read back exactly, which json_text() does not allow. It is a string if it
 * is UTF-8, and otherwise an array of its bytes as numbers.
 */
json_t *json_path(const char *path);

/* Returns a malloc()ed path, or NULL if `value` is not one. */
char *json_path_value(const json_t *value);

/* Like json_array_append_new() and json_object_set_new(). */
void json_push(json_t *array, json_t *value);
void json_put(json_t *object, const char *key, json_t *value);
void json_put_count(json_t *object, const char *key, uint64_t count);
