/*
 * The ids of files that were inherited from format 1 (proto/version.h). Such an id has no handle in
 * it, so it may fit several files. It is therefore given only to the file at the path that was
 * stored with it, and only while that file has the stored size and times. The first such file binds
 * the id to its handle, and from then on its hard links get the id too.
 *
 * The layers above see only the old id, and the back ends see only the new one. So the stored bytes
 * and their checksums stay valid as they are.
 */
#pragma once

#include "daemon/base/map.h"
#include "daemon/source/query.h"

/* Empty when zeroed. */
struct old_ids {
    struct map by_id;
    struct old_id **all;
    size_t count;
};

/* As sources_inherit(). */
bool old_ids_add(struct old_ids *ids, const struct file_version *version, const char *path);
void old_ids_clear(struct old_ids *ids);

/* The id for the layers above, of the file that was found at the resolved `path`. */
struct file_id old_ids_outward(struct old_ids *ids, const struct node *node, const char *path);

/* The version as the back ends know it. */
struct file_version old_ids_inward(const struct old_ids *ids, const struct file_version *version);
