/* Runs a command as a child process, forwards signals to it, and returns its exit status. */
#pragma once

#include <stdbool.h>

#include "tools/featurectl/base/path_list.h"

/* Returns its exit status as a shell would, or -SIGINT if that ended it. */
int child_run(const struct string_list *arguments, bool *started);
