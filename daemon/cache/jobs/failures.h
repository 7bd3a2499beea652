/* The files that a request could not handle. All are counted, and the first 1,000 are listed. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct failure {
    char *path;
    int status;
    char *reason;
};

/* Empty when zeroed. */
struct failures {
    uint64_t count;
    struct failure *listed;
    size_t listed_count;
};

/* Copies the strings. If `reason` is NULL, the status's usual meaning is used. */
void failures_add(struct failures *failures, const char *path, int status, const char *reason);

void failures_clear(struct failures *failures);
