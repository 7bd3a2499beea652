/* A text file of paths, one a line, as editors, spreadsheets and `find` save it. */
#pragma once

#include "proto/error.h"
#include "tools/featurectl/base/path_list.h"

/* Adds each path in `file`, or in stdin if that is "-", made absolute. */
int list_file_read(const char *file, struct string_list *paths, struct error *error);
