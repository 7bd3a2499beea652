/* The daemon's figures, for `status` and for the metrics. Nothing here names a user's file. */
#pragma once

#include "daemon/base/json.h"
#include "daemon/cache/cache.h"

json_t *status_describe(struct cache *cache);
