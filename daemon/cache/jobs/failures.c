#include "daemon/cache/jobs/failures.h"

#include "daemon/common/json.h"
#include "proto/error.h"

enum { MAX_NAMED = 1000 };

void failures_add(struct failures *failures, const char *path, int status, const char *reason)
{
    if (failures->count++ >= MAX_NAMED)
        return;
    if (!failures->named)
        failures->named = json_build("[]");
    json_push(failures->named,
              json_build("{so si so}", "path", json_text(path), "errno", -status, "error",
                         json_text(reason ? reason : error_meaning(status))));
}

void failures_report(const struct failures *failures, json_t *reply)
{
    json_put(reply, "failed", json_integer(failures->count));
    json_put(reply, "failures", failures->named ? json_incref(failures->named) : json_array());
}

void failures_clear(struct failures *failures)
{
    json_decref(failures->named);
    *failures = (struct failures){0};
}
