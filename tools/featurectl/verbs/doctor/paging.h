/* Whether the cache gets huge pages, and if not, what that costs and what cures it. */
#pragma once

#include <jansson.h>

/*
 * Returns an object with "method", "size", "page_table_bytes" and "cure", which is null if there is
 * none or none is needed. The survey must have "daemon" and "data".
 */
json_t *paging_survey(const json_t *survey);
