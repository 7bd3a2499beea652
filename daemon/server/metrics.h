/* Serves /metrics for Prometheus. No metric has a label from a user, so none reveals a path. */
#pragma once

#include "daemon/cache/cache.h"

struct evhttp;

/* `address` is HOST:PORT. The result is for evhttp_free(). */
int metrics_listen(struct event_base *loop, struct cache *cache, const char *address,
                   struct evhttp **http, struct error *error);
