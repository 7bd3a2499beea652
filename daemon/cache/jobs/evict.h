/* Drops the selected files on request. It ends when their memory has been freed. */
#pragma once

#include "daemon/base/sliced_loop.h"
#include "daemon/cache/jobs/job.h"

struct evict {
    const struct selection *selection;
    struct failures *failures;
    bool force;                        /* unpin the files first */
    bool from_disk;                    /* delete their copies in the disk tier too */
    void (*done)(struct evict *evict); /* never inside the call */

    uint64_t evicted_files;
    uint64_t evicted_bytes;
    uint64_t disk_bytes;

    /* Private. */
    struct jobs *jobs;
    struct file **files;
    struct sliced_loop loop;
    double deadline;
};

void evict_start(struct jobs *jobs, struct evict *evict);
