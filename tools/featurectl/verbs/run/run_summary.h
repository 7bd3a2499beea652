/*
 * The summary that `run` prints at the end. Each Python process appends JSON lines to one file, and
 * this adds them up:
 *
 *   {"served": N}    {"passed": N, "reason": "...", "example": "path"}    {"problem": "..."}
 */
#pragma once

#include <stdbool.h>

void run_summary_print(const char *file, bool paths_were_given, int command_status);
