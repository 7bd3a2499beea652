/* What a line of the mount table says about its file system. */
#pragma once

#include <stdbool.h>

/* Whether `type` is one of `types`, which has a space before and after each name. */
bool file_system_is_one_of(const char *type, const char *types);

/* Whether it is known to keep its files on other machines. `origin` is what was mounted. */
bool file_system_is_network(const char *type, const char *origin);
