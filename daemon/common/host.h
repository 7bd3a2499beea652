/* The memory that this process can use: the host's, or its cgroup's (v1 or v2) if that is less. */
#pragma once

#include <stdint.h>

struct host_memory {
    uint64_t total;     /* the host's RAM, or the tightest limit of an enclosing cgroup */
    uint64_t available; /* before the host or any such cgroup runs out; page cache counts as free */
    uint64_t own_heap;  /* the private memory of this process that is in RAM */
};

/* From one thread only. */
struct host_memory host_memory(void);

/*
 * The files that host_memory() reads. They stay open, so that it works when the process has run out
 * of file descriptors.
 */
struct host;

/* `root` is put before /proc and /sys: "" for this machine. */
struct host *host_new(const char *root);
void host_free(struct host *host);
struct host_memory host_measure(struct host *host);
