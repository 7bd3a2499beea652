/*
 * Reads fields of JSON objects. A missing field reads as 0, false or "", because an older daemon
 * may not send it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/common/json.h"

uint64_t field_count(const json_t *object, const char *key);
double field_real(const json_t *object, const char *key);
bool field_flag(const json_t *object, const char *key);
const char *field_text(const json_t *object, const char *key);

/* Adds to the count at `key`. A missing count is 0. */
void field_add(json_t *object, const char *key, uint64_t amount);

/* Returns the object at `key`, and creates an empty one if there is none. */
json_t *field_object(json_t *object, const char *key);

/* Sorts an array in place. As with qsort(), `compare` gets pointers to its `json_t *` items. */
void field_sort(json_t *array, int (*compare)(const void *, const void *));
