/* Lists of paths from the command line. */
#pragma once

#include "daemon/common/string_list.h"

/* Adds a path in absolute, normal form, without asking any file system whether it exists. */
void path_list_add(struct string_list *list, const char *path);

/* Sorts the paths, and removes duplicates and each path that is under another one. */
void path_list_drop_nested(struct string_list *paths);
