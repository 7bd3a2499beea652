/* The memory that this process can count on: the host's, or its cgroup's (v1 or v2) if less. */
#pragma once

#include <stdint.h>

struct host_memory {
    uint64_t total;     /* the host's RAM, or the tightest limit of an enclosing cgroup */
    uint64_t available; /* before the host or any such cgroup runs out; page cache counts as free */
};

struct host_memory host_memory(void);
