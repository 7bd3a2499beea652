/*
 * The closing words of `run`. Each Python process appends lines to one file, and this sums them:
 *
 *   {"served": N}    {"passed": N, "reason": "...", "example": "path"}    {"problem": "..."}
 */
#pragma once

#include <stdbool.h>

void run_summary_print(const char *file, bool paths_were_given, int command_status);
