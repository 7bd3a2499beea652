/*
 * Remembers where the arrays of recent clips are. Opening a mapped file and finding an array in its
 * table costs several cache misses, which is more than copying a small window.
 *
 * It never decides what is current. Each batch still looks up every path in the index, and an entry
 * is used only if it was made from the record that the index gives. Records never change.
 */
#pragma once

#include "client/read/clips.h"

/* NULL if there is no memory. The entries are allocated by the first gather. */
struct clip_cache *clip_cache_new(void);
void clip_cache_free(struct clip_cache *cache);

/*
 * Gathers a batch whose files are all mapped, and whose arrays are flat and of one dtype. For any
 * other batch, or after any failure, it returns false and leaves the reason to clips_gather().
 */
bool clip_cache_gather(const struct clips *clips, const struct clip_choice *choice,
                       const int64_t *start, struct gather *gather, struct call *call);
