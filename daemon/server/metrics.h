/* Prometheus text at /metrics. It has no labels from users, and so no paths. */
#pragma once

#include "daemon/cache/cache.h"

struct evhttp;

/* `address` is HOST:PORT. The result is for evhttp_free(). */
int metrics_listen(struct event_base *loop, struct cache *cache, const char *address,
                   struct evhttp **http, struct error *error);
