/*
 * The summary that `run` prints at the end. Each Python process appends JSON lines to one file, and
 * this adds them up:
 *
 *   {"served": N}    {"passed": N, "reason": "...", "example": "path"}    {"problem": "..."}
 *
 * Those are loads. The opens that were served or missed are in the run's record.
 */
#pragma once

#include <stdbool.h>

#include "client/run/record.h"

void run_summary_print(const char *file, const struct record *record, bool paths_were_given,
                       int command_status);
