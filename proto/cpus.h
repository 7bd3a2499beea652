#pragma once

#include <sched.h>
#include <sys/sysinfo.h>

/*
 * How many CPUs this thread may run on. If the host has more than a cpu_set_t holds, the mask
 * cannot be read, and all CPUs are counted.
 */
static inline unsigned cpus_usable(void)
{
    cpu_set_t cpus;

    return (unsigned)(sched_getaffinity(0, sizeof cpus, &cpus) ? get_nprocs() : CPU_COUNT(&cpus));
}
