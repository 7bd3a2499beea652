/*
 * The datasets that are in use have equal shares of the room that is not pinned. One that is within
 * its share may take segments from one that is over. Two rules make that settle:
 *
 * - A dataset loses files only while it is over its share by a margin.
 * - A segment is usually larger than the file for which it was evicted. For a while, the rest of it
 *   is kept for datasets that are within their share. Otherwise the loser would fill it again.
 */
#pragma once

#include "daemon/cache/fill/room.h"

/* A dataset's position, if it were to grow. */
struct fair_share {
    bool is_contested; /* another dataset is in use */
    bool is_within;
    uint64_t others_keep; /* the share and the margin */
};

/* A dataset is in use if it was within the last `idle_seconds`. */
struct fair_share fair_share_of(const struct room *room, const struct dataset *requester,
                                uint64_t bytes, double idle_seconds);

/* Call it after evicting these bytes from a dataset that was over its share. */
void fair_share_keep(struct room *room, uint64_t bytes);

/* The free bytes that the requester must leave to the others. */
uint64_t fair_share_kept_from(const struct room *room, const struct dataset *requester,
                              uint64_t bytes, double idle_seconds);
