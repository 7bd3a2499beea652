/*
 * A published name is one in its principal's shared index, so that clients read the file without
 * asking the daemon. A name is published exactly while it is trusted, and its file is resident in
 * a segment that the principal may map. A result is published under each name of its source, by the
 * same rule. Call one of these after any of that changes.
 */
#pragma once

#include "daemon/cache/catalog/name.h"

void publish_name(struct name *name);
void publish_result(struct name *name, const struct file *file); /* `name` is its source's */
void publish_file(const struct file *file);
void publish_segment(const struct cache_segment *segment);
