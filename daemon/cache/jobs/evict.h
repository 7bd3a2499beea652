/* Drops the selected files on request. It ends when their memory has been freed. */
#pragma once

#include "daemon/cache/catalog/file_scan.h"
#include "daemon/cache/jobs/job.h"
#include "daemon/cache/jobs/unpin.h"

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
    struct unpin unpin;
    struct task locking;
    struct file_scan scan;
    double deadline;
};

void evict_start(struct jobs *jobs, struct evict *evict);
