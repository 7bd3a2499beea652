/* The daemon's figures, for `status` and for the metrics. Nothing here names a user's file. */
#pragma once

#include "daemon/cache/cache.h"
#include "daemon/common/json.h"

json_t *status_describe(struct cache *cache);
