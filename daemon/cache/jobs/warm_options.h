/* A warm request, checked. */
#pragma once

#include "daemon/cache/jobs/filter.h"

/* Borrows from the request. */
struct warm_options {
    const char *name; /* or NULL */
    struct filter filter;
    uint64_t rate;
    double ttl; /* or 0 */
    bool pin;
    bool while_connected;
    bool to_disk;
    bool dry_run;
};

int warm_options_read(const json_t *request, struct warm_options *options, struct error *error);
