/*
 * Finds the datasets that a principal may know about: first those that it may manage, and then the
 * others whose every root the source lets it read. Another user's results are never visible.
 */
#pragma once

#include "daemon/cache/catalog/dataset.h"
#include "daemon/cache/catalog/principal.h"

struct visible_datasets {
    struct principal *as;
    void (*done)(struct visible_datasets *visible); /* may run inside the call */

    struct dataset **datasets; /* references, until visible_datasets_clear() */
    size_t count;

    /* Private. */
    struct foreign_dataset *foreign;
    size_t foreign_count;
    struct string_list roots;
    struct source_resolve resolve;
};

void visible_datasets_find(struct visible_datasets *visible);
void visible_datasets_clear(struct visible_datasets *visible);
