/* The files that a control request could not handle: all are counted, and the first are named. */
#pragma once

#include <jansson.h>

/* Empty when zeroed. */
struct failures {
    json_t *named;
    json_int_t count;
};

/* `reason` may be NULL, if the status says it all. */
void failures_add(struct failures *failures, const char *path, int status, const char *reason);

/* Sets the reply's `failed` and `failures`. */
void failures_report(const struct failures *failures, json_t *reply);

void failures_clear(struct failures *failures);
