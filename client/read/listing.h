/* Lists a directory through the daemon, so it works even where the source is not mounted. */
#pragma once

#include "client/call.h"

/* As fc_list(). */
int listing_read(const char *path, struct fc_entry **entries, size_t *count, struct call *call);
