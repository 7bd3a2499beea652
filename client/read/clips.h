/*
 * A dataset's clips, by name. They hold no segment: each gather opens its files afresh, which is a
 * look-up in the index when they are hot, so that it sees evictions and new versions.
 */
#pragma once

#include "client/read/gather.h"

struct clip_span {
    int64_t first;
    int64_t rows; /* -1 for the whole array */
};

struct clips {
    size_t count;
    struct name *names; /* one for each clip, or one for them all */
    size_t name_count;
    const struct clip_span *spans; /* NULL if each clip is a whole array */
};

/* Maps the segments of the files that are cached, and fetches nothing. */
int clips_map_cached(const struct clips *clips, struct call *call);

/* Opens these clips and lets them go, which leaves a later gather at most their rows to ask for. */
int clips_prefetch(const struct clips *clips, const int64_t *index, size_t count,
                   struct call *call);

/* Finds each file's number of rows under `key`, or -1 for a file that something is wrong with. */
int clips_measure(const struct clips *clips, const int64_t *index, size_t count, const char *key,
                  int axis, int64_t *rows, struct call *call);

/* A negative index counts from the end. Each window is of one version of its file. */
int clips_gather(const struct clips *clips, const int64_t *index, const int64_t *start,
                 size_t count, struct gather *gather, struct call *call);
