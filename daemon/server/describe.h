/* The cache's objects as JSON, for replies (docs/protocol.md). Each returns a new reference. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/common/json.h"

/* The figures for `status` and for the metrics. They name no file of any user. */
json_t *describe_daemon(struct cache *cache);

json_t *describe_dataset(const struct dataset *dataset);
json_t *describe_job(const struct job *job);

/* Sets the keys `failed` and `failures`. */
void describe_failures(const struct failures *failures, json_t *reply);
