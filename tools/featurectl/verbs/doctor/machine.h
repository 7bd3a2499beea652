/* Describes this host from /proc and /sys. A value that cannot be read is 0, or an empty list. */
#pragma once

#include <jansson.h>

/* An object with "cpu", "memory", "network", "disks", "shm", "numa_nodes", "gpus" and "mounts". */
json_t *machine_survey(void);
