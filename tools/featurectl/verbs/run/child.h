/* Runs a command as a child process, forwards signals to it, and returns its exit status. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "tools/featurectl/base/path_list.h"

/* Called again and again while the command runs. Returns the seconds until the next call. */
typedef double child_watcher(pid_t child, void *context);

/* Returns its exit status as a shell would, or -SIGINT if that ended it. */
int child_run(const struct string_list *arguments, child_watcher *watch, void *context,
              bool *started);
