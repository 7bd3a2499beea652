/*
 * Finds the datasets that a principal may know about: first those that it may manage, and then the
 * others whose every root the source lets it read. Another user's results are never visible.
 * Nor is a dataset of which the principal has nothing mounted.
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

/*
 * A dataset's roots and name, in a principal's own paths. If it has mounted only parts of a root,
 * they stand for that root. The caller clears the list, which is empty if it has nothing mounted.
 */
struct string_list visible_dataset_roots(const struct dataset *dataset, const struct principal *as);
char *visible_dataset_name(const struct dataset *dataset, const struct principal *as);
