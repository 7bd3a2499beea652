/* Fields of JSON objects. One that is missing reads as 0, false or "": a daemon may be older. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/base/json.h"

uint64_t field_count(const json_t *object, const char *key);
double field_real(const json_t *object, const char *key);
bool field_flag(const json_t *object, const char *key);
const char *field_text(const json_t *object, const char *key);

/* Adds to a count, which starts at 0. */
void field_add(json_t *object, const char *key, uint64_t amount);

/* The object at `key`, which starts empty. */
json_t *field_object(json_t *object, const char *key);
