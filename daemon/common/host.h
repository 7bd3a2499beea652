/* The memory that this process can count on: the host's, or its cgroup's (v1 or v2) if less. */
#pragma once

#include <stdint.h>

struct host_memory {
    uint64_t total;     /* the host's RAM, or the tightest limit of an enclosing cgroup */
    uint64_t available; /* before the host or any such cgroup runs out; page cache counts as free */
};

/* From one thread only. */
struct host_memory host_memory(void);

/* What host_memory() keeps open, so that it still answers when file descriptors have run out. */
struct host;

/* `root` is put before /proc and /sys: "" for this machine. */
struct host *host_new(const char *root);
void host_free(struct host *host);
struct host_memory host_measure(struct host *host);
