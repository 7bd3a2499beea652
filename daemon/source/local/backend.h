/*
 * The back end that reads one mount with system calls, using the requester's credentials. The mount
 * can be of any type, including NFS. Each query becomes a job with its own copy of the arguments,
 * so that the job can be abandoned if the mount hangs.
 */
#pragma once

#include "daemon/base/parallelism.h"
#include "daemon/source/backend.h"
#include "daemon/source/health.h"

/*
 * Set `remote` for anything except a local disk or RAM. Calls are then slow, and may never return.
 */
struct backend *local_backend_new(struct inbox *inbox, const struct parallelism *parallelism,
                                  bool remote, struct health *health);
