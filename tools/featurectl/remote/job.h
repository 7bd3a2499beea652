/*
 * Waits for a job in the daemon and shows its progress: as a bar on a terminal, and otherwise as
 * occasional lines.
 */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "tools/featurectl/base/layout.h"

/* How long to wait for a background job, so that a mistyped path is still reported. */
#define JOB_FIRST_WAIT_SECONDS 0.1

bool job_has_ended(const json_t *job);

/* Replaces `*job` with its state once it has ended, or after `seconds`. Returns an exit status. */
int job_wait(json_t **job, double seconds);

/*
 * Shows progress on stderr until the job ends. Returns an exit status, which is negative if a
 * signal interrupted the wait. It also stops waiting after an outage longer than
 * FEATURECACHE_TIMEOUT. In both cases the job continues in the daemon.
 */
int job_follow(json_t **job);

/* "12.0 GiB of 28.1 GiB, 1.1 GiB/s, 14s left", given the bytes that are done each second. */
struct piece job_progress(const json_t *job, double rate);
