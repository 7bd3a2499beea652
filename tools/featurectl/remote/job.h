/* Following a job in the daemon: a bar on a terminal, and a line now and then through a pipe. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "tools/featurectl/base/layout.h"

/* Long enough to hear of a mistyped path, before leaving a job to itself. */
#define JOB_FIRST_WAIT_SECONDS 0.1

bool job_has_ended(const json_t *job);

/* Replaces `*job` with its state once it has ended, or after `seconds`. Returns an exit status. */
int job_wait(json_t **job, double seconds);

/*
 * Shows progress on stderr until the job ends. Returns an exit status, which is negative if a
 * signal cut the wait short. After that, or an outage that outlasts FEATURECACHE_TIMEOUT, the job
 * goes on.
 */
int job_follow(json_t **job);

/* "12.0 GiB of 28.1 GiB, 1.1 GiB/s, 14s left", given the bytes that are done each second. */
struct piece job_progress(const json_t *job, double rate);
