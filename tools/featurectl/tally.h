/*
 * The closing words of `run`. Each Python process appends lines to one file, and this sums them:
 *
 *   {"served": N}    {"passed": N, "reason": "...", "example": "path"}    {"problem": "..."}
 */
#pragma once

#include <stdbool.h>

void tally_report(const char *file, bool paths_were_given, int command_status);
