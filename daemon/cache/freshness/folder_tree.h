/*
 * The directories of the folders that are being revalidated. Each folder stores the handle of its
 * directory, so that its check need not look up the path to it. The check of its parent confirms
 * that the path still leads there. If it does not, every name below is distrusted at once, which
 * costs no call.
 */
#pragma once

#include "daemon/cache/catalog/folder.h"

/* The stored directory, or NULL. One that was located before the last refresh does not count. */
const struct source_directory *folder_tree_directory(const struct folder *folder);

/*
 * Takes the source's answer about the folder's own path. `located_at` is when the path was last
 * resolved from the top. Returns true if the folder should be checked soon, because its directory
 * may have other permissions now.
 */
bool folder_tree_observe(struct folder *folder, const struct source_entry *entry, double asked_at,
                         double located_at);

/* Distrusts the names in the folder and below it, and forgets the directories. */
void folder_tree_distrust(struct folder *folder);
