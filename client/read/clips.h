/*
 * A dataset's clips. They keep no file open: each gather opens its files again, so that it sees
 * evictions and new versions. For a cached file, that is only a look-up in the index.
 */
#pragma once

#include "client/read/gather.h"

struct clip {
    int64_t file;  /* an index into `names` */
    int64_t array; /* an index into `arrays` */
    int64_t first;
    int64_t rows; /* -1 for the whole array */
};

struct clips {
    const struct clip *entries;
    size_t count;
    struct name *names;
    size_t name_count;
    struct array_spec *arrays;
    size_t array_count;
    struct clip_cache *cache;
};

/* A negative index counts from the end. NULL if it is out of range. */
static inline const struct clip *clips_at(const struct clips *clips, int64_t index)
{
    size_t number = index < 0 ? clips->count + (size_t)index : (size_t)index;

    return number < clips->count ? &clips->entries[number] : NULL;
}

/* An open file that a call uses in place of opening one of the clips' names. */
struct held_file {
    int64_t number; /* an index into `names` */
    const struct file *file;
};

/* The clips that one call is about. */
struct clip_choice {
    const int64_t *index;
    size_t count;
    const struct held_file *held;
    size_t held_count;
};

/* Maps the segments of the files that are cached, and fetches nothing. */
int clips_map_cached(const struct clips *clips, struct call *call);

/*
 * Opens and closes the files of these clips, so that a later gather needs at most one request.
 * Returns 1 if that did not help for some file, because its description could not be saved.
 */
int clips_prefetch(const struct clips *clips, const struct clip_choice *choice, struct call *call);

/* Finds the number of rows in each clip's first array, or -1 if it cannot be read. */
int clips_measure(const struct clips *clips, const struct clip_choice *choice, int64_t *rows,
                  struct call *call);

/* Each window is of one version of its file. */
int clips_gather(const struct clips *clips, const struct clip_choice *choice, const int64_t *start,
                 struct gather *gather, struct call *call);
