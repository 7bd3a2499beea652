/* Help and suggestions, drawn from the tables of verbs and options. */
#pragma once

#include "tools/featurectl/cli/command.h"

/* Help for one verb, or with NULL for the program. */
void help_show(const struct verb *verb);

/* The name that someone who typed this may have meant, or NULL. */
const char *help_nearest_verb(const char *typed);
const char *help_nearest_option(const char *typed, uint32_t allowed);
