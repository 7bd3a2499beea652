/* A job that compares the caller's cached files with their source, and drops those that differ. */
#pragma once

#include "daemon/cache/jobs/job.h"

/* After a success it has taken the resolved selection, and left it zeroed. */
int verify_start(struct jobs *jobs, struct selection *selection, struct job **job,
                 struct error *error);
