/* A copy of a whole file in a sealed memfd that belongs to this process. */
#pragma once

#include "client/read/file.h"

/* The cache does not count this memory, so it is limited. */
enum { PRIVATE_COPY_MAX_SIZE = 256 << 20 };

/* Returns a read-only fd whose label (proto/label.h) has these attributes, or a negative errno. */
int private_copy_open(struct file *file, const struct file_attributes *attributes,
                      struct call *call);
