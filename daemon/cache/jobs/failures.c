#include "daemon/cache/jobs/failures.h"

#include <stdlib.h>

#include "daemon/common/alloc.h"
#include "proto/error.h"

enum { MAX_LISTED = 1000 };

void failures_add(struct failures *failures, const char *path, int status, const char *reason)
{
    if (failures->count++ >= MAX_LISTED)
        return;
    failures->listed = alloc_grow(failures->listed, failures->listed_count, sizeof(struct failure));
    failures->listed[failures->listed_count++] = (struct failure){
        alloc_string(path), status, alloc_string(reason ? reason : error_meaning(status))};
}

void failures_clear(struct failures *failures)
{
    for (size_t i = 0; i < failures->listed_count; i++) {
        free(failures->listed[i].path);
        free(failures->listed[i].reason);
    }
    free(failures->listed);
    *failures = (struct failures){0};
}
