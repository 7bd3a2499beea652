/*
 * Questions for a file system that may be dead. A call into a hard NFS mount cannot time out, so
 * each is asked by a child process, which is abandoned if it stops making progress.
 */
#pragma once

#include <stdint.h>

#include "proto/error.h"

enum { PROBE_TIMEOUT_SECONDS = 5 };

struct probe_answer {
    uint64_t files; /* under the path */
    uint64_t bytes;
    uint64_t free_bytes; /* of its file system */
    uint64_t total_bytes;
};

/* Each fills its own half of the answer. */
int probe_tree(const char *path, struct probe_answer *answer, struct error *error);
int probe_space(const char *path, struct probe_answer *answer, struct error *error);
