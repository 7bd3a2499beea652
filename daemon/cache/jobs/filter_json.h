/* A filter as the keys `include`, `exclude` and `shard`. Requests and saved pins both have them. */
#pragma once

#include <jansson.h>

#include "daemon/cache/jobs/filter.h"
#include "proto/error.h"

/* The caller clears the filter, even after a failure. */
int filter_from_json(const json_t *object, struct filter *filter, struct error *error);

/* Sets only the keys that differ from their defaults. */
void filter_to_json(const struct filter *filter, json_t *object);
