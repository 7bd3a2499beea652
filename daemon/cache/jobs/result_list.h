/* Lists the results that a selection covers and that its principal may manage, in RAM or on disk.
 */
#pragma once

#include "daemon/cache/catalog/file_scan.h"
#include "daemon/cache/catalog/result_path.h"
#include "daemon/cache/jobs/selection.h"

struct listed_result {
    const struct result_path *path;
    uint64_t size;
    bool is_resident;
    bool is_pinned;
};

struct result_list {
    struct selection *selection;
    void (*found)(struct result_list *list, const struct listed_result *result);
    void (*done)(struct result_list *list); /* never inside the call */

    struct file_scan scan; /* private */
};

void result_list_start(struct result_list *list);
