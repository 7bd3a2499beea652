/* The part of run's summary about files under the paths that were opened at their source. */
#pragma once

#include <jansson.h>

#include "client/run/record.h"

/* Adds "served_opens", "missed_opens", "missed_files" and "missed" to the summary. */
void run_misses_add(json_t *summary, const struct record *record);

void run_misses_print(const json_t *summary, const struct record *record);
