/* The cache's objects as JSON, for replies (docs/protocol.md). Each returns a new reference. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/common/json.h"

/* The figures for `status` and for the metrics. They name no file of any user. */
json_t *describe_daemon(struct cache *cache);

/* These two show only what the caller has mounted, under its own paths. */
json_t *describe_sources(const struct sources *sources, struct mount_view *view);
json_t *describe_dataset(const struct dataset *dataset, const struct principal *as);
json_t *describe_job(const struct job *job);

/* Sets the keys `failed` and `failures`. */
void describe_failures(const struct failures *failures, json_t *reply);
