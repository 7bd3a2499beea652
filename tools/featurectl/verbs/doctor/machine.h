/* What /proc and /sys say about this host. A fact that they hide reads as 0, or as an empty list.
 */
#pragma once

#include <jansson.h>

/* An object with "cpu", "memory", "network", "disks", "shm", "numa_nodes", "gpus" and "mounts". */
json_t *machine_survey(void);
