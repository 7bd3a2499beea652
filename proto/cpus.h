#pragma once

#include <sched.h>
#include <sys/sysinfo.h>

/* How many this thread may run on. The mask cannot be had if there are more than a set holds. */
static inline unsigned cpus_usable(void)
{
    cpu_set_t cpus;

    return (unsigned)(sched_getaffinity(0, sizeof cpus, &cpus) ? get_nprocs() : CPU_COUNT(&cpus));
}
