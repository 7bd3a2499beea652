/*
 * Counts, for each file under a run's roots, whether it was served or opened at its source.
 * `featurectl run` adds the files up by extension. Every path here is one from record_covers(), and
 * every function is async-signal-safe.
 */
#pragma once

#include "client/run/record.h"

/* Why a file was opened at its source. Part of the record's format: add only at the end. */
enum miss_reason {
    MISS_NOT_PATCHED,
    MISS_NO_ROOM,
    MISS_AWAY,
    MISS_NO_SOURCE,
    MISS_BEING_WRITTEN,
    MISS_DATABASE,
    MISS_FLAGS,
    MISS_UNSAFE,
    MISS_ERROR,
    MISS_REASON_COUNT,
};

void reads_count_miss(struct record *record, const char *path, enum miss_reason reason);

/* With `was_opened`, the loader got an open file, and the miss that counted its open is undone. */
void reads_count_served(struct record *record, const char *path, bool was_opened);

/* The file was found open at its source. That is one miss, unless more is known about the file. */
void reads_count_seen_open(struct record *record, const char *path);

/* Whether anything has been counted for the file. */
bool reads_include(struct record *record, const char *path);

uint64_t reads_misses(const struct record_file *file);
